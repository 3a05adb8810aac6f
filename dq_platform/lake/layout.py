"""Where everything is in the lake."""

import re
from dataclasses import dataclass
from datetime import date

from dq_platform.lake.location import Location
from dq_platform.model.dataset import FIRST_SCHEMA, Dataset
from dq_platform.model.records import STAGED

_LONGEST_NAME = 50


@dataclass(frozen=True)
class Lake:
    root: Location

    def bronze(self, dataset: str, day: date, run_id: str, file_name: str) -> Location:
        folder = self.root / f"bronze/{dataset}/ingest_date={day}/run_id={run_id}"
        safe = re.sub(r"[^\w.-]|^\.+", "_", file_name[-_LONGEST_NAME:])
        names = (f"{copy}-{safe}" if copy > 1 else safe for copy in range(1, 1_000_000))
        return next(folder / name for name in names if (folder / name).size() is None)

    def silver(self, dataset: Dataset) -> Location:
        return self.root / f"silver/{dataset.name}/schema_v={dataset.schema_v}"

    def version_folder(self, layer: str, dataset: Dataset, version: str) -> Location:
        """Holds a folder for each judgement.

        Staged files are inside the Delta table's folder, so that a commit can publish them where they are.
        Delta readers and VACUUM both pass over a name that starts with an underscore.
        """
        parent = self.silver(dataset) / "_staged" if layer == STAGED else self.set_aside(layer, dataset)
        return parent / version

    def _own(self, layer: str, dataset: Dataset) -> Location:
        folder = self.root / f"{layer}/{dataset.name}"
        return folder if dataset.schema_v == FIRST_SCHEMA else folder / f"schema_v={dataset.schema_v}"

    def set_aside(self, layer: str, dataset: Dataset) -> Location:
        return self._own(layer, dataset)

    def resolutions(self, dataset: Dataset) -> Location:
        return self._own("resolved", dataset)

    def insight(self, table: str) -> Location:
        return self.root / f"insight/{table}"

    def outbox(self, table: str, publication: str) -> Location:
        return self.root / f"outbox/{table}/{publication}"

    def audit_head(self) -> Location:
        return self.root / "audit/head.json"

    def scratch(self, dataset: str) -> Location:
        return self.root / f"_scratch/{dataset}"

    def success_marker(self, dataset: Dataset, version: str) -> Location:
        return self._own("metrics", dataset) / f"{version}/_SUCCESS"
