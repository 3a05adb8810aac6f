"""Where everything is in the lake."""

import re
import unicodedata
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from itertools import count

from dq_platform.lake import s3_memory
from dq_platform.lake.location import Location
from dq_platform.model.dataset import FIRST_SCHEMA, schema_of_record
from dq_platform.model.records import SET_ASIDE_LAYERS, STAGED

DATASET_FOLDERS = ("bronze", STAGED, "silver", *SET_ASIDE_LAYERS, "resolved", "erased", "metrics", "results")
"""Each has a folder for each dataset."""
_LONGEST_NAME = 50


def safe_name(name: str) -> str:
    """A file's or folder's name as any store can hold it."""
    return re.sub(r"[^\w.=-]|^\.+", "_", name[-_LONGEST_NAME:])


def _as_a_mac_compares(name: str) -> str:
    return unicodedata.normalize("NFD", name.casefold())


@dataclass(frozen=True)
class Lake:
    """The folders of the lake. `record` names a dataset under one `schema_v`, such as orders or orders@v2."""

    root: Location

    def folders_of(self, dataset: str) -> list[Location]:
        """The folders that hold all of a dataset's files."""
        return [self.root / f"{folder}/{dataset}" for folder in DATASET_FOLDERS]

    def bronze(self, dataset: str, day: date, run_id: str, name: str) -> Location:
        """A place in bronze that is not yet taken, for a file or a folder of this name."""
        folder, safe = self.root / f"bronze/{dataset}/ingest_date={day}/run_id={run_id}", safe_name(name)
        taken = {_as_a_mac_compares(each.name) for each in folder.children()}
        names = (f"{copy}-{safe}" if copy > 1 else safe for copy in count(1))
        return folder / next(each for each in names if _as_a_mac_compares(each) not in taken)

    def remembering(self, dataset: str) -> AbstractContextManager[None]:
        """Spares S3 repeated requests for a dataset's rows, for a block in which the caller holds its lock."""
        return s3_memory.remembering(*(f"{self.root / it}/{dataset}/" for it in ("bronze", STAGED, "silver")))

    def _by_schema(self, layer: str, record: str) -> Location:
        return self.root / f"{layer}/{record.partition('@')[0]}/schema_v={schema_of_record(record)}"

    def _own(self, layer: str, record: str) -> Location:
        folder = self._by_schema(layer, record)
        return folder.parent if schema_of_record(record) == FIRST_SCHEMA else folder

    def silver(self, record: str) -> Location:
        """The Delta table that readers see."""
        return self._by_schema("silver", record)

    def layer(self, layer: str, record: str) -> Location:
        """The staged, quarantined or condemned rows: a folder for each version, with one for each judgement."""
        return self._by_schema(layer, record) if layer == STAGED else self._own(layer, record)

    def resolutions(self, record: str, version: str) -> Location:
        """The list of the set-aside rows that one version has dealt with."""
        return self._own("resolved", record) / f"{version}.parquet"

    def erased(self, dataset: str) -> Location:
        """The order and the key's digest of each change that was erased from a merged table."""
        return self.root / f"erased/{dataset}"

    def success_marker(self, record: str, version: str) -> Location:
        """A version's result, as JSON."""
        return self._own("metrics", record) / f"{version}/_SUCCESS"

    def results(self, dataset: str) -> Location:
        """What has been measured in each data file of a watched table."""
        return self.root / f"results/{dataset}"

    def model_source(self, digest: str) -> Location:
        """The code of one version of a user's pandera model."""
        return self.root / f"rules/{digest}.json"

    def profile_salt(self) -> Location:
        """The salt of the digests in profiles."""
        return self.root / "rules/profiles.salt"

    def insights(self) -> Location:
        """The folder of all insight tables."""
        return self.root / "insight"

    def insight(self, table: str) -> Location:
        """An insight's Delta table."""
        return self.insights() / table

    def outbox(self, table: str, publication: str) -> Location:
        """The messages of one publication."""
        return self.root / f"outbox/{table}/{publication}"

    def logs(self) -> Location:
        """What other programs have printed or raised, which may quote rows."""
        return self.root / "logs"

    def audit_head(self) -> Location:
        """The newest hash of the audit log."""
        return self.root / "audit/head.json"

    def index(self, dataset: str) -> Location:
        """The key indexes of a dataset's tables. They are only a cache, so backups leave them out."""
        return self.root / f"_index/{dataset}"

    def scratch(self, name: str) -> Location:
        """A folder for temporary files that every process of an engine can reach."""
        return self.root / f"_scratch/{name}"
