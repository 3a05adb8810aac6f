"""What people decide about a rule, and the one thing that the platform does: demoting a rule that cries wolf."""

import logging
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction

from dq_platform.gate.rulebook import DEMOTED, ENFORCING, WITHDRAWN, Life, about
from dq_platform.history import backfill, impact
from dq_platform.model import acts, clock
from dq_platform.model.acts import Act
from dq_platform.model.errors import UsageError
from dq_platform.model.records import Version
from dq_platform.pipeline.context import Context, Site
from dq_platform.pipeline.judging import rules_in_force
from dq_platform.pipeline.standing import suspicion
from dq_platform.pipeline.standing.suspicion import Window
from dq_platform.pipeline.stewardship.authority import record_act, require, witnessed

RECKONING = timedelta(days=30)
MOST_WRONG = Fraction(5, 100)
FEWEST_VERDICTS = 20


def _life(context: Context, kind: str, rule: str, reason: str) -> Life:
    backfill.life_of(context, rule)
    require(context, kind, reason, rule=rule)
    return rules_in_force.record_changes(context).lives[rule]


def _windows(context: Context, rule: str, also_closed: bool = False) -> list[Window]:
    return _windows_of(context.site, context.dataset.name, rule, also_closed)


def _windows_of(site: Site, dataset: str, rule: str, also_closed: bool = False) -> list[Window]:
    return [each for each in suspicion.windows(site, also_closed) if (each.dataset, each.rule) == (dataset, rule)]


def _finished(context: Context, life: Life) -> backfill.Backfill:
    found = backfill.so_far(context, life)
    if found.unjudged:
        command = f"dq rules backfill {context.dataset.name} {life.rule.name}"
        raise UsageError(
            f"{life.rule.name} has not judged {found.unjudged} of the recent versions. Run `{command}` first."
        )
    return found


def _of_this_version(windows: list[Window], life: Life) -> list[Window]:
    return [each for each in windows if each.opening.detail["version"] == life.rule.version]


def needs_answer(context: Context, life: Life, found: backfill.Backfill) -> bool:
    """Whether it has a failure that no window accounts for. A closed one accounts only for what came before its end."""
    own = [each for each in _of_this_version(_windows(context, life.rule.name, True), life) if not each.is_void]
    answered = max((each.closing.at if each.closing else clock.now() for each in own), default=None)
    failures = (each.arrived_at for each in found.findings if each.outcome == "fail")
    return life.status != DEMOTED and any(answered is None or moment > answered for moment in failures)


def confirm(context: Context, rule: str, reason: str) -> Window:
    """The failures are a discovery. Opens a corruption window."""
    life = backfill.life_of(context, rule)
    require(context, acts.CONFIRM, reason, rule=rule)
    _finished(context, life)
    backfill.to_the_first_failure(context, life)
    with context.lock():
        life, dataset = _life(context, acts.CONFIRM, rule, reason), context.dataset
        if not _finished(context, life).having("fail"):
            raise UsageError(f"{rule} fails on no version that was served, so there is nothing to confirm.")
        if not _of_this_version(_windows(context, rule), life):
            downstream = {name: sorted(inputs) for name, inputs in context.project.downstream_of(dataset.name).items()}
            detail = {"judges_rows": life.rule.judges_rows, "judges_the_delivery": life.rule.judges_the_delivery}
            more = {"appends": dataset.appends, "lineage": downstream, "owner": dataset.owner}
            record_act(context, acts.CONFIRM, reason, rule=rule, detail=about(dataset, life.rule) | detail | more)
        return _windows(context, rule)[-1]


def _demote(context: Context, life: Life, why: str) -> None:
    detail = {"version": life.rule.version}
    witnessed(context, [Act(acts.DEMOTE, acts.PLATFORM, why, clock.now(), subject=life.rule.name, detail=detail)])
    context.log("demoted", None, logging.ERROR, assertion=life.rule.name, reason=why)


