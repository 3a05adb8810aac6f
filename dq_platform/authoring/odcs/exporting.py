"""A dataset, as a contract.

The standard's terms are written first and imported again. Whatever that fails to give back is added in this
tool's own terms, so a setting needs no code here to make the round trip.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from dq_platform.authoring.odcs import terms
from dq_platform.authoring.odcs.documents import as_read
from dq_platform.authoring.odcs.extension import ENGINE, Spec, attach, difference, written
from dq_platform.authoring.odcs.importing import import_contract
from dq_platform.authoring.odcs.nodes import ContractNode
from dq_platform.model.assertions.base import Assertion
from dq_platform.model.assertions.outside import Pandera
from dq_platform.model.dataset import Dataset
from dq_platform.model.sources import FileSource


@dataclass(frozen=True)
class Exported:
    """A dataset's contract, with a list of the parts that only this tool reads."""

    contract: Spec
    ours_only: list[str]
    """The parts of the dataset that other tools will not understand."""


def export_dataset(dataset: Dataset, project: Mapping[str, Dataset]) -> Exported:
    """Writes a dataset as a contract from which an import gives the same dataset back."""
    # A contract names a pandera model, and says nothing of its code.
    as_written = (
        rule.model_copy(update={"code_digest": None}) if isinstance(rule, Pandera) else rule
        for rule in dataset.assertions
    )
    dataset = dataset.changed(assertions=list(as_written))
    # Rules name the columns after the processors, and the contract those before.
    custom = {rule.name for rule in dataset.assertions if dataset.processors}
    while True:
        contract = _contract(dataset, custom)
        echo = _read_back(contract, dataset, project)
        twins = _twins(dataset, echo)
        if not (changed := {rule.name for rule in dataset.assertions} - twins.keys() - custom):
            break
        custom |= changed
    table, ours_only = contract["schema"][0], []
    for element in table.get("properties", []):
        name = element["name"]
        attach(element, patch := difference(written(echo.columns[name]), written(dataset.columns[name])))
        ours_only += [f"columns.{name}: {', '.join(patch)}"] if patch else []
    settings = difference(_settings(echo), _settings(dataset))
    ours_only += [f"{key}: {', '.join(value)}" if isinstance(value, dict) else key for key, value in settings.items()]
    adjustments = []
    for rule in dataset.assertions:
        patch = difference(written(twins[rule.name]), written(rule))
        adjustments.append({"rule": twins[rule.name].name} | patch)
        if rule.name in custom or patch.keys() - {"name"}:
            parts = "the whole rule" if rule.name in custom else ", ".join(sorted(patch.keys() - {"name"}))
            ours_only.append(f"assertion {rule.name}: {parts}")
    # Their order decides which failure a row is known by.
    if adjustments != [{"rule": rule.name} for rule in echo.assertions]:
        settings["assertions"] = adjustments
    attach(table, settings)
    return Exported(contract, ours_only)


def _contract(dataset: Dataset, custom: set[str]) -> Spec:
    """Adds to `custom` the rules that have no standard terms."""
    table: Spec = {"name": dataset.name, "logicalType": "object", "physicalType": "table"}
    table |= {"description": dataset.description} if dataset.description else {}
    table |= (
        {"properties": [terms.as_property(dataset.as_read, slot) for slot in dataset.as_read.slots]}
        if dataset.columns
        else {}
    )
    contract: Spec = {"apiVersion": "v3.1.0", "kind": "DataContract", "id": dataset.name, "name": dataset.name}
    contract |= {"version": "1.0.0", "status": "active"}
    contract |= {"team": {"name": dataset.owner}} if dataset.owner else {}
    contract |= {"servers": [server]} if (server := terms.as_server(dataset)) else {}
    contract["schema"] = [table]
    for rule in dataset.assertions:
        if rule.name in custom or not terms.place(rule, dataset, contract):
            custom.add(rule.name)
            table.setdefault("quality", []).append(
                {"type": "custom", "engine": ENGINE, "implementation": written(rule)}
            )
    return contract


def _read_back(contract: Spec, dataset: Dataset, project: Mapping[str, Dataset]) -> Dataset:
    copy = as_read(contract)
    # Without these, a table with no columns would be no dataset, and rules would name columns that are not there.
    needed: Spec = {"processors": []} if dataset.processors else {} if dataset.columns else {"source": FileSource()}
    attach(copy["schema"][0], {name: written(dataset)[name] for name in needed})
    return import_contract(ContractNode(copy), project)[0].dataset.model_copy(update=needed)


def _twins(dataset: Dataset, echo: Dataset) -> dict[str, Assertion]:
    """For each rule, the imported one that means the same."""
    twins: dict[str, Assertion] = {}
    free = {other.name: (other, other.definition) for other in echo.assertions}
    for rule in dataset.assertions:
        definition = rule.definition
        if alike := [name for name, (_, theirs) in free.items() if theirs == definition]:
            twins[rule.name], _ = free.pop(rule.name if rule.name in alike else alike[0])
    return twins


def _settings(dataset: Dataset) -> Spec:
    return {key: value for key, value in written(dataset).items() if key not in ("columns", "assertions")}
