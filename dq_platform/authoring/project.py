"""A project folder, loaded."""

import os
from dataclasses import dataclass
from pathlib import Path

from dq_platform.authoring import lint
from dq_platform.authoring.validation import validate
from dq_platform.authoring.yaml_file import Problem, YamlFile
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import suggestion
from dq_platform.model.settings import Settings


class InvalidProject(UsageError):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings
    datasets: dict[str, Dataset]

    @property
    def home(self) -> Path:
        """Where everything embedded is kept."""
        return self.root / ".dq"

    def dataset(self, name: str) -> Dataset:
        if name not in self.datasets:
            raise UsageError(f"There is no dataset '{name}'{suggestion(name, self.datasets)}")
        return self.datasets[name]

    def resolve(self, path: str) -> str:
        """A path from the YAML, as an absolute path or a URL."""
        return path.rstrip("/") if "://" in path else str((self.root / Path(path).expanduser()).resolve())


def load_project(folder: str | os.PathLike[str] | None = None) -> Project:
    """Raises InvalidProject with every problem in every file."""
    root = Path(folder or os.environ.get("DQ_PROJECT") or ".").resolve()
    if not (root / "datasets").is_dir():
        raise UsageError(f"{root} has no datasets folder. Start a project with `dq init`, or name one with --project.")
    paths = sorted(path for path in (root / "datasets").rglob("[!.]*") if path.suffix.lower() in (".yaml", ".yml"))
    files = [YamlFile(path, path.relative_to(root).as_posix()) for path in paths]
    datasets = _datasets(files)

    settings: Settings | None = Settings()
    for name in ("dq.yaml", "dq.yml"):
        if (root / name).exists():
            files.append(YamlFile(root / name, name))
            settings = validate(files[-1], Settings)
            break
    problems = sorted({problem for file in files for problem in file.problems})
    if problems or settings is None:
        raise InvalidProject(problems)
    return Project(root, settings, datasets)


def _datasets(files: list[YamlFile]) -> dict[str, Dataset]:
    declared: dict[str, Dataset | None] = {}
    file_of: dict[str, YamlFile] = {}
    for file in files:
        dataset = validate(file, Dataset)
        name = str(file.content.get("name") or file.name) if isinstance(file.content, dict) else Path(file.name).stem
        if name in declared:
            file.report(("name",), f"name: '{name}' is also declared in {file_of[name].name}")
        else:
            declared[name], file_of[name] = dataset, file
    valid = {name: dataset for name, dataset in declared.items() if dataset}
    for name, dataset in valid.items():
        for path, message in lint.lint(dataset, declared):
            file_of[name].report(path, message)
    if names := lint.cycle(valid):
        file_of[names[0]].report(("upstream",), f"upstream and references form a circle: {' -> '.join(names)}")
    return valid
