"""Loads a project's YAML, and finds every problem in it."""

import os
from pathlib import Path

from dq_platform.authoring import lint, lint_pipeline
from dq_platform.authoring.validation import validate
from dq_platform.authoring.yaml_file import Problem, YamlFile
from dq_platform.model.assertions.outside import Pandera
from dq_platform.model.dataset import Dataset
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import suggestion
from dq_platform.model.model_code import ModelCode
from dq_platform.model.registry import Registry
from dq_platform.model.settings import Settings


class InvalidProject(UsageError):
    """The YAML has problems, which are all listed."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


def settings_files(root: Path) -> list[Path]:
    """The project's dq.yaml, if it has one."""
    return [root / name for name in ("dq.yaml", "dq.yml") if (root / name).exists()][:1]


def dataset_files(root: Path) -> list[Path]:
    """The YAML files that declare datasets."""
    return [path for path in (root / "datasets").rglob("[!.]*") if path.suffix.lower() in (".yaml", ".yml")]


def sends_alerts(root: Path) -> bool:
    """Whether dq.yaml names anyone to tell. It does not load the datasets."""
    settings = next((validate(YamlFile(path, path.name), Settings) for path in settings_files(root)), None)
    return bool(settings and (settings.alerts or settings.openlineage))


def load_declarations(folder: str | os.PathLike[str] | None = None) -> Declarations:
    """Loads the project in a folder. Raises InvalidProject with every problem in every file."""
    root = Path(folder or os.environ.get("DQ_PROJECT") or ".").resolve()
    if not (root / "datasets").is_dir():
        raise UsageError(f"{root} has no datasets folder. Start a project with `dq init`, or name one with --project.")
    own = [YamlFile(path, path.name) for path in settings_files(root)]
    settings, registry = validate(own[0], Settings) if own else Settings(), Registry()
    for index, module in enumerate(settings.plugins if settings else []):
        try:
            registry.load(module, root)
        except Exception as error:
            own[0].report(("plugins", index), f"plugins: {module} cannot register: {type(error).__name__}: {error}")

    files = [YamlFile(path, path.relative_to(root).as_posix()) for path in sorted(dataset_files(root))]
    datasets = _datasets(files, registry.dataset_model())
    if settings and settings.teams:
        for file in files:
            _check_owners(file, datasets, settings)
    if settings and settings.alerts and not any(file.problems for file in files):
        _check_routes(own[0], datasets, settings)
    if settings and settings.insights and not any(file.problems for file in files):
        for path, message in lint_pipeline.totals(settings.insights, datasets):
            own[0].report(path, message)
    problems = sorted({problem for file in (*files, *own) for problem in file.problems})
    if problems or settings is None:
        raise InvalidProject(problems)
    models = {rule.model for each in datasets.values() for rule in each.assertions if isinstance(rule, Pandera)}
    code = {model: ModelCode.read(root, model) for model in models}
    datasets = {name: _with_digests(dataset, code) for name, dataset in datasets.items()} if code else datasets
    return Declarations(root, settings, datasets, registry, {each.digest: each for each in code.values()})


def _with_digests(dataset: Dataset, code: dict[str, ModelCode]) -> Dataset:
    rules = [
        rule.model_copy(update={"code_digest": code[rule.model].digest}) if isinstance(rule, Pandera) else rule
        for rule in dataset.assertions
    ]
    return dataset if rules == dataset.assertions else dataset.changed(assertions=rules)


def _check_owners(file: YamlFile, datasets: dict[str, Dataset], settings: Settings) -> None:
    if dataset := isinstance(file.content, dict) and datasets.get(str(file.content.get("name"))):
        owners = {("owner",): dataset.owner} | {
            ("assertions", at): rule.owner for at, rule in enumerate(dataset.assertions)
        }
        for path, owner in owners.items():
            if owner and owner not in settings.teams:
                file.report(path, f"owner: dq.yaml has no team '{owner}'{suggestion(owner, settings.teams)}")


def _check_routes(file: YamlFile, datasets: dict[str, Dataset], settings: Settings) -> None:
    owners = {each.owner for dataset in datasets.values() for each in (dataset, *dataset.assertions) if each.owner}
    known = sorted(owners.union(settings.teams))
    for index, route in enumerate(settings.alerts):
        for owner in set(route.owners).difference(known):
            file.report(("alerts", index, "owners"), f"owners: nothing is owned by '{owner}'{suggestion(owner, known)}")


def _datasets(files: list[YamlFile], model: type[Dataset]) -> dict[str, Dataset]:
    declared: dict[str, Dataset | None] = {}
    file_of: dict[str, YamlFile] = {}
    for file in files:
        dataset = validate(file, model)
        name = str(file.content.get("name") or file.name) if isinstance(file.content, dict) else Path(file.name).stem
        if name in declared:
            file.report(("name",), f"name: '{name}' is also declared in {file_of[name].name}")
        else:
            declared[name], file_of[name] = dataset, file
    valid = {name: dataset for name, dataset in declared.items() if dataset}
    for name, dataset in valid.items():
        for path, message in lint.lint(dataset, declared):
            file_of[name].report(path, message)
    for name, index, message in lint_pipeline.shared_targets(valid):
        file_of[name].report(("sinks", index), message)
    if names := lint.cycle(valid):
        file_of[names[0]].report(("upstream",), f"upstream and references form a circle: {' -> '.join(names)}")
    return valid
