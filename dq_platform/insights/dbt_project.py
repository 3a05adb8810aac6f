"""The user's dbt project: what is in it, and running dbt on it in a process of its own."""

import hashlib
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dq_platform.authoring import lint_pipeline
from dq_platform.authoring.yaml_file import YamlFile
from dq_platform.engines.connections import duckdb_config
from dq_platform.insights.graph import Graph
from dq_platform.lake import aws
from dq_platform.lake.location import Location
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import fingerprint, suggestion
from dq_platform.model.insights import Insights

SILVER, TOTALS = "silver", "totals"
_FOLDERS = {"model": "models", "seed": "seeds", "test": "tests", "macro": "macros", "snapshot": "snapshots"}
_ENV_VAR = re.compile(rb"""env_var\(\s*\\?['"](?!DBT_ENV_SECRET)(\w+)""")
_NO_TELEMETRY = {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DO_NOT_TRACK": "1"}


def has_dbt() -> bool:
    """Whether the dbt extra is installed."""
    return all(importlib.util.find_spec(name) for name in ("dbt", "dagster_dbt"))


def _digest(content: bytes) -> str:
    """Of a file's bytes, and of the values of the environment variables that it names."""
    values = (repr(os.environ.get(name.decode())).encode() for name in _ENV_VAR.findall(content))
    return hashlib.sha256(b"".join([content, *values])).hexdigest()


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    return re.split(r"Encountered an error:\s*", done.stdout)[-1].strip()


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
        for path, problem in lint_pipeline.totals(project.settings.insights, project.datasets):
            # A stopped dataset skips only the models that need it.
            if not project.why_stopped(project.settings.insights.totals[str(path[2])].dataset):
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
            os.path.relpath(path, self.folder): _digest(path.read_bytes())
            for root in (self.folder / name for name in ("dbt_project.yml", "package-lock.yml", *folders))
            for path in ([root] if root.is_file() else root.rglob("*"))
            if path.is_file()
        }
        return fingerprint([files, self.settings.model_dump(mode="json", exclude={"publish", "sinks"})])

    def run(self, command: str, scratch: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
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
            + [f"--{name}={value}" for name, value in options.items()]
            + list(arguments),
            env=os.environ | aws.variables() | _NO_TELEMETRY | {name: str(value) for name, value in own.items()},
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
                    raise UsageError(f"dbt cannot parse {self.folder}:\n{_complaint(done)}")
                for stale in kept.parent.glob("*.json"):
                    stale.unlink(missing_ok=True)
                Location(str(kept)).write(Path(scratch, "target/manifest.json").read_bytes())
        return dict(json.loads(kept.read_text()))

    @cached_property
    def tables(self) -> dict[str, dict[str, Any]]:
        """The models that are served, and the snapshots, which are refused, by name."""
        models = (node for node in self.manifest["nodes"].values() if node["resource_type"] in ("model", "snapshot"))
        found: dict[str, dict[str, Any]] = {}
        for node in (node for node in models if node["config"]["materialized"] != "ephemeral"):
            if (other := found.setdefault(name := node["alias"].lower(), node)) is not node:
                raise UsageError(f"The models {other['name']} and {node['name']} would both be insight.{name}.")
        if odd := [name for name in found if not re.fullmatch("[a-z][a-z0-9_]*", name)]:
            raise UsageError(f"The model {odd[0]} needs a name of letters, digits and _ to be served.")
        for name in self.settings.publish.keys() - found.keys():
            raise UsageError(f"dq.yaml publishes '{name}', which is no dbt model{suggestion(name, found)}")
        for name in self.settings.sinks.keys() - found.keys():
            raise UsageError(f"dq.yaml has sinks for '{name}', which is no dbt model{suggestion(name, found)}")
        return dict(sorted(found.items()))

    @cached_property
    def graph(self) -> Graph:
        """The manifest's nodes."""
        return Graph(self.manifest)

    @cached_property
    def needs(self) -> dict[str, set[str]]:
        """By table, the nodes that must succeed for it to be served."""
        return {name: self.graph.needs(node["unique_id"]) for name, node in self.tables.items()}

    @cached_property
    def needed_datasets(self) -> dict[str, list[str]]:
        """By table, the datasets that it or its tests read."""
        return {name: self.datasets_of(*nodes) for name, nodes in self.needs.items()}

    def selected(self, selectors: Sequence[str]) -> list[str]:
        """The tables that these selectors name, in dbt's syntax. Raises UsageError for one that names none."""
        found: set[str] = set()
        for selector in (word for each in selectors for word in each.split() or [each]):
            if not (tables := [selector] if selector in self.tables else self._listed(selector)):
                raise UsageError(f"--select '{selector}' names no dbt model{suggestion(selector, self.tables)}")
            found.update(tables)
        return sorted(found)

    def _listed(self, selector: str) -> list[str]:
        with tempfile.TemporaryDirectory(prefix="dq-dbt-") as scratch:
            arguments = "--quiet", "--output=json", "--output-keys=unique_id", f"--select={selector}"
            done = self.run("list", Path(scratch), *arguments)
        if done.returncode:
            raise UsageError(f"dbt cannot select '{selector}':\n{_complaint(done)}")
        ids = {json.loads(line)["unique_id"] for line in done.stdout.splitlines() if line.startswith("{")}
        return [name for name, node in self.tables.items() if selector.strip() and node["unique_id"] in ids]

    def dataset_of(self, source: dict[str, Any]) -> str | None:
        """The dataset behind a dbt source, or None for a source that is not the platform's."""
        name = source["identifier"]
        if source["schema"] == TOTALS and name not in self.settings.totals:
            raise UsageError(f"dbt reads totals.{name}, which dq.yaml lacks{suggestion(name, self.settings.totals)}")
        if source["schema"] == TOTALS:
            return self.settings.totals[name].dataset
        if source["schema"] != SILVER:
            return None
        return str(name) if self.project.why_stopped(name) else self.project.dataset(name).name

    def sources_of(self, *nodes: str) -> list[dict[str, Any]]:
        """Through any number of models. With no `nodes`, all that dbt reads."""
        read = self.graph.made_from(nodes or self.manifest["nodes"])
        return [self.graph.nodes[id] for id in sorted(read) if self.graph.kind(id) == "source"]

    def datasets_of(self, *nodes: str) -> list[str]:
        """The datasets that these nodes are made from."""
        return sorted(set(filter(None, map(self.dataset_of, self.sources_of(*nodes)))))
