"""Keyed tokens, which stand for private values in what is published."""

import hmac
import os
from collections.abc import Sequence, Set
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from dq_platform.lake.json_rows import as_json
from dq_platform.model.columns import LINEAGE, PARTITION_COLUMNS
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.fields import counted, plain_name, suggestion
from dq_platform.model.insights import KEY_FILE, Publication, TableSink
from dq_platform.project import Project
from dq_platform.record.insight_record import Built
from dq_platform.tables.delta_log import open_table

_SHORTEST_KEY = 32


def key_of(project: Path, variable: str) -> bytes:
    """Reads the key for tokens from the variable, or else the project's key file.

    Raises UsageError if it is too short.
    """
    file = project / KEY_FILE
    key = (os.environ.get(variable) or (file.read_text() if file.is_file() else "")).strip()
    if len(key) < _SHORTEST_KEY:
        raise UsageError(
            f"Nothing is published without a key for tokens. Put one of at least {_SHORTEST_KEY} random characters "
            f"in {variable} or {KEY_FILE}."
        )
    return key.encode()


class NotFollowed(DqError):
    """A table may hold private values in columns that nobody has spoken for."""


@dataclass(frozen=True)
class Outgoing:
    """The columns of a served table that leave the lake, and those of them that leave as tokens."""

    names: list[str]
    hidden: list[str]
    private_origins: set[str]
    """The pii columns whose values may be in the table."""
    plain_origins: set[str]
    """The columns whose values may leave as they are, other than in columns that are listed as `safe`."""

    @classmethod
    def of(
        cls,
        project: Project,
        table: str,
        built: Built,
        wanted: Sequence[str] | None,
        *settings: Publication | TableSink | None,
    ) -> "Outgoing":
        """Goes by what is pii today. Raises NotFollowed if a column may be private, and the settings do not say."""
        stored = open_table(project.lake.insight(table), built.delta_version)
        assert stored
        present = [field.name for field in stored.schema().fields]
        names = list(dict.fromkeys(wanted or present))
        listed = {name for each in settings if each for name in each.tokenize}
        safe = {name for each in settings if each for name in each.safe}
        declared = _declared(project, {*built.datasets, *map(_dataset_of, _origins(built))})
        pii = {origin for origin, is_private in declared.items() if is_private}
        doubts = [why for why, reach in built.unfollowed.items() if pii.intersection(reach)]
        # Silver has only columns that were declared once, and nothing says any more whether such a one was pii.
        gated = {name for name in built.datasets if name in project.datasets and not project.dataset(name).is_watched}
        gone = sorted(it for it in _origins(built) - declared.keys() if _dataset_of(it) in gated)
        doubts += [f"{origin} is no longer declared" for origin in gone]
        doubts += ["an earlier release built it"] if pii and built.origins is None else []
        for name in {*names, *listed, *safe} - set(present):
            raise UsageError(f"dq.yaml: {table} has no column '{name}'{'' if doubts else suggestion(name, present)}")
        alike = {plain_name(it.partition(".")[2]) for it in pii if _dataset_of(it) in built.datasets}
        private = {name for name in present if plain_name(name) in alike}
        if doubts and (unspoken := set(names) - listed - safe):
            raise NotFollowed(
                f"Nothing of {table} is sent, because pii cannot be followed into {counted(len(unspoken), 'column')}: "
                f"{'; '.join(doubts)}. Change that, or list each column that is sent under `tokenize` or `safe`."
            )
        private |= {name for name, its in zip(present, built.origins or (), strict=False) if pii.intersection(its)}
        hidden = [name for name in names if name in listed or name in private - safe]
        plain = set(names) - {*hidden, *safe}
        reaching = [its for name, its in zip(present, built.origins or (), strict=False) if name in plain]
        reaching += built.unfollowed.values() if plain else ()
        return cls(names, hidden, pii & _origins(built), {origin for each in reaching for origin in each})


def _origins(built: Built) -> set[str]:
    return {origin for each in (*(built.origins or ()), *built.unfollowed.values()) for origin in each}


def _dataset_of(origin: str) -> str:
    return origin.partition(".")[0]


def _declared(project: Project, names: Set[str]) -> dict[str, bool]:
    """Today's columns of those of these datasets that are still declared, as origins, and whether each is pii."""
    datasets = names & project.declared.outlines.keys()
    own = {f"{name}.{it.name.lower()}": it.spec.pii for name in datasets for it in project.dataset(name).slots}
    return {f"{name}.{it}": False for name in datasets for it in (*LINEAGE, *PARTITION_COLUMNS)} | own


def has_pii(project: Project, origins: Sequence[str]) -> bool:
    """Whether any of these `dataset.column`s is pii today."""
    declared = _declared(project, {name for name in map(_dataset_of, origins) if name in project.datasets})
    return any(map(declared.get, origins))


def mark_of(key: bytes) -> str:
    """Tells keys apart. It is the token of a fixed text, and so gives nothing away."""
    return str(tokens(key, pl.Series(["basis"])).item())


def json_text(values: pl.Series) -> pl.Series:
    """Each value as JSON. Null stays null."""
    text = as_json({"v": values.dtype}).str.slice(len('{"v":')).str.strip_suffix("}")
    return values.to_frame("v").select(pl.when(pl.col("v").is_not_null()).then(text).alias(values.name)).to_series()


def tokens(key: bytes, values: pl.Series) -> pl.Series:
    """Replaces each value with the HMAC-SHA256 of its text, which for a list or a struct is JSON. Null stays null."""
    plain = json_text(values) if values.dtype.is_nested() else values
    texts = (plain if plain.dtype == pl.Binary else plain.cast(pl.String).cast(pl.Binary)).to_list()
    made = [None if text is None else hmac.digest(key, text, "sha256").hex() for text in texts]
    return pl.Series(values.name, made, pl.String)
