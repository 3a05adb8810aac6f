"""All that a project's YAML declares, loaded."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import NotFound, UsageError
from dq_platform.model.fields import Strict, fingerprint, resolved, suggestion
from dq_platform.model.model_code import ModelCode
from dq_platform.model.registry import Registry
from dq_platform.model.settings import VARIABLE, Settings

RELEASE = version("dq-platform")


@dataclass(frozen=True)
class Declarations:
    """A project's folder, with its settings, datasets and plugins."""

    root: Path
    settings: Settings
    datasets: dict[str, Dataset]
    registry: Registry
    models: dict[str, ModelCode] = field(default_factory=dict)
    """The code of the pandera models that rules name, by its digest."""

    @property
    def home(self) -> Path:
        """The folder for the embedded state database, Dagster's instance and caches."""
        return self.root / ".dq"

    def dataset(self, name: str) -> Dataset:
        """The dataset of this name. Raises NotFound, with a suggestion, if there is none."""
        if name not in self.datasets:
            raise NotFound(f"There is no dataset '{name}'{suggestion(name, self.datasets)}")
        return self.datasets[name]

    @cached_property
    def _inputs(self) -> dict[str, set[str]]:
        return {name: inputs for name, dataset in self.datasets.items() if (inputs := dataset.inputs)}

    def downstream_of(self, dataset: str) -> dict[str, set[str]]:
        """Each dataset that it reaches, through any number of others, with those of its inputs that lead back to it."""
        reached = {dataset}
        while more := {name for name, inputs in self._inputs.items() if inputs & reached} - reached:
            reached |= more
        return {name: self._inputs[name] & reached for name in reached - {dataset}}

    @cached_property
    def _consulting(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, dataset in self.datasets.items():
            for other in dataset.consulted:
                found.setdefault(other, []).append(name)
        return found

    def consulting(self, dataset: str) -> list[str]:
        """The datasets whose rules read this one's silver."""
        return self._consulting.get(dataset, [])

    def upstream_of(self, dataset: str) -> set[str]:
        """All that it is made from, through any number of others."""
        found, fresh = set[str](), {dataset}
        while fresh := {source for name in fresh for source in self._inputs.get(name, ())} - found:
            found |= fresh
        return found

    def declaration_of(self, name: str) -> str:
        """A digest that changes whenever the same record could give this dataset another state."""
        sources = (self.datasets[each] for each in sorted(self.upstream_of(name)))
        lineage = [[each.record, each.table_mode.name, sorted(self._inputs.get(each.name, ()))] for each in sources]
        own = f"{self.dataset(name).whole_fingerprint} {self.settings.probation} {RELEASE}"
        return f"{own} {fingerprint(lineage)}" if lineage else own

    def resolve(self, path: str) -> str:
        """A path from the YAML, as an absolute path or a URL."""
        return resolved(self.root, path)

    def missing_variables(self, *needs: Strict) -> list[str]:
        """The unset environment variables that the state database and these settings name."""
        state = VARIABLE.fullmatch(self.settings.state or "")
        names = {state[1]} if state else set()
        return sorted(name for name in names.union(*(each.variables() for each in needs)) if not os.environ.get(name))

    def require_variables(self, *needs: Strict) -> None:
        """Refuses to start while an environment variable that is needed is not set."""
        if missing := self.missing_variables(*needs):
            which = "which is" if len(missing) == 1 else "which are"
            raise UsageError(
                f"Nothing was started. The YAML names {', '.join(missing)}, {which} not set in the environment."
            )
