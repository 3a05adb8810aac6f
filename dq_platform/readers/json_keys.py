"""Works out which keys of JSON rows are columns: nested ones that a `path` leads to, and rival spellings."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from dq_platform.model.fields import loose_name, plain_name
from dq_platform.readers import json_objects
from dq_platform.readers.names import Names


def name_of(key: str) -> str:
    """Gives the name that a key stands for, as it is written with its quotes."""
    return str(json.loads(key))


@dataclass(frozen=True)
class Parents:
    """The objects that paths go through. Their members become keys of the row, such as "customer.country"."""

    declared: Names | None = None

    @classmethod
    def of(cls, declared: Names) -> "Parents":
        """Those of a dataset's columns."""
        return cls(declared if any("." in path for slot in declared.slots for path in slot.spec.path) else None)

    def __bool__(self) -> bool:
        return self.declared is not None

    def _under(self, key: str) -> list[str]:
        """The keys of the declared paths that go through this one."""
        paths = (path.split(".") for slot in (self.declared.slots if self.declared else ()) for path in slot.spec.path)
        name, depth = name_of(key), name_of(key).count(".") + 1
        below = (
            keys[depth:] for keys in paths if keys[depth:] and loose_name(".".join(keys[:depth])) == loose_name(name)
        )
        return [json.dumps(".".join([name, *keys]), ensure_ascii=False) for keys in below]

    def members(self, lines: pl.Series, for_names: bool = False) -> tuple[pl.DataFrame, pl.Series]:
        """Gives the `line`, `key` and `value` of every member, and whether each line is one object.

        `for_names` adds the columns of an object that is null, as a delete's new row is. They are empty, not missing.
        """
        level, is_object = json_objects.members(lines)
        found, key, value = [], pl.col("key"), pl.col("value")
        while self.declared and (keys := [it for it in level["key"].unique() if self.declared.is_parent(name_of(it))]):
            opens = key.is_in(keys) & (value.str.starts_with("{") | (value == "null"))
            wanted_whole = [each for each in keys if self.declared.claims(name_of(each))]
            found.append(level.filter(~opens | key.is_in(wanted_whole)))
            empty = level.filter(opens & (value == "null")).unique("key") if for_names else level.clear()
            found += [
                empty.filter(key == it).with_columns(key=pl.lit(each))
                for it in empty["key"]
                for each in self._under(it)
            ]
            parents = level.filter(opens & (value != "null"))
            inner = json_objects.members(parents["value"])[0]
            outer = parents.select(pl.all().gather(inner["line"]))
            joined = outer["key"].str.strip_suffix('"') + "." + inner["key"].str.strip_prefix('"')
            level = inner.with_columns(line=outer["line"], key=joined)
        return pl.concat([*found, level]) if found else level, is_object


def closest_keys(
    declared: Names | None, keys: list[str], share_lines: Callable[[list[list[str]]], list[bool]]
) -> list[list[str]]:
    """Groups keys into columns, each with its closest spelling first.

    Lines may spell one column in different ways. Keys that are ever on one line, such as e and E, are different ones.
    """
    claims = {key: declared.claims(name_of(key)) if declared else [] for key in keys}
    groups: defaultdict[object, list[str]] = defaultdict(list)
    for key, found in claims.items():
        groups[tuple(claim[:2] for claim in found) or plain_name(name_of(key))].append(key)

    def looseness(key: str) -> int:
        return min((claim.looseness for claim in claims[key]), default=0)

    ranked = [sorted(each, key=looseness) for each in groups.values()]
    rivals = [each for each in ranked if each[1:] and (claims[each[0]] or not declared)]
    apart = [each for each, is_shared in zip(rivals, share_lines(rivals), strict=True) if is_shared]
    columns = [each for each in ranked if each not in apart]
    for each in apart:
        closest = [key for key in each if looseness(key) == looseness(each[0])] if declared else each[:1]
        columns += [closest, *([key] for key in each if key not in closest)]
    order = {key: at for at, key in enumerate(keys)}
    return sorted(columns, key=lambda each: order[each[0]])