def withdraw(context: Context, rule: str, reason: str) -> list[Window]:
    """This version of the rule is wrong, and only advises. Returns the windows that it opened, which are void."""
    with context.lock():
        life = _life(context, acts.WITHDRAW, rule, reason)
        opened = _of_this_version(_windows(context, rule), life)
        if life.status in (ENFORCING, DEMOTED) and not opened:
            raise UsageError(f"{rule} is not on probation. Change it in the YAML, or delete it there.")
        detail = {"version": life.rule.version, "windows": [each.id for each in opened]}
        record_act(context, acts.WITHDRAW, reason, rule=rule, detail=detail)
        if life.status == ENFORCING:
            _demote(context, life, "it was withdrawn as a bad rule")
        return opened


def promote(context: Context, rule: str, reason: str) -> None:
    with context.lock():
        life, target = _life(context, acts.PROMOTE, rule, reason), f"{context.dataset.name} {rule} --reason REASON"
        if life.status == ENFORCING:
            raise UsageError(f"{rule} is already enforcing.")
        if life.status == WITHDRAWN:
            raise UsageError(
                f"{rule} was withdrawn as a bad rule. Change it in the YAML, or confirm its failures after all."
            )
        if needs_answer(context, life, found := _finished(context, life)):
            raise UsageError(
                f"{rule} fails on {len(found.having('fail'))} of the versions that were served. "
                f"Is that a discovery or a bad rule? "
                f"Answer with `dq rules confirm {target}` or `dq rules withdraw {target}`."
            )
        record_act(context, acts.PROMOTE, reason, rule=rule, detail=about(context.dataset, life.rule))


def close(site: Site, dataset: str, rule: str, reason: str) -> None:
    """Only once it is safe. The rule, or its dataset, may have left the YAML."""
    opened = _windows_of(site, dataset, rule)
    context = suspicion.answering_for(site, opened[-1]) if opened else site.of(dataset)
    with context.lock():
        require(context, acts.CLOSE, reason, rule=rule)
        if not (opened := _windows(context, rule)):
            raise UsageError(f"{dataset}.{rule} has no open corruption window.")
        if left := [step for window in opened for step in impact.of(site, window).to_do]:
            raise UsageError("\n".join(["It is not safe yet:", *left]))
        record_act(context, acts.CLOSE, reason, rule=rule, detail={"windows": [each.id for each in opened]})


@dataclass(frozen=True)
class Accuracy:
    verdicts: int
    wrong: int
    advice: int


def accuracy(context: Context, life: Life | None = None) -> Accuracy:
    """Over the last 30 days, for one rule since it was last promoted, or for all. A version counts once."""
    start, rule = clock.now() - RECKONING, life and (life.rule.name, life.rule.version)
    past = context.ledger.acts(acts.PROMOTE, acts.FALSE_POSITIVE)
    promotions = (act.at for act in past if act.kind == acts.PROMOTE and (act.subject, act.detail["version"]) == rule)
    recent, own = context.findings.since(max([start, *promotions])), {each.name for each in context.declared.assertions}
    judged = {
        (row.version, row.assertion, row.assertion_version)
        for row in recent
        if row.outcome in ("pass", "fail")
        and row.assertion in own
        and rule in (None, (row.assertion, row.assertion_version))
    }
    wrong = {(act.version, act.subject, act.detail["version"]) for act in past if act.kind == acts.FALSE_POSITIVE}
    advice = sum((row.outcome, row.action) == ("fail", "advise") for row in recent)
    return Accuracy(len(judged), len(judged & wrong), advice)


def false_positive(context: Context, rule: str, version: Version, reason: str) -> bool:
    """Returns whether that demotes the rule."""
    with context.lock():
        life = _life(context, acts.FALSE_POSITIVE, rule, reason)
        failures = [v for v in context.ledger.verdicts(version.id) if (v["assertion"], v["outcome"]) == (rule, "fail")]
        if not failures:
            raise UsageError(f"{rule} has not failed on version {version.id}.")
        record_act(context, acts.FALSE_POSITIVE, reason, version, rule, {"version": failures[-1]["assertion_version"]})
        score = accuracy(context, life)
        if life.status != ENFORCING or score.verdicts < FEWEST_VERDICTS or score.wrong <= MOST_WRONG * score.verdicts:
            return False
        _demote(context, life, f"it was wrong on {score.wrong} of {score.verdicts} verdicts in {RECKONING.days} days")
        return True
