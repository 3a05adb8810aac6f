"""Does each act, and words what came of it. Those that take a runner are called with the dataset's lock held."""

from collections.abc import Callable, Iterable

from dq_platform.actions import (
    clearing,
    drift,
    holds,
    replacing,
    replays,
    reprocessing,
    retraction,
    rule_life,
    table_changes,
)
from dq_platform.authority import Authority
from dq_platform.history import backfill
from dq_platform.ingest import rechecks
from dq_platform.ingest.carrying import carry_over
from dq_platform.ingest.results import Result
from dq_platform.ingest.runner import Runner
from dq_platform.ingest.sources import undecided
from dq_platform.model import acts
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import counted
from dq_platform.project import Project
from dq_platform.server.acts import insight_tables
from dq_platform.server.acts.call import Call, Outcome
from dq_platform.status.filling import lacking
from dq_platform.status.windows import INSIGHT


def _decided(result: Result, first: str = "") -> Outcome:
    source, decision = result.source, result.decision
    said = f"{source} is served." if decision.promoted else f"That is on the record, but {source} is still held."
    return Outcome(f"{first} {said} {decision.message}".strip(), decision.promoted, result.as_json())


def _several(first: str, results: Iterable[Result]) -> Outcome:
    served = [each.decision.promoted for each in results]
    counts = f" Of {counted(len(served), 'version')} that met the gate, it holds {served.count(False) or 'none'}."
    return Outcome(first + counts * bool(served), all(served))


def _waiting(runner: Runner) -> Iterable[Result]:
    return map(runner.run, undecided(runner.project, runner.name))


def approve(runner: Runner, call: Call) -> Outcome:
    """Approves a version, and takes it through the gate."""
    holds.approve(runner.project, version := call.found(runner.project), call.reason)
    return _decided(runner.run(version))


def override(runner: Runner, call: Call) -> Outcome:
    """Overrides a hold, and takes the version through the gate."""
    if call.lasting is None:
        raise UsageError("Say how long the override lasts.")
    holds.override(runner.project, version := call.found(runner.project), call.lasting, call.reason)
    return _decided(runner.run(version))


def retry(runner: Runner, call: Call) -> Outcome:
    """Takes a held version through the gate again."""
    Authority.over(runner.project, runner.name).record(acts.RERUN, call.reason, version := call.found(runner.project))
    return _decided(runner.run(version))


def dismiss(project: Project, call: Call) -> Outcome:
    """Dismisses a hold, or what is owed about a served version."""
    runner = Runner(project, call.dataset)
    with runner.record.lock():
        runner.recover()
        holds.dismiss(project, call.found(project), call.reason)
    return Outcome("Dismissed.")


def retract(runner: Runner, call: Call) -> Outcome:
    """Takes a version out of silver."""
    retraction.retract(runner, version := call.found(runner.project), call.reason)
    return Outcome(f"Retracted {version.source}.")


def replace(runner: Runner, call: Call) -> Outcome:
    """Retracts a version, and serves its correction."""
    old = runner.record.versions.find(call.replaces)
    return _decided(replacing.replace(runner, old, call.found(runner.project), call.reason), f"Retracted {old.source}.")


def replay(runner: Runner, call: Call) -> Outcome:
    """Replays the open rows of the dataset's quarantine, or the condemned rows of one version."""
    with replays.replay(runner, None, call.version or None, None, bool(call.version), call.reason) as rows:
        if not rows:
            raise UsageError("There are no open rows to replay.")
        return _decided(runner.ingest(*rows))


def clear(project: Project, call: Call) -> Outcome:
    """Takes the suspect marks off what was built on bad data."""
    if call.dataset.startswith(INSIGHT):
        clearing.clear_table(project, call.dataset.removeprefix(INSIGHT), call.reason)
    else:
        clearing.clear_dataset(project, call.dataset, call.reason)
    return Outcome("Cleared.")


def resume(runner: Runner, call: Call) -> Outcome:
    """Closes the breaker, and takes what it held through the gate."""
    return _several("The breaker is closed.", map(runner.run, holds.resume(runner.project, runner.name, call.reason)))


