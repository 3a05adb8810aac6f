"""What an act will change, worked out from the record before it is done."""

from dq_platform.history import backfill
from dq_platform.model.assertions.deliveries import Drift
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import counted
from dq_platform.model.records import DUPLICATE_KEY, KEY_CONFLICT, Report
from dq_platform.project import Project
from dq_platform.quarantine.rows import open_quarantine
from dq_platform.server.acts import insight_tables
from dq_platform.server.acts.call import Call
from dq_platform.status import suspicion, windows
from dq_platform.status.drift_standings import Standings
from dq_platform.status.facts import timeline_of
from dq_platform.status.filling import lacking


def _version(project: Project, name: str, prefix: str) -> tuple[str, Report]:
    record = project.record(name)
    judgement = record.judgements.of(version := record.versions.find(prefix))
    return version.source, judgement.report if judgement else Report()


def _followers(project: Project, name: str) -> str:
    sinks = [sink.label for sink in project.dataset(name).sinks]
    tables = [windows.INSIGHT + it for it, build in project.insights.served().items() if name in build.pins_of(it)]
    return f" Also brought in line: {', '.join([*sinks, *tables])}." if sinks or tables else ""


def release(project: Project, call: Call) -> str:
    """For an approval."""
    source, report = _version(project, call.dataset, call.version)
    stay = f", and leaves {report.set_aside:,} set aside" * bool(report.set_aside)
    whole = "" if timeline_of(project, call.dataset).mode.keeps_rows else " They take the place of the whole table."
    return f"Serves {counted(report.rows['valid'], 'row')} of {source}{stay}.{whole}"


def override(project: Project, call: Call) -> str:
    """For a new override, or one that is given again."""
    is_served = timeline_of(project, call.dataset).latest[call.found(project).id].promoted
    first = "Changes no row, and starts the time afresh." if is_served else release(project, call)
    return f"{first} When the time is up, the dataset is blocked."


def dismiss(project: Project, call: Call) -> str:
    """For a held version, or a served one."""
    source, report = _version(project, call.dataset, call.version)
    if timeline_of(project, call.dataset).latest[call.found(project).id].promoted:
        return f"Leaves the served rows as they are, and no longer counts this against {source}."
    rows = f" and its {counted(report.read, 'row')}" * bool(report.read)
    return f"Does without {source}{rows}. No served row changes."


def retract(project: Project, call: Call) -> str:
    """Says what leaves silver, and what comes back."""
    (source, report), timeline = _version(project, call.dataset, call.version), timeline_of(project, call.dataset)
    rows, id = report.rows["valid"], call.found(project).id
    if timeline.mode.updates_rows:
        said = f"Takes back the {counted(rows, 'change')} of {source}."
    elif timeline.mode.keeps_rows:
        said = f"Takes the {counted(rows, 'row')} of {source} out of the table."
    else:
        left = [each.source for each in timeline.promoted if each.id != id]
        said = f"Withdraws {source}, " + (f"so that {left[-1]} is served." if left else "which empties the table.")
    return said + _followers(project, call.dataset)


def replace(project: Project, call: Call) -> str:
    """Says what leaves silver, and what takes its place."""
    old, was = _version(project, call.dataset, call.replaces)
    new, report = _version(project, call.dataset, call.version)
    differ = counted(report.count((KEY_CONFLICT,)), "row")
    lost = was.rows["valid"] - report.count((KEY_CONFLICT, DUPLICATE_KEY))
    lacks = f" It lacks at least {counted(lost, 'row')} of {old}, which the table loses." * (lost > 0)
    return (
        f"Retracts {old} ({counted(was.rows['valid'], 'row')}), and serves {new} ({counted(report.judged, 'row')}) in "
        f"its place, with other values in {differ}.{lacks} Nothing changes if the gate would still hold it."
        f"{_followers(project, call.dataset)}"
    )


