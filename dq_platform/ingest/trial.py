"""Judges a held version on trial, to tell what an act on it would come to. Nothing is stored."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from dq_platform.checks.drift.baseline import Observation
from dq_platform.engines.base import Relation
from dq_platform.gate import gate
from dq_platform.gate.routing import PriorRows
from dq_platform.ingest.prior_data import StoredPriorData, basis
from dq_platform.model.assertions.deliveries import Drift
from dq_platform.model.records import PARDON, SET_ASIDE_LAYERS, Decision, Report, Version
from dq_platform.project import Project
from dq_platform.status import rules
from dq_platform.tables.append import AppendTable
from dq_platform.tables.merge import MergeTable
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.validator import Validator


@dataclass(frozen=True)
class _Without(StoredPriorData):
    """The prior data as it would be once some versions were retracted."""

    gone: Collection[str] = ()

    @cached_property
    def rows(self) -> PriorRows | None:
        table, found = self.table, self.table.prior_rows(None, self.pardons)
        if not (found and self.gone):
            return found
        staying = [each for each in table.record.decisions.promotions() if each.version not in self.gone]
        its_own = {
            path for id in self.gone for layer in SET_ASIDE_LAYERS for path in table.record.files.current(layer, id)
        }

        def others(rows: Relation) -> Relation:
            return replace(rows, files=[path for path in rows.files if path not in its_own])

        found = replace(found, attempts=others(found.attempts), failures=others(found.failures))
        assert isinstance(table, AppendTable)
        found = replace(found, silver=table.rows_of(staying))
        return replace(found, changes=table.log(staying)) if isinstance(table, MergeTable) else found

    def observations(self, rule: Drift) -> Iterable[Observation]:
        return (each for each in super().observations(rule) if each.version not in self.gone)

    def has_same_rows(self, digest: str, digest_of: Callable[[Delivery], str]) -> bool:
        known = self.table.record.digests.starting(digest, None)
        return not any(digest in known.get(id, ()) for id in self.gone) and super().has_same_rows(digest, digest_of)


def judge(project: Project, version: Version, without: Collection[str] = ()) -> tuple[Report, Decision]:
    """What the gate would say of a version that is approved, if those named in `without` were not served."""
    table, in_force = project.table(version.dataset), rules.in_force(project, version.dataset)
    table.check_fit()
    prior = _Without(project, table, pardons=version.kind == PARDON, gone=without)
    with project.compute(local=True) as compute:
        found = Validator(in_force.dataset, prior, compute).validate(Delivery.of(version, table.lake.root))
    terms = replace(
        table.terms,
        halted_by=table.record.acts.halted_by(),
        approved=True,
        is_replay=version.is_replay,
        is_comparison=version.is_comparison,
    )
    rulings = list(map(in_force.book.labelled, found.rulings))
    return found.report, gate.decide(in_force.dataset, None, found.report, rulings, terms)


def report_now(project: Project, version: Version) -> Report:
    """Where a version's rows would go now. It is read again only if its last judgement no longer holds."""
    last = project.record(version.dataset).judgements.of(version)
    holds = last and last.basis == basis(project, rules.in_force(project, version.dataset).dataset)
    return last.report if last and holds else judge(project, version)[0]
