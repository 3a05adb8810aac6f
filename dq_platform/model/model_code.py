"""The code of a user's pandera model, which is part of what its rule means."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path, PurePosixPath

from dq_platform.model.fields import fingerprint


def module_name(path: str) -> str:
    """The name under which the file at this relative path is imported."""
    return ".".join(PurePosixPath(path).with_suffix("").parts).removesuffix(".__init__")


def _files_for(folder: Path, module: str) -> Iterator[str]:
    """The files that importing this name would run. Its last parts may name a class."""
    parts = module.split(".")
    for stem in ("/".join(parts[:length]) for length in range(1, len(parts) + 1)):
        yield from [path for path in (f"{stem}/__init__.py", f"{stem}.py") if (folder / path).is_file()][:1]


def _imported(path: str, tree: ast.Module) -> Iterator[str]:
    package = PurePosixPath(path).parent.parts
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = [*(package[: len(package) + 1 - node.level] if node.level else ()), *filter(None, [node.module])]
            yield from (".".join([*start, alias.name]) for alias in node.names)


def _parsed(code: str) -> ast.Module | None:
    try:
        return ast.parse(code)
    except (SyntaxError, ValueError):  # running it reports that, as the rule's verdict
        return None


@dataclass(frozen=True)
class ModelCode:
    """A model's module, and the modules beside it that it imports."""

    folder: Path
    """The project's folder, or the one in which the model is installed."""
    modules: dict[str, str]
    """Their text, by their paths from that folder."""

    @classmethod
    def read(cls, project: Path, model: str) -> "ModelCode":
        """Reads the code of a model without running it. Of an installed model, only its own package counts."""
        name = model.partition(":")[0]
        folder = next((each for each in (project, *map(Path, sys.path)) if any(_files_for(each, name))), project)
        modules, wanted = dict[str, str](), [name]
        while wanted:
            for path in (path for path in _files_for(folder, wanted.pop()) if path not in modules):
                modules[path] = decode_source((folder / path).read_bytes())
                imported = _imported(path, tree) if (tree := _parsed(modules[path])) else ()
                wanted += (each for each in imported if folder == project or each.split(".")[0] == name.split(".")[0])
        return cls(folder, modules)

    def has_changed(self) -> bool:
        """Whether a module's file no longer has this text."""
        try:
            return any(decode_source((self.folder / path).read_bytes()) != code for path, code in self.modules.items())
        except (OSError, SyntaxError, ValueError):
            return True

    @cached_property
    def digest(self) -> str:
        """A digest of what the code does. Comments and layout do not change it."""
        trees = {path: _parsed(code) for path, code in self.modules.items()}
        return fingerprint({path: ast.unparse(tree) if tree else self.modules[path] for path, tree in trees.items()})
