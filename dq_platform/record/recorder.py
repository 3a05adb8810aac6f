"""Adds to the record of one dataset. Each method is one transaction, and that is its commit point."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from dq_platform.model import clock
from dq_platform.model.acts import BOOKKEEPING, FAR_REACHING, UNAUDITED, Act
from dq_platform.model.records import DataFile, Decision, Judgement, Ruling, Version
from dq_platform.record import schema
from dq_platform.record.audit_log import chained
from dq_platform.record.database import Database
from dq_platform.record.state_index import outdate


class Recorder:
    def __init__(self, database: Database, dataset: str, mode: str | None = None) -> None:
        self._database, self._dataset, self._mode = database, dataset, mode

    def _add(self, rows: Mapping[sa.Table, Sequence[Mapping[str, Any]]], reaches_far: bool = False) -> None:
        with self._database.writing() as connection:
            for table, values in rows.items():
                if values:
                    connection.execute(table.insert(), [{"dataset": self._dataset, **row} for row in values])
            outdate(connection, self._dataset, reaches_far)

    def landing(self, version: str, **facts: Mapping[str, Any] | None) -> None:
        """By table: the first copy of these bytes, their arrival, and the source file in which they were seen."""
        self._add({schema.metadata.tables[name]: [{"version": version, **row}] for name, row in facts.items() if row})

    def judgement(
        self,
        judgement: Judgement,
        rulings: Sequence[Ruling],
        files: Sequence[DataFile],
        definitions: Mapping[str, Any],
        profile: Any = None,
    ) -> None:
        published = schema.assertion_versions
        with self._database.engine.connect() as connection:
            query = sa.select(published.c.assertion, published.c.assertion_version).where(
                published.c.dataset == self._dataset
            )
            known = {tuple(row) for row in connection.execute(query)}
        report = judgement.report
        row = {
            "token": judgement.id,
            "version": judgement.version,
            "arrival": judgement.arrival,
            "run_id": judgement.run_id,
        }
        row |= {
            "basis": judgement.basis,
            "digest": report.digest,
            "conventions": json.dumps(report.conventions),
            "report": asdict(report),
        }
        self._add(
            {
                schema.judgements: [row],
                schema.profiles: [{"judgement": judgement.id, "profile": profile}] if profile else [],
                schema.files: [{"judgement": judgement.id, **asdict(file)} for file in files],
                published: [
                    {
                        "assertion": v.assertion,
                        "assertion_version": v.assertion_version,
                        "definition": definitions[v.assertion_version],
                    }
                    for v in (ruling.verdict for ruling in rulings)
                    if (v.assertion, v.assertion_version) not in known
                ],
                schema.verdicts: [_verdict(judgement, ruling, judgement.run_id) for ruling in rulings],
            }
        )

    def verdict(self, judgement: Judgement, ruling: Ruling, run_id: str) -> None:
        self._add({schema.verdicts: [_verdict(judgement, ruling, run_id)]})

    def decision(
        self, judgement: Judgement, decision: Decision, doubt: str | None, delta_version: int | None, run_id: str
    ) -> None:
        row = {"version": judgement.version, "arrival": judgement.arrival, "judgement": judgement.id, "run_id": run_id}
        row |= {
            "repeat": judgement.report.nothing_new and decision.promoted,
            "doubt": doubt,
            "mode": self._mode,
            "delta_version": delta_version,
        }
        self._add({schema.decisions: [row | asdict(decision)]})

    def shipment(self, sink: str, label: str, decision: int, version: str, run_id: str) -> None:
        """The sink has all that was promoted up to this decision."""
        row = {"sink": sink, "label": label, "decision": decision, "version": version, "run_id": run_id}
        self._add({schema.shipments: [row]})

    def retroactive(self, judgements: Sequence[Judgement], rulings: Sequence[Ruling], run_id: str) -> None:
        rows = [
            _verdict(each, ruling, run_id) | {"retroactive": True}
            for each, ruling in zip(judgements, rulings, strict=True)
        ]
        if rows:
            self._add({schema.verdicts: rows}, reaches_far=True)

    def act(self, kind: str, actor: str, reason: str, version: Version | None = None) -> None:
        self.acts(
            [Act(kind, actor, reason, clock.now(), *((version.id, version.arrival) if version else (None, None)))]
        )

    def acts(self, done: Sequence[Act]) -> None:
        """An act is its own entry in the audit log, so neither can be there without the other."""
        with self._database.writing() as connection:
            for act in done:
                row = {name: value for name, value in asdict(act).items() if name != "id"} | {"dataset": self._dataset}
                connection.execute(schema.acts.insert(), row if act.kind in UNAUDITED else chained(connection, row))
                if act.kind not in BOOKKEEPING:
                    outdate(connection, self._dataset, act.kind in FAR_REACHING)


def _verdict(judgement: Judgement, ruling: Ruling, run_id: str) -> dict[str, Any]:
    return {
        "version": judgement.version,
        "judgement": judgement.id,
        "action": ruling.action,
        "status": ruling.status,
        "run_id": run_id,
        **vars(ruling.verdict),
    }
