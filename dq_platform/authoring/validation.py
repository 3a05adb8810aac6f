"""A YAML file against its model, with each error put in the author's words."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dq_platform.authoring.yaml_file import YamlFile
from dq_platform.model.fields import Path, suggestion

Model = TypeVar("Model", bound=BaseModel)


def validate(file: YamlFile, model: type[Model]) -> Model | None:
    """Validates a file against a model, and puts the errors in `file.problems`.

    Returns the model if what is left of the file without its unknown keys makes one.
    """
    if not file.parsed:
        return None
    content = {} if file.content is None else file.content
    try:
        return model.model_validate(content)
    except ValidationError as errors:
        schema = model.model_json_schema()
        for error in errors.errors():
            path, keys = _follow(schema, error["loc"])
            file.report(path, _describe(error, path, keys))
    try:
        # A misspelt key should not hide the errors that only a whole model can show.
        return model.model_validate(content, extra="ignore")
    except ValidationError:
        return None


def _follow(schema: dict[str, Any], location: Path) -> tuple[Path, list[str]]:
    """The location without pydantic's union tags, and the keys that are allowed beside its last step."""
    node, path, keys = schema, [], []
    for step in location:
        node = next((option for option in node.get("anyOf", []) if "$ref" in option), node)
        if "discriminator" in node:
            node = {"$ref": node["discriminator"]["mapping"][step]}
            continue
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rsplit("/", 1)[1]]
        path.append(step)
        keys = list(node.get("properties", []))
        node = node.get("properties", {}).get(step) or node.get("items") or node.get("additionalProperties") or {}
    return tuple(path), keys


def show(path: Path) -> str:
    """A place in a YAML file as messages write it, such as `assertions[2].column`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


def _describe(error: Mapping[str, Any], path: Path, keys: list[str]) -> str:
    context = error.get("ctx", {})
    inside = f"{show(path[:-1])}: " if len(path) > 1 else ""
    match error["type"]:
        case "extra_forbidden" if str(path[-1]).endswith(")") and error["input"] is None:
            return f'{inside}inside {{ }} a comma starts a new key; put the value in quotes, as in "decimal(16,2)"'
        case "extra_forbidden":
            return f"{inside}unknown key '{path[-1]}'{suggestion(str(path[-1]), keys)}"
        case "missing":
            return f"{inside}'{path[-1]}' is missing"
        case "union_tag_invalid":
            known = context["expected_tags"].replace("'", "").split(", ")
            problem = f"unknown type '{context['tag']}'{suggestion(context['tag'], known)}"
        case "union_tag_not_found":
            problem = "'type' is missing"
        case "value_error":
            problem = str(context["error"])
        case "model_type" | "model_attributes_type" | "dict_type":
            problem = "expected keys and values, such as {type: string}" if path else "expected keys and values"
        case "list_type":
            problem = "expected a list, such as [a, b]"
        case _:
            problem = error["msg"].replace("Input should be", "expected")
    return f"{show(path)}: {problem}" if path else problem
