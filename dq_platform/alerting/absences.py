"""What should have happened and has not. No failing check would ever say so."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from dq_platform.alerting.incidents import about
from dq_platform.model import clock
from dq_platform.model.acts import WHOLE_PROJECT
from dq_platform.model.alerts import Incident
from dq_platform.model.assertions.deliveries import Freshness
from dq_platform.model.dataset import Dataset
from dq_platform.model.fields import spoken
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.record.dataset_record import Record
from dq_platform.record.overview import Overview
from dq_platform.status.state import State

SILENT, UNGUARDED, LOST_COVERAGE, CONSUMER_GONE, SWEEPER = (
    "silent",
    "unguarded",
    "lost_coverage",
    "consumer_gone",
    "sweeper",
)
_WEEK = timedelta(days=7)
_MEMORY = timedelta(days=35)
_FEWEST_TIMES, _MOST_TIMES = 5, 6000
_SHORTEST_CADENCE = timedelta(hours=1)


def learnt_cadence(times: Sequence[datetime]) -> timedelta | None:
    """The longest recent gap, so that nights and weekends are no alarm. It takes a week to know. Newest first."""
    times = [moment for count, moment in enumerate(times) if count < _FEWEST_TIMES or times[0] - moment <= _MEMORY]
    if len(times) < _FEWEST_TIMES or times[0] - times[-1] < _WEEK:
        return None
    return max(_SHORTEST_CADENCE, *(later - earlier for later, earlier in pairwise(times)))


def _overdue(times: Sequence[datetime], cadence: timedelta | None = None) -> str | None:
    cadence = cadence or learnt_cadence(times)
    if not (times and cadence) or (silence := clock.now() - times[0]) <= 2 * cadence:
        return None
    return f"for {spoken(silence)}, though at most {spoken(cadence)} is usual"


def _lost_columns(dataset: Dataset, record: Record, state: State) -> list[str]:
    """Notes each column that comes to be covered, since the YAML of the past is not kept."""
    bare, last = state.coverage["uncovered"], record.notes.last(notes.COVER)
    declared, known = {slot.name for slot in dataset.slots}, set(last.detail["columns"] if last else ())
    if (ever := (known & declared) | declared.difference(bare)) != known or not last:
        record.notes.add(notes.COVER, columns=sorted(ever))
    return sorted(known.intersection(bare))


def of_dataset(dataset: Dataset, record: Record, state: State) -> Iterator[Incident]:
    """The incidents of a dataset that is silent, unguarded or has lost coverage, or whose consumer has gone."""
    # A snapshot or an extract that comes again unchanged gets no new verdict, and is no silence.
    judged = record.deliveries.signs_of_life(not (dataset.table_mode.keeps_rows and dataset.takes_files), _MOST_TIMES)
    lost, cadence = _lost_columns(dataset, record, state), dataset.cadence
    if not judged:  # then the wait began when it was first seen, and a freshness rule says how long is usual
        limits = (rule.within for rule in dataset.assertions if isinstance(rule, Freshness))
        judged, cadence = [record.notes.of(notes.COVER)[0].at], cadence or min(limits, default=None)
    if silence := _overdue(judged, cadence):
        yield about(dataset, SILENT, "ticket", f"No version has been judged {silence}.")
    if not dataset.assertions:
        yield about(dataset, UNGUARDED, "ticket", "It has no assertions. `dq profile FILE` drafts some.")
    if dataset.tier == 1 and lost:
        yield about(dataset, LOST_COVERAGE, "ticket", f"No enforcing rule covers {', '.join(lost)} any more.")
    for consumer, visits in record.readings.visits(clock.now() - 3 * _MEMORY).items():
        if silence := _overdue(visits):
            yield about(dataset, CONSUMER_GONE, "ticket", f"{consumer} has not asked {silence}.", consumer)


def of_sweeper(project: Project) -> Iterator[Incident]:
    """The incident of each code location whose sweeper is silent. A project that has never had one is run by hand."""
    overview, every = Overview(project.database), project.settings.sensors.sweep
    for location in ("", *project.settings.locations) if (first := overview.first_sweep()) else ():
        assert first
        if (silence := clock.now() - (overview.last_sweep(location) or first)) > 2 * every + timedelta(minutes=1):
            which = f" of the location {location}" * bool(location)
            summary = f"The sweeper{which} has not run for {spoken(silence)}. Is Dagster's daemon up?"
            yield Incident(WHOLE_PROJECT, SWEEPER, "page", None, f"{summary} New files may be waiting.", location)
