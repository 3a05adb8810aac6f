"""The state database's tables. Each row is a fact that never changes, except in the derived `states` and `memos`."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from dq_platform.model import clock

REVISION = "7"
metadata = sa.MetaData()


class Moment(sa.TypeDecorator[datetime]):
    """A time, stored as plain UTC because SQLite forgets the zone."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Any) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Any) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def _facts(name: str, *columns: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(
        name,
        metadata,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("dataset", sa.Text, nullable=False),
        sa.Column("at", Moment, nullable=False, default=lambda: clock.now()),
        *columns,
    )


def _text(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.Text, nullable=False)


def _number(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False)


versions = _facts(
    "versions",
    _text("version"),
    _text("sha256"),
    _text("bronze"),
    _number("size"),
    sa.Column("files", sa.JSON(none_as_null=True)),
    sa.UniqueConstraint("dataset", "version", name="one_version"),
)
arrivals = _facts(
    "arrivals",
    _text("version"),
    _text("source"),
    _text("kind"),
    sa.Column("stored_at", Moment),
    _text("run_id"),
    sa.Index("arrivals_of_version", "dataset", "version"),
    sa.Index("arrivals_in_order", "dataset", "id"),
)
sightings = _facts(
    "sightings",
    _text("origin"),
    _text("stamp"),
    _text("version"),
    sa.Index("sightings_of_dataset", "dataset"),
)
judgements = _facts(
    "judgements",
    _number("token"),
    _text("version"),
    _number("arrival"),
    _text("run_id"),
    _text("basis"),
    sa.Column("digest", sa.Text),
    sa.Column("conventions", sa.Text, nullable=False),
    sa.Column("report", sa.JSON, nullable=False),
    sa.Column("as_of", sa.BigInteger),
    sa.UniqueConstraint("token", name="one_token"),
    sa.Index("judgements_of_version", "dataset", "version"),
    sa.Index("judgements_by_time", "at"),
)
files = _facts(
    "files",
    _number("judgement"),
    _text("layer"),
    _text("path"),
    _number("size"),
    _number("rows"),
    sa.Column("partition", sa.JSON, nullable=False),
    sa.Index("files_of_judgement", "judgement"),
)
assertion_versions = _facts(
    "assertion_versions",
    _text("assertion"),
    _text("assertion_version"),
    sa.Column("definition", sa.JSON, nullable=False),
    sa.UniqueConstraint("dataset", "assertion", "assertion_version", name="one_assertion_version"),
)
verdicts = _facts(
    "verdicts",
    _text("version"),
    _number("judgement"),
    _text("assertion"),
    _text("assertion_version"),
    _text("outcome"),
    sa.Column("measured", sa.Text),
    _text("detail"),
    _text("action"),
    sa.Column("retroactive", sa.Boolean, nullable=False, default=False),
    _text("run_id"),
    sa.Column("status", sa.Text),
    sa.Column("fraction", sa.Float),
    sa.Column("evidence", sa.JSON(none_as_null=True)),
    sa.Index("verdicts_of_version", "dataset", "version"),
    sa.Index("verdicts_of_judgement", "judgement"),
    sa.Index("verdicts_of_assertion", "dataset", "assertion"),
)
profiles = _facts(
    "profiles",
    _number("judgement"),
    sa.Column("profile", sa.JSON, nullable=False),
    sa.Index("profiles_of_judgement", "judgement"),
)
_HAS_REASON = sa.text("reason IS NOT NULL")
decisions = _facts(
    "decisions",
    _text("version"),
    _number("arrival"),
    _number("judgement"),
    sa.Column("reason", sa.Text),
    _text("message"),
    sa.Column("repeat", sa.Boolean, nullable=False),
    sa.Column("doubt", sa.Text),
    sa.Column("delta_version", sa.BigInteger),
    sa.Column("mode", sa.Text),
    sa.Column("effect", sa.JSON(none_as_null=True)),
    _text("run_id"),
    sa.Index("decisions_of_arrival", "dataset", "arrival"),
    sa.Index("decisions_in_order", "dataset", "id"),
    sa.Index("decisions_of_version", "dataset", "version"),
    sa.Index("decisions_by_reason", "dataset", "reason", sqlite_where=_HAS_REASON, postgresql_where=_HAS_REASON),
)
shipments = _facts(
    "shipments",
    _text("sink"),
    _text("label"),
    _number("decision"),
    _text("version"),
    _text("run_id"),
    sa.Index("shipments_to_sink", "dataset", "sink"),
)
builds = _facts(
    "builds",
    _text("basis"),
    sa.Column("inputs", sa.JSON, nullable=False),
    sa.Column("tables", sa.JSON, nullable=False),
    sa.Column("failure", sa.Text),
    _text("run_id"),
    sa.Column("kept", sa.JSON),
    sa.Column("withheld", sa.JSON),
)
publications = _facts(
    "publications",
    _text("name"),
    _number("sequence"),
    _text("token"),
    _number("build"),
    _text("basis"),
    _number("insights"),
    _number("chunks"),
)
deliveries = _facts(
    "deliveries",
    _number("publication"),
    _number("chunk"),
    _text("destination"),
    _text("outcome"),
    _text("detail"),
    sa.Index("deliveries_of_message", "publication", "chunk"),
    sa.Index("deliveries_by_outcome", "outcome"),
)
acts = _facts(
    "acts",
    _text("kind"),
    sa.Column("version", sa.Text),
    sa.Column("arrival", sa.BigInteger),
    _text("actor"),
    _text("reason"),
    sa.Column("subject", sa.Text),
    sa.Column("detail", sa.JSON),
    sa.Column("expires_at", Moment),
    sa.Column("sequence", sa.BigInteger),
    sa.Column("hash", sa.Text),
    sa.Column("recorded_as", sa.Text),
    sa.Index("acts_of_dataset", "dataset", "kind"),
    sa.Index("acts_of_kind", "kind"),
    sa.Index("acts_in_the_chain", "sequence", unique=True),
)
attempts = _facts(
    "attempts",
    _text("kind"),
    _text("actor"),
    _text("work"),
    sa.Index("attempts_of_dataset", "dataset", "kind"),
    sa.Index("attempts_of_kind", "kind"),
)

