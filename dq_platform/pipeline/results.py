"""What `dq ingest` and `dq check` say about one file."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from dq_platform.checks.plan import columns_version
from dq_platform.gate.rulebook import PROBATION
from dq_platform.gate.state import open_holds
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import DqError
from dq_platform.model.fields import counted
from dq_platform.model.records import COLUMNS_CHECK, DUPLICATE_FAILURE, Decision, Report, Ruling, Version
from dq_platform.pipeline.context import Context
from dq_platform.readers.header import identity_of, spellings_of


@dataclass(frozen=True)
class Result:
    dataset: str
    version: str
    source: str
    decision: Decision
    repeat: bool
    report: Report
    rulings: Sequence[Ruling]
    run_id: str | None = None
    advice: Sequence[str] = ()
    """For a person: what the result means that they may not expect."""

    def as_json(self) -> dict[str, Any]:
        report = self.report
        return {
            "dataset": self.dataset,
            "version": self.version,
            "source": self.source,
            "decision": self.decision.name,
            "reason": self.decision.reason,
            "message": self.decision.message,
            "repeat": self.repeat,
            "engine": report.engine,
            "rows": report.rows,
            "errors": {code: tally.rows for code, tally in report.errors.items()},
            "first_rows": {code: tally.first_rows for code, tally in report.errors.items()},
            "verdicts": [
                asdict(ruling.verdict) | {"action": ruling.action, "status": ruling.status} for ruling in self.rulings
            ],
            "encoding": report.encoding,
            "conventions": report.conventions,
            "drift": report.drift,
            "run_id": self.run_id,
        }


def _was_read_otherwise(dataset: Dataset, result: Result) -> bool:
    versions = {each.verdict.assertion_version for each in result.rulings if each.verdict.assertion == COLUMNS_CHECK}
    passed_over = {each.identity for each in result.report.headings if each.label not in dataset.as_read.columns}
    is_declared_now = not passed_over.isdisjoint(map(identity_of, spellings_of(dataset.as_read)))
    return is_declared_now or bool(versions - {columns_version(dataset.slots)})


def _advice(context: Context, version: Version, result: Result, came_again: bool) -> Iterator[str]:
    name, ledger = context.dataset.name, context.ledger
    enforcing = {
        each.verdict.assertion for each in result.rulings if not each.status and each.verdict.outcome == "fail"
    }
    for rule in (each.verdict.assertion for each in result.rulings if each.status == PROBATION):
        if rule in enforcing and not came_again:
            promote = f"`dq rules backfill {name} {rule}`, then `dq rules promote {name} {rule} --reason REASON`"
            yield f"The earlier {rule} still enforces. For the new one, run {promote}."
    if result.repeat and not came_again and (again := result.report.count((DUPLICATE_FAILURE,))):
        yield f"{counted(again, 'row')} failed again, and went to `dq quarantine {name} --condemned`."
    if came_again and result.decision.promoted and _was_read_otherwise(context.dataset, result):
        retract = f"`dq retract {name} {version.id} --reason REASON`"
        yield f"It was read under other columns. To have it read afresh, first run {retract}."
    for held in open_holds(ledger.standings(), context.dataset.appends) if result.decision.promoted else ():
        if held.source == version.source and not version.is_replay:
            dismiss = f"`dq dismiss {name} {held.id} --reason REASON`"
            yield f"An earlier {held.source} is still held. If this one replaces it, run {dismiss}."


def result_of(context: Context, version: Version, repeat_of: str | None = None) -> Result:
    """From the record. `repeat_of` is the name under which bytes that are already served came again."""
    ledger = context.ledger
    decided = ledger.decision(version.arrival)
    judgement = decided and ledger.judgement_by_id(decided.judgement)
    if not judgement:
        raise DqError(f"Version {version.id} has no decision.")
    decision = Decision(decided.reason, decided.message)
    repeat = bool(repeat_of or decided.repeat)
    rulings = ledger.rulings(judgement)
    result = Result(
        version.dataset,
        version.id,
        repeat_of or version.source,
        decision,
        repeat,
        judgement.report,
        rulings,
        decided.run_id,
    )
    return replace(result, advice=list(_advice(context, version, result, bool(repeat_of))))