def replay(project: Project, call: Call) -> str:
    """Counts the open rows in quarantine."""
    found = open_quarantine(project.table(call.dataset))
    codes = "; ".join(f"{code} on {counted(rows, 'row')}" for code, rows, _ in found)
    total = counted(sum(rows for _, rows, _ in found), "quarantined row")
    said = f"Judges {total} by today's rules, and serves those that pass. Set aside: {codes}."
    return said if found else "No row is open."


def resume(project: Project, call: Call) -> str:
    """Counts the versions that the breaker holds."""
    held = [each.source for each in timeline_of(project, call.dataset).held if each.reason == "halted"]
    waits = f"Then the gate judges {counted(len(held), 'version')} that it held." if held else "It holds no version."
    return f"Closes the breaker, so that new files are taken. {waits}"


def reprocess(project: Project, call: Call) -> str:
    """Counts the versions that would be read."""
    served = counted(len(timeline_of(project, call.dataset).served), "served version")
    said = f"Reads {served} again under today's YAML, and swaps the rows in at once, unless one would be held."
    return said + _followers(project, call.dataset)


def clear(project: Project, call: Call) -> str:
    """Counts the marks that would go."""
    if call.dataset.startswith(windows.INSIGHT):
        return "Says that the bad rows did this table no harm, and takes its mark off. No row changes."
    marked = {it.interval.promotion.version for it in suspicion.marks_on(project, call.dataset) if it.built_on}
    return f"Says that the bad rows did no harm here, and unmarks {counted(len(marked), 'version')}. No row changes."


def rebuild(project: Project, call: Call) -> str:
    """Says what a build would read, and where its rows would go."""
    insight_tables.authority_over(project, call.dataset)
    table, insights = call.dataset.removeprefix(windows.INSIGHT), project.settings.insights
    inputs = ", ".join(insight_tables.inputs_of(project, call.dataset)) or "its inputs"
    places = [f"the sink {sink.label}" for sink in insights.sinks.get(table, [])] if insights else []
    places += ["the outbox"] * bool(insights and table in insights.publish)
    sends = f" Then it brings {' and '.join(places)} in line." * bool(places)
    return (
        f"Builds it from the current rows of {inputs}, unless it is up to date, and serves it if its tests pass."
        f"{sends} The same goes for other insight tables that are due."
    )


def fill(project: Project, call: Call) -> str:
    """Counts the versions that the new table lacks."""
    if not (old := lacking(project.dataset(call.dataset), project.record(call.dataset))):
        raise UsageError(f"No other table answers for {call.dataset}.")
    return f"Reads {counted(old.lacks, 'version')} of {old.schema_v} from bronze, and takes each through the gate."


def _so_far(project: Project, call: Call) -> backfill.Backfill:
    return backfill.so_far(project, call.dataset, backfill.life_of(project, call.dataset, call.rule))


def judge(project: Project, call: Call) -> str:
    """Counts the versions that the rule has yet to judge."""
    found = _so_far(project, call)
    count = found.unjudged + len(found.having("unknown", "degraded"))
    return f"Judges {counted(count, 'served version')} by {call.rule}, and records the verdicts. No row changes."


def accept(project: Project, call: Call) -> str:
    """Counts the failures that a drift rule would learn from."""
    rule, record = backfill.life_of(project, call.dataset, call.rule).rule, project.record(call.dataset)
    failures = Standings.read(project, record, rule).open_failures() if isinstance(rule, Drift) else []
    return f"Says that the data has really changed, so {rule.name} learns from {counted(len(failures), 'version')}."


def confirm(project: Project, call: Call) -> str:
    """Says what would become suspect."""
    failed, below = _so_far(project, call).having("fail"), sorted(project.declared.downstream_of(call.dataset))
    built = f", and so is what was built on that in {', '.join(below)}" * bool(below)
    return f"Opens a corruption window. {counted(len(failed), 'version')} will be marked as suspect{built}."
