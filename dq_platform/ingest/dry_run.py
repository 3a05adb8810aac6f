"""`dq check`: the result that ingesting a delivery would have, with nothing stored."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

from dq_platform.connectors.folders import Listed
from dq_platform.gate import gate
from dq_platform.ingest import bronze
from dq_platform.ingest.prior_data import StoredPriorData
from dq_platform.ingest.promotion import tripping_code
from dq_platform.ingest.results import Result
from dq_platform.model import clock
from dq_platform.model.assertions.outside import Reconciles
from dq_platform.model.errors import UsageError
from dq_platform.model.records import FILE
from dq_platform.model.watched_sources import table_name
from dq_platform.project import Project
from dq_platform.status import rules
from dq_platform.status.timeline import Timeline
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.validator import Validator

if TYPE_CHECKING:
    from dq_platform.tables.watched.database import DatabaseTable


def check(project: Project, name: str, listed: Listed, kind: str = FILE, is_temporary: bool = False) -> Result:
    """Judges a delivery. One that is served is judged as things stood before it, so new rules can be tried on it."""
    table, in_force, now = project.table(name), rules.in_force(project, name), clock.now()
    dataset, record, files = in_force.dataset, table.record, bronze.delivered_files(project, name, listed)
    table.check_fit()
    table.check_takes_files()
    source = bronze.source_name(dataset, listed)
    # Hashing goes on beside the judging, unless the record or a query may have something to say about the version.
    has_past = record.versions.has_any() or record.siblings()
    matters = has_past or any(isinstance(rule, Reconciles) for rule in dataset.assertions)
    with ThreadPoolExecutor(1) as helper, project.compute(local=True) as compute:
        hashing = None if matters else helper.submit(bronze.version_id, None, files)
        id = "" if hashing else bronze.version_id(record.versions, files)
        in_effect = Timeline.read(record, table.mode).served if record.versions.content(id) else []
        served = next((each.decision for each in in_effect if each.id == id), None)
        delivery = Delivery(source, files, id, now, now, kind)
        if served:
            delivery = replace(Delivery.of(record.versions.get(id), table.lake.root), files=files)
        before = served.id if served else None
        prior = StoredPriorData(project, table, before, before)
        found = Validator(dataset, prior, compute).validate(delivery)
    id, report, rulings = (
        hashing.result() if hashing else id,
        found.report,
        list(map(in_force.book.labelled, found.rulings)),
    )
    halted_by = None if served else record.acts.halted_by() or tripping_code(dataset, record, {id: report})
    address = None if is_temporary else bronze.shown_address(dataset, str(listed.place))
    now_so = replace(table.terms, halted_by=halted_by, approved=bool(served), address=address)
    decision = gate.decide(dataset, None, report, rulings, now_so)
    repeat = decision.promoted and (bool(served) or report.nothing_new)
    return Result(name, id, source, decision, repeat, report, rulings)


def in_a_database(project: Project, name: str) -> "DatabaseTable":
    """The table of a dataset that lives in a database. Raises UsageError for any other."""
    from dq_platform.tables.watched.database import DatabaseTable

    if not isinstance(table := project.table(name), DatabaseTable):
        raise UsageError(f"{name} is not a table in a database, which `source: {{type: table}}` declares.")
    return table


def check_table(project: Project, name: str, staging: str | None) -> Result:
    """Judges all of a dataset's table, or of a `staging` table with its columns, in the database."""
    table, in_force, now = in_a_database(project, name), rules.in_force(project, name), clock.now()
    try:
        source = table_name(staging or table.source.table)
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    with project.compute(local=True) as compute:
        validator = Validator(in_force.dataset, StoredPriorData(project, table), compute)
        found = table.check(validator, Delivery(source, [], "", now, now), source)
    rulings = list(map(in_force.book.labelled, found.rulings))
    # The check is the audit, so nobody is left to approve, and its exit code cannot say `degraded`.
    strict = in_force.dataset.changed(tier=1)
    decision = gate.decide(strict, None, found.report, rulings, replace(table.terms, approved=True))
    return Result(name, "", source, decision, False, found.report, rulings)
