"""Judgements: each reading of a version, with its report, files, profile and verdicts."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dq_platform.model.assertions.base import Assertion
from dq_platform.model.records import COLUMNS_CHECK, DataFile, Judgement, Numbering, Report, Ruling, Version
from dq_platform.record import schema
from dq_platform.record.queries import Queries
from dq_platform.record.schema import arrivals, assertion_versions, decisions, judgements, profiles, verdicts
from dq_platform.record.verdicts import verdict_row

_IDS_A_QUERY = 10_000


def _judgement(row: Any) -> Judgement:
    return Judgement(
        row.token, row.version, row.arrival, row.run_id, row.basis, Report.from_json(row.report), row.as_of
    )


def served_shape(definition: Mapping[str, Any]) -> dict[str, str]:
    """The `Dataset.shape` that a definition of the columns check was stored with."""
    declared = {
        name: column["type"] + ", required" * column.get("required", False)
        for name, column in definition.get("columns", {}).items()
    }
    return dict(definition.get("served", declared))


class Judgements(Queries):
    """Reads and records what judging found."""

    def of(self, version: Version) -> Judgement | None:
        """The last judgement of a version since it last arrived."""
        rows = [row for row in self._with(judgements.c.version, version.id) if row.arrival == version.arrival]
        return _judgement(rows[-1]) if rows else None

    def all_of(self, version: str) -> list[Judgement]:
        """Every judgement of a version, oldest first."""
        return list(map(_judgement, self._with(judgements.c.version, version)))

    def numberings(self, version: str) -> list[Numbering]:
        """How each judgement that read some of a version's rows numbered them, oldest first."""
        return [each.report.numbering for each in self.all_of(version) if each.report.read]

    def renumbered(self) -> dict[str, Numbering]:
        """The versions that have been read as different rows, under any `schema_v`, as this table last read them."""
        read = judgements.c.report["read"].as_integer(), judgements.c.report["section"].as_string()
        query = sa.select(judgements.c.dataset, judgements.c.version, *read).where(self._of_any_schema(judgements))
        every, own = defaultdict[str, set[Numbering]](set), dict[str, Numbering]()
        for record, version, rows, section in self._rows(query.where(read[0] > 0).order_by(judgements.c.id)):
            every[version].add(numbering := Numbering(rows, section or ""))
            own |= {version: numbering} if record == self.record else {}
        return {id: last for id, last in own.items() if not all(map(last.fits, every[id]))}

    def inputs(self) -> dict[int, tuple[dict[str, str], dict[str, str]]]:
        """The `consulted` and `upstream` of each judgement's report, under any `schema_v`."""
        query = sa.select(judgements.c.token, judgements.c.report["consulted"], judgements.c.report["upstream"])
        rows = self._rows(query.where(self._of_any_schema(judgements)))
        return {id: (consulted or {}, upstream or {}) for id, consulted, upstream in rows}

    def find(self, id: int) -> Judgement | None:
        """The judgement of this id, if this record has it."""
        return next(map(_judgement, self._with(judgements.c.token, id)), None)

    def get(self, id: int) -> Judgement:
        """The judgement that a decision names."""
        found = self.find(id)
        assert found
        return found

    def reports(self, ids: Sequence[int]) -> dict[int, Report]:
        """The reports of these judgements, by their ids."""
        pages = (ids[at : at + _IDS_A_QUERY] for at in range(0, len(ids), _IDS_A_QUERY))
        rows = (row for page in pages for row in self._all(judgements, judgements.c.token.in_(page)))
        return {row.token: Report.from_json(row.report) for row in rows}

    def since_arrival(self, first: int) -> dict[int, Judgement]:
        """The judgements of this arrival and of all later ones, by their ids."""
        return {row.token: _judgement(row) for row in self._all(judgements, judgements.c.arrival >= first)}

    def since(self, moment: datetime) -> list[Judgement]:
        """The latest judgement of each version that has arrived since then."""
        recent = self._of(arrivals, arrivals.c.id).where(arrivals.c.at > moment)
        rows = self._all(judgements, judgements.c.arrival.in_(recent))
        return [_judgement(row) for row in {row.version: row for row in rows}.values()]

    def conventions(self, before: int | None = None) -> dict[str, set[str]]:
        """The decimal marks and date orders that promoted versions were read with, by column."""
        promoted = judgements.c.token.in_(self._promotions(decisions.c.judgement, before))
        found: dict[str, set[str]] = {}
        for row in self._rows(self._of(judgements, judgements.c.conventions).where(promoted).distinct()):
            for column, setting in json.loads(row.conventions).items():
                found.setdefault(column, set()).update(setting.values())
        return found

    def columns(self, ids: Collection[int]) -> dict[int, set[str]]:
        """The names of the columns that were served by each of these judgements."""
        published = assertion_versions
        stored = self._all(published, published.c.assertion == COLUMNS_CHECK)
        names = {row.assertion_version: set(served_shape(row.definition)) for row in stored}
        used = self._of(verdicts, verdicts.c.judgement, verdicts.c.assertion_version)
        rows = self._rows(used.where(verdicts.c.assertion == COLUMNS_CHECK, ~verdicts.c.retroactive))
        return {row.judgement: names[row.assertion_version] for row in rows if row.judgement in ids}

    def definitions(self) -> dict[str, dict[str, Any]]:
        """What each assertion meant when it judged, by its version."""
        return {row.assertion_version: row.definition for row in self._all(assertion_versions)}

    def define(self, rule: Assertion) -> None:
        """Records what a rule means, for one that looks at served rows before it has judged a version."""
        named = {"assertion": rule.name, "assertion_version": rule.version}
        if not self._latest(assertion_versions, *(assertion_versions.c[it] == value for it, value in named.items())):
            self._insert({assertion_versions: [named | {"definition": rule.definition}]}, bears_on_state=False)

    def profile(self, id: int) -> Any:
        """The profile of a judgement's valid rows, as JSON."""
        row = self._latest(profiles, profiles.c.judgement == id)
        return row and row.profile

    def spent_since(self, moment: datetime) -> int:
        """The bytes that judging has counted against the budget since then."""
        query = self._of(judgements, judgements.c.report["spent"]).where(judgements.c.at > moment)
        return sum(spent or 0 for (spent,) in self._rows(query))

    def with_pii(self) -> set[str]:
        """The versions that were ever judged while a column was declared as pii."""
        query = self._of(judgements, judgements.c.version).where(judgements.c.report["has_pii"].as_boolean())
        return {row.version for row in self._rows(query)}

    def withheld(self, version: str) -> set[int]:
        """The rows that any judgement of a version has withheld, under any `schema_v`."""
        query = sa.select(judgements.c.report["withheld"]).where(judgements.c.version == version)
        return {row for (rows,) in self._rows(query.where(self._of_any_schema(judgements))) for row in rows or ()}

    def add(
        self,
        judgement: Judgement,
        rulings: Sequence[Ruling] = (),
        files: Sequence[DataFile] = (),
        definitions: Mapping[str, Any] = {},
        profile: Any = None,
    ) -> None:
        """Records a judgement with all that belongs to it. `definitions` are by assertion version."""
        published, report = assertion_versions, judgement.report
        known = set(map(tuple, self._rows(self._of(published, published.c.assertion, published.c.assertion_version))))
        used = dict.fromkeys((each.verdict.assertion, each.verdict.assertion_version) for each in rulings)
        row = {name: getattr(judgement, name) for name in ("version", "arrival", "run_id", "basis", "as_of")}
        taught = {} if report.is_export else report.conventions  # an export's spelling is not the source's
        row |= {"token": judgement.id, "digest": report.digest, "conventions": json.dumps(taught)}
        self._is_new(judgement.id, judgements.c.token, schema.files.c.judgement, verdicts.c.judgement)
        self._insert(
            {
                judgements: [row | {"report": asdict(report)}],
                profiles: [{"judgement": judgement.id, "profile": profile}] if profile else [],
                schema.files: [{"judgement": judgement.id, **asdict(file)} for file in files],
                published: [
                    {"assertion": name, "assertion_version": version, "definition": definitions[version]}
                    for name, version in used
                    if (name, version) not in known
                ],
                verdicts: [verdict_row(judgement, ruling, judgement.run_id) for ruling in rulings],
            }
        )
