"""All that a project's YAML declares. A dataset is loaded on first use, and errors stop only what they bear on."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from dq_platform import limits
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import NotFound, UsageError
from dq_platform.model.fields import Strict, fingerprint, resolved, suggestion
from dq_platform.model.model_code import ModelCode
from dq_platform.model.registry import Registry
from dq_platform.model.settings import VARIABLE, Settings
from dq_platform.model.variables import names_in
from dq_platform.model.watched_sources import WatchedSource

RELEASE = version("dq-platform")


def bytes_of(path: Path) -> bytes | None:
    """The bytes of a YAML file, or None if it cannot be read or is too large."""
    with suppress(OSError):
        return path.read_bytes() if path.stat().st_size <= limits.YAML_BYTES else None
    return None


class Stopped(UsageError):
    """A dataset cannot be used, because its YAML has errors, or that of a dataset which it depends on."""


@dataclass(frozen=True)
class Outline:
    """What the rest of a project must know about a dataset, without loading it. It is plain JSON throughout."""

    name: str
    digest: str
    """Of its file, of the files that it uses, and of what gives that its meaning."""
    owner: str | None = None
    inputs: list[str] = field(default_factory=list)
    consulted: list[str] = field(default_factory=list)
    private: list[str] = field(default_factory=list)
    """The names of its pii columns."""
    source: str | None = None
    """The folder that its files land in, as the YAML writes it."""
    whole_files: list[str] = field(default_factory=list)
    """The files that its sinks write the whole table to."""
    table: str | None = None
    """The name or path of the table that it watches, as the YAML writes it."""
    is_guess: bool = False
    """Its file does not fit the model, so that nothing is known but, perhaps, its name and its owner."""
    uses: list[str] = field(default_factory=list)
    """The shared files that it is made of, directly or through others."""


@dataclass(frozen=True)
class Declarations:
    """A project's folder, with its settings, datasets and plugins."""

    root: Path
    settings: Settings
    registry: Registry
    outlines: Mapping[str, Outline] = field(default_factory=dict)
    """Every declared dataset, including those that are stopped."""
    load: Callable[[str], Dataset | str] = str
    """Gives the dataset of a declared name, or else the errors in its own file."""
    models: dict[str, ModelCode] = field(default_factory=dict)
    """The code of the pandera models that loaded rules name, by its digest."""
    shared: Mapping[str, bytes | None] = field(default_factory=dict)
    """The files that datasets `use`, as they were when the project was loaded."""
    environment: str | None = None
    """The one of dq.yaml's `environments` whose settings these are."""

    @property
    def home(self) -> Path:
        """The folder for the embedded state database, Dagster's instance and caches. Each environment has its own."""
        return self.root / ".dq" / "environments" / self.environment if self.environment else self.root / ".dq"

    @property
    def datasets(self) -> Mapping[str, Dataset]:
        """The datasets that are not stopped, by name. Going through them loads them all."""
        return _Working(self)

    @cached_property
    def _loaded(self) -> dict[str, Dataset | str]:
        return {}

    def _or_why_not(self, name: str) -> Dataset | str:
        if name not in self._loaded:
            found, sources = self.load(name), sorted(filter(self.outlines.__contains__, self.upstream_of(name)))
            for source in sources if isinstance(found, Dataset) else ():
                if isinstance(errors := self.load(source), str):
                    found = f"{name} depends on {source}, whose YAML has errors.\n{errors}"
                    break
            self._loaded[name] = found
        return self._loaded[name]

    @cached_property
    def has_guesses(self) -> bool:
        """Whether some file cannot be understood, and so could declare anything."""
        return any(each.is_guess for each in self.outlines.values())

    def why_stopped(self, name: str) -> str | None:
        """The errors that stop a declared dataset, if there are any."""
        return found if name in self.outlines and isinstance(found := self._or_why_not(name), str) else None

    def dataset(self, name: str) -> Dataset:
        """The dataset of this name. Raises NotFound, with a suggestion, if there is none, and Stopped if it is."""
        if name not in self.outlines:
            raise NotFound(f"There is no dataset '{name}'{suggestion(name, self.outlines)}")
        if isinstance(found := self._or_why_not(name), str):
            raise Stopped(found)
        return found

    def has_changed_code(self) -> bool:
        """Whether a file that datasets name has changed since it was loaded: a shared file, or a pandera model."""
        shared = (bytes_of(self.root / name) != text for name, text in list(self.shared.items()))
        return any(shared) or any(each.has_changed() for each in list(self.models.values()))

    def names_in(self, location: str | None) -> list[str]:
        """The datasets of a code location, sorted. The main one, None, has those of the owners that no other has."""
        homes = {owner: name for name, owners in self.settings.locations.items() for owner in owners}
        return sorted(name for name, each in self.outlines.items() if homes.get(each.owner or "") == location)

    @cached_property
    def _inputs(self) -> dict[str, set[str]]:
        return {name: set(each.inputs) for name, each in self.outlines.items() if each.inputs}

    def downstream_of(self, dataset: str) -> dict[str, set[str]]:
        """Each dataset that it reaches, through any number of others, with those of its inputs that lead back to it."""
        reached = {dataset}
        while more := {name for name, inputs in self._inputs.items() if inputs & reached} - reached:
            reached |= more
        return {name: self._inputs[name] & reached for name in reached - {dataset}}

    @cached_property
    def _consulting(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, each in self.outlines.items():
            for other in each.consulted:
                found.setdefault(other, []).append(name)
        return found

    def consulting(self, dataset: str) -> list[str]:
        """The datasets whose rules read this one's silver, less those that are stopped."""
        return [name for name in self._consulting.get(dataset, []) if not self.why_stopped(name)]

    def upstream_of(self, dataset: str) -> set[str]:
        """All that it is made from, through any number of others."""
        return reachable(self._inputs, {dataset})

    def declaration_of(self, name: str) -> str:
        """A digest that changes whenever the same record could give this dataset another state."""
        own = f"{self.dataset(name).whole_fingerprint} {self.settings.probation} {RELEASE}"
        if isinstance(source := self.dataset(name).source, WatchedSource):
            with suppress(UsageError):  # variables may lead to another table
                own += f" {fingerprint(source.origin(self.root))}"
        sources = map(self.dataset, sorted(self.upstream_of(name)))
        lineage = [[each.record, each.table_mode.name, sorted(self._inputs.get(each.name, ()))] for each in sources]
        return f"{own} {fingerprint(lineage)}" if lineage else own

    def resolve(self, path: str) -> str:
        """A path from the YAML, as an absolute path or a URL."""
        return resolved(self.root, path)

    def missing_variables(self, *needs: Strict) -> list[str]:
        """The unset environment variables that the state database and these settings name."""
        state = VARIABLE.fullmatch(self.settings.state or "")
        names = {state[1]} if state else names_in(self.settings.state)
        return sorted(name for name in names.union(*(each.variables() for each in needs)) if not os.environ.get(name))

    def require_variables(self, *needs: Strict) -> None:
        """Refuses to start while an environment variable that is needed is not set."""
        if missing := self.missing_variables(*needs):
            which = "which is" if len(missing) == 1 else "which are"
            raise UsageError(
                f"Nothing was started. The YAML names {', '.join(missing)}, {which} not set in the environment."
            )


def reachable(inputs: Mapping[str, set[str]], start: set[str]) -> set[str]:
    """The inputs of these datasets, their inputs in turn, and so on."""
    found, fresh = set[str](), start
    while fresh := {source for name in fresh for source in inputs.get(name, ())} - found:
        found |= fresh
    return found


class _Working(Mapping[str, Dataset]):
    def __init__(self, declared: Declarations) -> None:
        self._declared = declared

    def __getitem__(self, name: str) -> Dataset:
        if name not in self._declared.outlines or self._declared.why_stopped(name):
            raise KeyError(name)
        return self._declared.dataset(name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._declared.outlines if not self._declared.why_stopped(name))

    def __len__(self) -> int:
        return sum(1 for _ in self)
