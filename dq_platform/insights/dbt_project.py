"""The user's dbt project: what is in it, and running dbt on it in a process of its own."""

import hashlib
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dq_platform.authoring import lint_pipeline
from dq_platform.authoring.yaml_file import YamlFile
from dq_platform.engines.connections import duckdb_config
from dq_platform.lake.location import Location
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import fingerprint, suggestion
from dq_platform.model.insights import Insights

SILVER, TOTALS = "silver", "totals"
_FOLDERS = {"model": "models", "seed": "seeds", "test": "tests", "macro": "macros", "snapshot": "snapshots"}
_NO_TELEMETRY = {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DO_NOT_TRACK": "1"}


def has_dbt() -> bool:
    """Whether the dbt extra is installed."""
    return all(importlib.util.find_spec(name) for name in ("dbt", "dagster_dbt"))


@dataclass(frozen=True)
class DbtProject:
    """The dbt project that builds the insights."""

    project: Declarations
    settings: Insights

    @classmethod
    def of(cls, project: Declarations) -> "DbtProject":
        """The dbt project that dq.yaml names. Raises UsageError if there is none, or dbt is not installed."""
        if project.settings.insights is None:
            raise UsageError("dq.yaml has no `insights`. Add `insights: {dbt_project: FOLDER}`.")
        if not has_dbt():
            raise UsageError("dbt is not installed. Install this package with its `dbt` extra.")
        for _, problem in lint_pipeline.totals(project.settings.insights, project.datasets):
            raise UsageError(problem)
        found = cls(project, project.settings.insights)
        if not (found.folder / "dbt_project.yml").is_file():
            raise UsageError(f"There is no dbt_project.yml in {found.folder}.")
        return found

    @property
    def folder(self) -> Path:
        """The folder with `dbt_project.yml`."""
        return Path(self.project.resolve(self.settings.dbt_project))

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the same inputs could give other tables."""
        # The dbt project may be the project's own folder, with the lake in it, so only dbt's folders are read.
        declared = YamlFile(self.folder / "dbt_project.yml", "dbt_project.yml").content or {}
        folders = (name for kind, usual in _FOLDERS.items() for name in declared.get(f"{kind}-paths", [usual]))
        files = {
            os.path.relpath(path, self.folder): hashlib.sha256(path.read_bytes()).hexdigest()
            for root in (self.folder / name for name in ("dbt_project.yml", "package-lock.yml", *folders))
            for path in ([root] if root.is_file() else root.rglob("*"))
            if path.is_file()
        }
        return fingerprint([files, self.settings.model_dump(mode="json", exclude={"publish"})])

    def run(self, command: str, scratch: Path) -> subprocess.CompletedProcess[str]:
        """dbt writes only to `scratch`."""
        config = duckdb_config(self.project.settings.engines.duckdb)
        own = {"DQ_DBT_SCRATCH": scratch, "DQ_DBT_MEMORY": config["memory_limit"], "DQ_DBT_THREADS": config["threads"]}
        options = {
            "project-dir": self.folder,
            "profiles-dir": Path(__file__).parent,
            "profile": "dq_platform",
            "target": "build",
            "target-path": scratch / "target",
            "log-path": scratch,
            "vars": json.dumps(self.settings.vars),
        }
        return subprocess.run(
            [sys.executable, "-P", "-W", "ignore", "-m", "dbt.cli.main", command, "--no-use-colors"]
            + [f"--{name}={value}" for name, value in options.items()],
            env=os.environ | _NO_TELEMETRY | {name: str(value) for name, value in own.items()},
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """dbt's manifest, parsed again only when the project has changed."""
        kept = self.project.home / "dbt" / f"{self.fingerprint}.json"
        if not kept.exists():
            with tempfile.TemporaryDirectory(prefix="dq-dbt-") as scratch:
                if (done := self.run("parse", Path(scratch))).returncode:
                    cause = re.split(r"Encountered an error:\s*", done.stdout)[-1].strip()
                    raise UsageError(f"dbt cannot parse {self.folder}:\n{cause}")
                for stale in kept.parent.glob("*.json"):
                    stale.unlink(missing_ok=True)
                Location(str(kept)).write(Path(scratch, "target/manifest.json").read_bytes())
        return dict(json.loads(kept.read_text()))

    @cached_property
    def tables(self) -> dict[str, dict[str, Any]]:
        """The models that are served, by name."""
        models = (node for node in self.manifest["nodes"].values() if node["resource_type"] == "model")
        found = {node["alias"].lower(): node for node in models if node["config"]["materialized"] != "ephemeral"}
        if odd := [name for name in found if not re.fullmatch("[a-z][a-z0-9_]*", name)]:
            raise UsageError(f"The model {odd[0]} needs a name of letters, digits and _ to be served.")
        for name in self.settings.publish.keys() - found.keys():
            raise UsageError(f"dq.yaml publishes '{name}', which is no dbt model{suggestion(name, found)}")
        return found

    def dataset_of(self, source: dict[str, Any]) -> str | None:
        """The dataset behind a dbt source, or None for a source that is not the platform's."""
        name = source["identifier"]
        if source["schema"] == TOTALS and name not in self.settings.totals:
            raise UsageError(f"dbt reads totals.{name}, which dq.yaml lacks{suggestion(name, self.settings.totals)}")
        if source["schema"] == TOTALS:
            return self.settings.totals[name].dataset
        return self.project.dataset(name).name if source["schema"] == SILVER else None

    def sources_of(self, *nodes: str) -> list[dict[str, Any]]:
        """Through any number of models. With no `nodes`, all that dbt reads."""
        waiting, seen = list(nodes or self.manifest["nodes"]), set[str]()
        while waiting:
            parents = set(self.manifest["parent_map"].get(waiting.pop(), [])) - seen
            seen |= parents
            waiting += parents
        return [self.manifest["sources"][id] for id in sorted(seen) if id in self.manifest["sources"]]

    def datasets_of(self, *nodes: str) -> list[str]:
        """The datasets that these nodes are made from."""
        return sorted(set(filter(None, map(self.dataset_of, self.sources_of(*nodes)))))
