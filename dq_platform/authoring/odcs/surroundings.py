"""What a contract says around its objects: who owns them, where they are, how fresh, and how they relate."""

import re
from datetime import timedelta

from dq_platform.authoring.odcs.drafts import ImportDraft, valid_name
from dq_platform.authoring.odcs.nodes import ContractNode
from dq_platform.model.fields import written_duration

_UNITS = {1: "s sec second seconds", 60: "min minute minutes", 3600: "h hr hour hours", 86_400: "d day days"}
_SECONDS = {unit: size for size, units in (_UNITS | {604_800: "w week weeks"}).items() for unit in units.split()}


def owner_of(contract: ContractNode) -> str | None:
    """The contract's owner: its team's name, or else the current member whose role is owner."""
    team = contract["team"]
    if team["name"].text:
        return team["name"].take_text()
    for member in team["members"] or team:  # in v3.0, the team is its list of members
        if member["role"].word == "owner" and member["username"].text and not member["dateOut"]:
            member["role"].take()
            return member["username"].take_text()
    return None


def add_source(contract: ContractNode, drafts: list[ImportDraft]) -> None:
    """Makes one local or S3 server the datasets' source, and prefers one for production."""
    usable = [server for server in contract["servers"] if server["type"].word in ("local", "s3")]
    chosen = min(usable, key=lambda server: not server["environment"].word.startswith("prod"), default=None)
    for server in contract["servers"]:
        with server.left_on_error():
            if server is not chosen:
                raise ValueError("a dataset has one source, which is a local or S3 folder")
            _use_server(server, drafts)


def _use_server(server: ContractNode, drafts: list[ImportDraft]) -> None:
    place, kind = server["location"] or server["path"], server["format"].word
    if kind not in ("", "csv", "parquet", "delta") or server["endpointUrl"]:
        raise ValueError("a source holds CSV, Parquet or Delta, and names no endpoint")
    if not place.text:
        raise ValueError("a source needs a path")
    paths = [re.sub(r"\{(model|object)\}", _stored_as(draft), place.text) for draft in drafts]
    if len(set(paths)) < len(paths):
        raise ValueError("several datasets cannot share one folder")
    for draft, path in zip(drafts, paths, strict=True):
        source: dict[str, str | None] = (
            {"type": "delta", "path": path} if kind == "delta" else {"path": path, "format": kind or None}
        )
        if draft.change({"source": source}, place):
            server["type"].take()
            server["format"].take_text()


def _stored_as(draft: ImportDraft) -> str:
    name = draft.node["physicalName"].text or draft.node["name"].text
    return name if re.fullmatch(r"\w[\w .-]*", name) else draft.name


def add_freshness(contract: ContractNode, drafts: list[ImportDraft]) -> None:
    """Proposes a freshness rule for each promise of latency or frequency."""
    for promise in contract["slaProperties"]:
        kind = {"ly": "latency", "fy": "frequency"}.get(promise["property"].word, promise["property"].word)
        if kind not in ("latency", "frequency"):
            continue
        with promise.left_on_error():
            rule = {"type": "freshness", "within": _span(promise), "description": promise["description"].take_text()}
            element = promise["element"] or contract["slaDefaultElement"]
            targets = [_element(text.strip(), drafts) for text in element.text.split(",") if text]
            for draft, column in targets or [(draft, "") for draft in drafts]:
                # Frequency is about deliveries, and latency about the newest value.
                newest = draft.find(column).name if column and kind == "latency" else None
                draft.propose(kind, rule | {"column": newest}, promise["value"])
            promise["property"].take()
            element.take_text()


def _span(promise: ContractNode) -> str:
    if promise["unit"].word not in _SECONDS:
        raise ValueError("expected a unit of fixed length: s, min, h, d or w")
    seconds = promise["value"].number * _SECONDS[promise["unit"].word]
    if not 0 < seconds < 10**11 or seconds % 1:
        raise ValueError("expected a positive number of whole seconds")
    promise["unit"].take()
    return written_duration(timedelta(seconds=int(seconds)))


def _split(reference: str) -> tuple[str, str]:
    if full := re.fullmatch("/?schema/([^/]+)/properties/([^/]+)", reference):
        return full[1], full[2]
    table, _, column = reference.partition(".")
    return table, column


def _named(table: str, drafts: list[ImportDraft]) -> ImportDraft | None:
    keys = ("name", "physicalName", "id")
    return next((draft for key in keys for draft in drafts if table and draft.node[key].text == table), None)


def _element(reference: str, drafts: list[ImportDraft]) -> tuple[ImportDraft, str]:
    table, column = _split(reference)
    if draft := _named(table, drafts):
        return draft, column
    if len(drafts) == 1 and not column:
        return drafts[0], drafts[0].find(table).node["name"].text
    raise ValueError(f"the contract has no object '{table}'")


def add_relationships(draft: ImportDraft, drafts: list[ImportDraft]) -> None:
    """Proposes a `references` rule for each foreign key of one column."""
    links = [(link, each.name) for each in draft.properties for link in each.node["relationships"]]
    for link, column in [*links, *((link, "") for link in draft.node["relationships"])]:
        with link.left_on_error():
            if (link["type"].take_text() or "foreignKey") != "foreignKey":
                raise ValueError("only foreign keys are checked")
            table, target = _split(_single(link["to"]))
            if not column:
                start, name = _element(_single(link["from"]), drafts)
                if start is not draft:
                    raise ValueError("it starts from another object")
                column = draft.find(name).name
            other = _named(table, drafts)
            to = f"{other.name}.{other.find(target).name}" if other else f"{valid_name(table, 'dataset', ())}.{target}"
            draft.propose(f"{column}_known", {"type": "references", "column": column, "to": to}, link["to"])


def _single(end: ContractNode) -> str:
    references = [node.text for node in end] or [end.text]
    if len(references) > 1:
        raise ValueError("a reference over several columns cannot be checked")
    if "#" in references[0]:
        raise ValueError("references to other contracts are not followed")
    end.take()
    return references[0]
