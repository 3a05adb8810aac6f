"""A contract, as datasets and a list of what they lack."""

from collections.abc import Mapping
from dataclasses import dataclass

from dq_platform.authoring.odcs import constraints, properties, quality, surroundings
from dq_platform.authoring.odcs.documents import as_yaml
from dq_platform.authoring.odcs.drafts import ImportDraft, valid_name
from dq_platform.authoring.odcs.extension import Spec, patch_in, patched
from dq_platform.authoring.odcs.nodes import ContractNode, Omission, listing
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import UsageError


@dataclass(frozen=True)
class Imported:
    """One dataset that a contract gave, with the content of its YAML and what was left out."""

    dataset: Dataset
    content: Spec
    omissions: list[Omission]
    """Its own, and those of the contract as a whole."""

    @property
    def text(self) -> str:
        """The dataset's YAML, with the omissions as comments at its end."""
        heading = ["Not carried over from the contract:"] if self.omissions else []
        return as_yaml(self.content, [*heading, *(f"  {line}" for line in listing(self.omissions))])


def import_contract(contract: ContractNode, existing: Mapping[str, Dataset]) -> list[Imported]:
    """Makes a dataset of each schema object in a contract. Raises UsageError if none can be one."""
    contract["kind"].take()
    contract["apiVersion"].take()
    project: dict[str, Dataset | None] = dict(existing)
    drafts = _drafts(contract, project)
    project |= {draft.name: draft.dataset for draft in drafts}
    surroundings.add_source(contract, drafts)
    for draft in drafts:
        properties.add_key(draft)
        properties.add_partition(draft)
        _apply_settings(draft)
        project[draft.name] = draft.dataset
    _require_columns(drafts, project)
    if not drafts:
        reasons = listing(each for each in contract.omissions() if each.path[:1] == ("schema",) and each.path[1:])
        raise UsageError("\n".join(["The contract has no schema object with columns to make a dataset of.", *reasons]))
    surroundings.add_freshness(contract, drafts)
    for draft in drafts:
        _add_rules(draft, drafts)
        project[draft.name] = draft.dataset
    omissions, objects = list(contract.omissions()), {draft.node.path for draft in drafts}
    return [
        Imported(
            draft.dataset,
            draft.content,
            [each for each in omissions if each.path[:2] == draft.node.path or each.path[:2] not in objects],
        )
        for draft in drafts
    ]


def _drafts(contract: ContractNode, project: Mapping[str, Dataset | None]) -> list[ImportDraft]:
    drafts: dict[str, ImportDraft] = {}
    owner = surroundings.owner_of(contract)
    for node in contract["schema"]:
        if not node["name"].text:
            node.leave("a schema object needs a name")
            continue
        name = valid_name(node["name"].take(), "dataset", drafts)
        spec = {"version": 1, "name": name, "description": node["description"].take_text(), "owner": owner}
        for key, usual in (("logicalType", "object"), ("physicalType", "table")):
            if node[key].word == usual:
                node[key].take()
        drafts[name] = ImportDraft(node, spec, project)
        properties.add_columns(drafts[name])
    return list(drafts.values())


def _require_columns(drafts: list[ImportDraft], project: dict[str, Dataset | None]) -> None:
    for draft in [draft for draft in drafts if not draft.properties and not draft.dataset.is_watched]:
        draft.node.leave("it has no property that can be a column")
        drafts.remove(draft)
        del project[draft.name]


def _apply_settings(draft: ImportDraft) -> None:
    given = patch_in(draft.node).children
    settings = {str(key): node for key, node in given.items() if key not in ("name", "columns", "assertions")}
    # Together first, because one setting may need another.
    if draft.change({key: node.value for key, node in settings.items()}):
        for node in settings.values():
            node.take()
        return
    for key, node in settings.items():
        draft.change({key: node.value}, node)


def _add_rules(draft: ImportDraft, drafts: list[ImportDraft]) -> None:
    for each in draft.properties:
        constraints.add_constraints(draft, each)
        quality.add_quality(draft, each)
    quality.add_quality(draft, None)
    surroundings.add_relationships(draft, drafts)
    adjusted = {}
    for entry in patch_in(draft.node)["assertions"]:
        if (name := entry["rule"].text) in draft.rules:
            rule, sources = draft.rules.pop(name)
            adjusted[name] = patched(rule, entry.take() | {"rule": None}), (*sources, entry)
        else:
            entry.leave("the rule that it adjusts is not in the contract")
    draft.rules = adjusted | draft.rules
    draft.settle()
