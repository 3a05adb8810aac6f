"""What the standard has no words for travels as a JSON merge patch (RFC 7386) in a custom property."""

from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from dq_platform.authoring.odcs.nodes import ContractNode
from dq_platform.model.fields import written_duration

ENGINE = "dq-platform"
PROPERTY = "dqPlatform"
Spec = dict[str, Any]


def written(model: BaseModel) -> Spec:
    """The model as an author would write it, whatever its fields are."""
    # A nested model stays, because naming a default there can matter, as with a watched table's ceiling.
    defaults = {
        name
        for name, field in type(model).model_fields.items()
        if not isinstance(value := getattr(model, name), BaseModel)
        and value == field.get_default(call_default_factory=True)
    }
    return dict(_plain(model.model_dump(by_alias=True, exclude_unset=True, exclude=defaults)))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return written_duration(value) if isinstance(value, timedelta) else to_jsonable_python(value)


def difference(before: Spec, after: Spec) -> Spec:
    """The merge patch that turns `before` into `after`."""
    patch: Spec = dict.fromkeys(key for key in before if key not in after)
    for key, value in after.items():
        if (old := before.get(key)) != value:
            patch[key] = difference(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return patch


def patched(before: Any, patch: Any) -> Any:
    """The result of applying a merge patch."""
    if not isinstance(patch, dict):
        return patch
    start = before if isinstance(before, dict) else {}
    return given(start | {key: patched(start.get(key), value) for key, value in patch.items()})


def given(settings: Spec) -> Spec:
    """The settings whose value is not None."""
    return {key: value for key, value in settings.items() if value is not None}


def attach(element: Spec, patch: Spec) -> None:
    """Puts a patch, unless it is empty, in an element's custom properties."""
    if patch:
        element["customProperties"] = [{"property": PROPERTY, "value": patch}]


def patch_in(element: ContractNode) -> ContractNode:
    """The patch that `attach` put in an element, or an empty node."""
    for custom in element["customProperties"]:
        if custom["property"].text == PROPERTY and isinstance(custom["value"].value, dict):
            custom["property"].take()
            return custom["value"]
    return ContractNode({})
