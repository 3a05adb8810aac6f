"""The sources, file formats, processors and sinks that a project's plugins add."""

import importlib
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, create_model

from dq_platform.model import dataset
from dq_platform.model.dataset import Dataset
from dq_platform.model.fields import Strict
from dq_platform.model.processors import ProcessorSettings
from dq_platform.model.protocols import Processor, ReadFile, Sink, Source
from dq_platform.model.sinks import SinkSettings
from dq_platform.model.sources import BY_TYPE, FILES_BY_DEFAULT, FORMATS, FileSource, SourceSettings

SourceType = TypeVar("SourceType", bound=SourceSettings)
ProcessorType = TypeVar("ProcessorType", bound=ProcessorSettings)
SinkType = TypeVar("SinkType", bound=SinkSettings)
_BUILT_IN: dict[type[Strict], Any] = {
    SourceSettings: dataset.AnySource,
    ProcessorSettings: dataset.AnyProcessor,
    SinkSettings: dataset.AnySink,
}


def _names(settings: type[Strict]) -> set[str]:
    return set(typing.get_args(settings.model_fields["type"].annotation))


@dataclass
class Registry:
    """Holds each plugin type's settings class, with the function that builds it.

    Validation uses only the settings. What builds a component is first called in a run.
    """

    builders: dict[type[Strict], Callable[[Any, Path], Any]] = field(default_factory=dict)
    formats: dict[str, ReadFile] = field(default_factory=dict)

    @property
    def modules(self) -> set[str]:
        """The modules that define the registered settings and builders."""
        parts = (*self.builders, *self.builders.values(), *self.formats.values())
        return {part.__module__ for part in parts if hasattr(part, "__qualname__")}

    def add_reader(self, format: str, read: ReadFile) -> None:
        """Registers a value for `source.format`. `read` is given each open file, and yields its rows."""
        if format in (*FORMATS, *self.formats):
            raise ValueError(f"the format '{format}' is taken")
        self.formats[format] = read

    def add_source(self, settings: type[SourceType], build: Callable[[SourceType, Path], Source]) -> None:
        """Registers a type of source. `build` is given its settings and the project's folder."""
        self._add(SourceSettings, settings, build)

    def add_processor(self, settings: type[ProcessorType], build: Callable[[ProcessorType, Path], Processor]) -> None:
        """Registers a type of processor. `build` is given its settings and the project's folder."""
        self._add(ProcessorSettings, settings, build)

    def add_sink(self, settings: type[SinkType], build: Callable[[SinkType, Path], Sink]) -> None:
        """Registers a type of sink. `build` is given its settings and the project's folder."""
        self._add(SinkSettings, settings, build)

    def _add(self, kind: type[Strict], settings: type[Strict], build: Callable[[Any, Path], Any]) -> None:
        if not issubclass(settings, kind) or not _names(settings):
            raise TypeError(f'{settings.__name__} must extend {kind.__name__}, and have a `type: Literal["…"]`')
        if taken := _names(settings) & {name for known in typing.get_args(self._any(kind)) for name in _names(known)}:
            raise ValueError(f"the type '{min(taken)}' is taken")
        self.builders[settings] = build

    def _any(self, kind: type[Strict]) -> Any:
        return reduce(or_, (settings for settings in self.builders if issubclass(settings, kind)), _BUILT_IN[kind])

    def build(self, settings: Strict, project: Path) -> Any:
        """Makes a plugin's component from its settings."""
        return self.builders[type(settings)](settings, project)

    def load(self, module: str, project: Path) -> None:
        """Imports a plugin, which may be in the project's folder, and calls its `register`."""
        # It stays on the path, because a component may import more when it runs.
        if str(project) not in sys.path:
            sys.path.append(str(project))
        importlib.invalidate_caches()
        importlib.import_module(module).register(self)

    def dataset_model(self) -> type[Dataset]:
        """The model of a dataset's YAML, extended to accept the registered types."""
        if not (self.builders or self.formats):
            return Dataset
        files = create_model("FileSource", __base__=FileSource, __doc__=FileSource.__doc__)
        files.plugin_formats = dict(self.formats)
        sources = (files if each is FileSource else each for each in typing.get_args(self._any(SourceSettings)))
        kinds = reduce(or_, sources), self._any(ProcessorSettings), self._any(SinkSettings)
        source, processor, sink = (Annotated[kind, BY_TYPE] for kind in kinds)
        fields: dict[str, Any] = {
            "source": (Annotated[source, FILES_BY_DEFAULT], files()),
            "processors": (list[processor], Field(default_factory=list)),  # type: ignore[valid-type]
            "sinks": (list[sink], Field(default_factory=list)),  # type: ignore[valid-type]
        }
        return create_model("Dataset", __base__=Dataset, **fields)