readings = _facts(
    "readings",
    _text("kind"),
    _text("consumer"),
    sa.Column("caller", sa.Text),
    sa.Column("version", sa.Text),
    sa.Column("delta_version", sa.BigInteger),
    sa.Index("readings_of_dataset", "dataset", "kind"),
)

digests = _facts("digests", _text("version"), _text("digest"), sa.Index("digests_of_dataset", "dataset"))

notes = _facts(
    "notes",
    _text("kind"),
    sa.Column("detail", sa.JSON, nullable=False),
    sa.Column("arrival", sa.BigInteger),
    sa.Index("notes_of_dataset", "dataset", "kind"),
)

findings = _facts(
    "findings",
    _number("arrival"),
    _text("kind"),
    _text("subject"),
    _number("rows"),
    sa.Column("first_rows", sa.JSON, nullable=False),
    _text("checksum"),
    sa.Index("findings_of_dataset", "dataset"),
)

rechecks = _facts(
    "rechecks",
    _number("as_of"),
    _text("basis"),
    sa.Column("parents", sa.JSON, nullable=False),
    _number("spent"),
    sa.Index("rechecks_of_dataset", "dataset"),
)

table_checks = _facts(
    "table_checks",
    _number("delta_version"),
    sa.Column("change", sa.Text),
    sa.Index("table_checks_of_dataset", "dataset"),
)

incidents = _facts(
    "incidents",
    _text("token"),
    _text("event"),
    _text("kind"),
    _text("subject"),
    _text("severity"),
    sa.Column("owner", sa.Text),
    _text("summary"),
    sa.Index("incidents_by_token", "token"),
)
notices = _facts(
    "notices",
    _text("route"),
    _text("token"),
    sa.Column("body", sa.JSON, nullable=False),
    sa.Index("notices_of_incident", "token"),
)
dispatches = _facts(
    "dispatches",
    _text("route"),
    _number("position"),
    _text("outcome"),
    sa.Column("reason", sa.Text),
    sa.Column("since", Moment),
    sa.Column("recipients", sa.JSON),
    sa.Index("dispatches_to_route", "route", "position"),
    sa.Index("dispatches_by_outcome", "route", "outcome"),
)
lineage_events = _facts(
    "lineage_events",
    _text("digest"),
    _text("run"),
    _text("namespace"),
    _text("job"),
    _text("event"),
    sa.Column("happened_at", Moment, nullable=False),
    sa.Index("one_lineage_event", "run", "digest", unique=True),
)
lineage_names = _facts(
    "lineage_names",
    _text("digest"),
    _text("namespace"),
    _text("name"),
    sa.Index("one_lineage_name", "digest", unique=True),
)
lineage_links = _facts(
    "lineage_links",
    _text("run"),
    _text("role"),
    _text("digest"),
    sa.Index("one_lineage_link", "run", "role", "digest", unique=True),
    sa.Index("lineage_links_to_name", "digest", "role"),
)
states = sa.Table(
    "states",
    metadata,
    sa.Column("dataset", sa.Text, primary_key=True),
    _number("generation"),
    sa.Column("basis", sa.Text),
    sa.Column("state", sa.JSON),
    sa.Column("since", Moment),
    sa.Column("until", Moment),
)
memos = sa.Table(
    "memos",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.JSON, nullable=False),
)
