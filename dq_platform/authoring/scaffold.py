"""The files around a project's declarations: examples, editor schemas and Dagster's set-up."""

import json
import os
import runpy
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dq_platform.model.dataset import Dataset
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import suggestion
from dq_platform.model.insights import KEY_FILE
from dq_platform.model.settings import Settings

EXAMPLES = Path(__file__).parent.parent / "examples"
# A wheel has it among the examples, and a checkout at its top.
DBT_PROJECT = next(filter(Path.is_dir, (EXAMPLES / "dbt_project", EXAMPLES.parents[1] / "dbt_project")), EXAMPLES)
SCHEMAS: dict[str, type[BaseModel]] = {"dataset": Dataset, "settings": Settings}

WORKSPACE = """\
load_from:
  - python_module:
      module_name: dq_platform.definitions
      location_name: dq_platform
"""
_INSTANCE = """\
telemetry: {enabled: false}
nux: {enabled: false}
python_logs:
  managed_python_loggers: [dq_platform]
# Sensors give their runs a priority by tier. Backfills have none, and never take more than one place.
concurrency:
  runs:
    max_concurrent_runs: 4
    tag_concurrency_limits:
      - {key: dagster/backfill, limit: 1}
      - {key: dq/lane, limit: 1}
sensors: {use_threads: true, num_workers: 4}
event_log_storage:
  module: dq_platform.orchestration.event_log
  class: EventLog
  config: {base_dir: {env: DAGSTER_HOME}}
"""
_IGNORED = (".dq/", ".env", "lake/", "landing/", "outbox/", ".secrets/")


def json_schema(name: str) -> dict[str, Any]:
    if name == "message":
        return dict(json.loads((EXAMPLES.parent / "insights/message.schema.json").read_text()))
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | SCHEMAS[name].model_json_schema()


def example_files(name: str) -> dict[str, str]:
    """An example is a folder of declarations, a `samples.py` that makes its data, and its part of the dbt project."""
    known = sorted(path.parent.name for path in EXAMPLES.glob("*/samples.py"))
    if name not in known:
        raise UsageError(f"There is no example '{name}'{suggestion(name, known)}")
    folder = EXAMPLES / name
    own = [*folder.glob("datasets/*.yaml"), *folder.glob("dq.yaml"), *folder.glob("*.json")]
    declarations = {path.relative_to(folder).as_posix(): path.read_text(encoding="utf-8") for path in own}
    if models := list(DBT_PROJECT.glob(f"*/{name}/*")):
        for path in (DBT_PROJECT / "dbt_project.yml", *models):
            declarations[path.relative_to(DBT_PROJECT.parent).as_posix()] = path.read_text(encoding="utf-8")
    samples = runpy.run_path(str(folder / "samples.py"))["samples"]()
    return declarations | {f"samples/{file}": text for file, text in samples.items()}


def create_project(root: Path, example: str) -> list[str]:
    """Returns the example's files. Nothing that exists is overwritten."""
    files = example_files(example)
    if existing := sorted(name for name in files if (root / name).exists()):
        raise UsageError(f"{root / existing[0]} already exists, so nothing was written. Choose another folder.")
    schemas = {f".schemas/{name}.json": json.dumps(json_schema(name), indent=2) for name in SCHEMAS}
    for name, text in (files | schemas).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    for declaration in (root / "datasets").glob("*.yaml"):
        (root / "landing" / declaration.stem).mkdir(parents=True, exist_ok=True)
    _add_lines(root / ".gitignore", {line: line for line in _IGNORED})
    _write_key(root / KEY_FILE)
    return sorted(files)


def _write_key(file: Path) -> None:
    file.parent.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileExistsError), os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as key:
        key.write(secrets.token_hex(32) + "\n")


def _add_lines(path: Path, lines: dict[str, str]) -> None:
    """Appends each line unless one that starts with its key is there."""
    present = path.read_text(errors="replace") if path.exists() else ""
    missing = [line for start, line in lines.items() if not any(old.startswith(start) for old in present.splitlines())]
    if missing:
        with path.open("a", encoding="utf-8") as file:
            file.write(
                ("\n" if present and not present.endswith("\n") else "") + "".join(f"{line}\n" for line in missing)
            )


def write_workspace(project: Declarations) -> None:
    if not (project.root / "workspace.yaml").exists():
        (project.root / "workspace.yaml").write_text(WORKSPACE)


def dagster_home(project: Declarations) -> Path:
    """DAGSTER_HOME, or an embedded instance that a plain `dagster dev` in the project finds through .env."""
    if home := os.environ.get("DAGSTER_HOME"):
        return Path(home).expanduser()
    write_workspace(project)
    folder = project.home / "dagster"
    if not (folder / "dagster.yaml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "dagster.yaml").write_text(_INSTANCE)
        (project.home / ".gitignore").write_text("*\n")
        _add_lines(
            project.root / ".env", {"DAGSTER_HOME=": f"DAGSTER_HOME={json.dumps(str(folder), ensure_ascii=False)}"}
        )
    return folder
