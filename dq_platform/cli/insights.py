"""Commands that build and publish insights."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from dq_platform.cli import output
from dq_platform.cli.options import FINE, NOT_GOOD, AsJson, ProjectFolder, open_project
from dq_platform.model.fields import counted

if TYPE_CHECKING:
    from dq_platform.project import Project


def _outbox(opened: "Project") -> tuple[dict[str, int], str]:
    from dq_platform.insights import sending

    left = sending.backlog(opened)
    advice = {"waiting": "waiting; `dq insights` sends them", "dead": "dead-lettered; `dq redrive` sends them"}
    advice["withheld"] = "withheld until a sound build corrects them"
    return {kind: left[kind] for kind in advice}, " ".join(
        f"{counted(left[k], 'message')} {advice[k]}." for k in advice if left[k]
    )


def insights(
    again: Annotated[bool, typer.Option("--again", help="Build even if nothing has changed.")] = False,
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Build the dbt models on the datasets that are safe, and publish the insights that changed."""
    opened = open_project(project)
    from dq_platform.insights import building
    from dq_platform.orchestration.runs import run_insights

    earlier = len(opened.insights.publications())
    with output.progress_bar("insights"):
        outcome, fault = run_insights(opened, again)
    served, published, (left, advice) = (
        opened.insights.served(),
        opened.insights.publications()[earlier:],
        _outbox(opened),
    )
    if json:
        build = asdict(served) if served else {"inputs": {}, "tables": {}}
        sent = {
            each.name: {"sequence": each.sequence, "insights": each.insights, "messages": each.chunks}
            for each in published
        }
        output.emit(
            {"outcome": outcome.name, "message": outcome.message, "inputs": build["inputs"], "tables": build["tables"]}
            | {"published": sent, **left}
        )
    else:
        output.say(output.word(outcome.name), f"  {outcome.message}")
        for each in published:
            output.say(f"{each.name}: {each.insights:,} changed, in {counted(each.chunks, 'message')}.", indent=2)
    for line in filter(None, (fault, advice)):
        output.say(line, to=output.errors)
    return FINE if outcome.name in (building.BUILT, building.UNCHANGED) and not advice else NOT_GOOD


def redrive(json: AsJson = False, project: ProjectFolder = None) -> int:
    """Send dead-lettered messages again, under their own ids."""
    opened = open_project(project)
    from dq_platform.insights import sending

    revived, faults = sending.revive(opened), sending.send(opened)
    left, advice = _outbox(opened)
    output.emit({"redriven": revived, **left}) if json else output.say(
        f"Took {counted(revived, 'message')} back from the dead letters."
    )
    for line in filter(None, (*faults, advice)):
        output.say(line, to=output.errors)
    return NOT_GOOD if advice else FINE
