"""A dataset as it is judged: its declaration, with late rules on probation."""

import logging

from dq_platform.gate import rulebook
from dq_platform.gate.rulebook import Rulebook
from dq_platform.model import acts, clock
from dq_platform.model.acts import Act
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.stewardship.authority import witnessed


def unrecorded(context: Context, past: list[Act]) -> list[Act]:
    at_once = not (context.project.settings.probation and context.ledger.was_ever_promoted())
    return list(rulebook.changes(context.declared, past, at_once, clock.now()))


def book_of(context: Context) -> Rulebook:
    past = context.ledger.acts(*acts.RULE_LIFE)
    return Rulebook.of(context.declared, past + unrecorded(context, past))


def record_changes(context: Context) -> Rulebook:
    """Puts what the YAML has done to the rules on the record. Call with the dataset's lock held."""
    past = context.ledger.acts(*acts.RULE_LIFE)
    if new := unrecorded(context, past):
        witnessed(context, new)
    for act in new:
        if act.kind in (acts.WEAKEN, acts.RETIRE):
            context.log(act.kind, None, logging.WARNING, assertion=act.subject, reason=act.reason)
    return Rulebook.of(context.declared, past + new)


def judging_by(context: Context, book: Rulebook) -> Context:
    declared = context.declared
    # An earlier version may refer to a dataset that has left the project.
    rules = [
        rule
        for rule in book.in_force()
        if declared.changed(assertions=[rule]).consulted <= context.project.datasets.keys()
    ]
    return (
        context.judging(declared)
        if rules == declared.assertions
        else context.judging(declared.changed(assertions=rules))
    )


def in_force(context: Context) -> Context:
    return judging_by(context, book_of(context))