def finish(runner: Runner, call: Call) -> Outcome:
    """Does what is unfinished or owed. Sinks and insights follow, as after every act that writes rows."""
    Authority.over(runner.project, runner.name).record(acts.RERUN, call.reason)
    rechecks.recheck(runner.project, runner.name)
    return _several("Did what could be done.", _waiting(runner))


def rebuild(project: Project, call: Call) -> Outcome:
    """Puts it on record that an insight table was asked for. The worker then builds it, as after a retraction."""
    insight_tables.authority_over(project, call.dataset).record(acts.RERUN, call.reason)
    return Outcome("")


def _read_again(runner: Runner, reason: str | None) -> Outcome:
    found = reprocessing.reprocess(runner, None, reason)
    if held := found.held:
        return Outcome(f"Nothing was changed: {held.old.version.source} would be held. {held.decision.message}", False)
    read = f"Read {counted(len(found.versions), 'version')} again."
    if not found.changes_anything:
        return Outcome(f"{read} They read as they did, so nothing was changed.")
    rows = ", ".join(f"{count:,} {effect}" for effect, count in found.rows.items())
    return Outcome(
        f"{read} Rows: {rows}." if found.is_served else f"{read} Nothing was changed. Rows would be: {rows}."
    )


def reprocess(runner: Runner, call: Call) -> Outcome:
    """Reads the served versions again, and swaps them in."""
    return _read_again(runner, call.reason)


def rehearse(runner: Runner, call: Call) -> Outcome:
    """Reads the served versions again, only to tell what would change."""
    return _read_again(runner, None)


def undo(runner: Runner, call: Call) -> Outcome:
    """Undoes another program's change to silver."""
    table_changes.undo(runner, call.reason)
    return _several("The change is undone.", _waiting(runner))


def keep(runner: Runner, call: Call) -> Outcome:
    """Accepts another program's change to silver."""
    table_changes.accept(runner, call.reason)
    return _several("The change is accepted.", _waiting(runner))


def fill(runner: Runner, call: Call) -> Outcome:
    """Takes what the earlier table serves into that of the new `schema_v`."""
    if not (old := lacking(runner.table.dataset, runner.record)):
        raise UsageError(f"No other table answers for {runner.name}, so there is nothing to take.")
    Authority.over(runner.project, runner.name).record(acts.RERUN, call.reason, detail={"from": old.schema_v})
    return _several(f"Took the versions of {old.schema_v}.", (work() for _, work in carry_over(runner, old.schema_v)))


def switch(runner: Runner, call: Call) -> Outcome:
    """Has the table of the new `schema_v` answer as it is."""
    table_changes.switch(runner, call.reason)
    return Outcome("The new table answers now.")


def judge(project: Project, call: Call) -> Outcome:
    """Judges the past by a rule."""
    backfill.life_of(project, call.dataset, call.rule)
    Authority.over(project, call.dataset).record(acts.JUDGE, call.reason, rule=call.rule)
    found = backfill.backfill(project, call.dataset, call.rule)
    failed, open_ones = found.having("fail"), found.having("unknown", "degraded")
    doubt = f", and could not judge {len(open_ones)}" * bool(open_ones)
    return Outcome(f"{call.rule} fails on {len(failed)} of {counted(len(found.findings), 'version')}{doubt}.")


def accept(project: Project, call: Call) -> Outcome:
    """Accepts a drift rule's current run of failures, or one version."""
    rule, versions = drift.accept(project, call.dataset, call.rule, call.version or None, call.reason)
    return Outcome(f"Accepted {counted(len(versions), 'version')}, which {rule} now learns from.")


def on_rule(done: str) -> Callable[[Project, Call], Outcome]:
    """Confirms, withdraws or promotes a rule, or closes its window, and says that it has `done` so."""

    def act(project: Project, call: Call) -> Outcome:
        getattr(rule_life, call.act)(project, call.dataset, call.rule, call.reason)
        return Outcome(f"{done} {call.rule}.")

    return act
