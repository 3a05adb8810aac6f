"""Matches the names that a file gives its columns with the declared ones."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dq_platform import limits
from dq_platform.expressions import types
from dq_platform.model.columns import Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.fields import fingerprint, loose_name, plain_name
from dq_platform.model.records import Heading
from dq_platform.readers import exports

_NAMES_SHOWN, _LONGEST_LABEL = 10, 60
_LIKE_A_VALUE = re.compile(r"[^\w#]*[0-9][0-9TZ\W]*|\S+@\S+\.\w+")

Supplied = Collection[int]
"""The slots of the columns that a file may lack, because its folders give their values."""


def _exact(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _any_case(name: str) -> str:
    return _exact(name).casefold()


_FORMS: tuple[Callable[[str], str], ...] = (_exact, _any_case, plain_name, loose_name)


def identity_of(name: str) -> str:
    """Hashes a column's name. The hash is too short to give it away, should the header really be a row."""
    return fingerprint(plain_name(name))[:6]


def heading_of(name: str, stored_type: str | None = None) -> Heading:
    """Describes a declared column for the record."""
    return Heading(identity_of(name), name, stored_type)


def looks_like_a_value(cell: str) -> bool:
    """Tells whether a cell is a number, a date or an email address."""
    return bool(_LIKE_A_VALUE.fullmatch(cell.strip()[:200]))


class Claim(NamedTuple):
    """Says that a name may be that of a declared column."""

    slot: int
    path: int
    """Which of the column's paths it is, in nested data."""
    looseness: int
    """0 if it is spelt just as declared."""


class Names:
    """The spellings of a dataset's columns. In nested data, a column with a `path` goes by that alone."""

    def __init__(self, dataset: Dataset, is_nested: bool = False) -> None:
        self.dataset, self.slots = dataset, list(dataset.slots)
        self._ignored = set(map(_any_case, dataset.files.ignore_columns))
        self._by_form: list[dict[str, set[tuple[int, int]]]] = [defaultdict(set) for _ in _FORMS]
        steps = [path.split(".") for slot in self.slots for path in slot.spec.path]
        self._parents = {loose_name(".".join(keys[:end])) for keys in steps for end in range(1, len(keys))}
        for slot in self.slots:
            paths = list(enumerate(slot.spec.path)) if is_nested else []
            for path, name in paths or [(0, each) for each in (slot.name, *slot.spec.aliases, *slot.spec.path)]:
                for form, known in zip(_FORMS, self._by_form, strict=True):
                    known[form(name)].add((slot.index, path))

    @property
    def loose(self) -> Collection[str]:
        """The loosest form of every spelling."""
        return self._by_form[-1].keys()

    def is_parent(self, name: str) -> bool:
        """Tells whether a declared path goes through the object of this name."""
        return loose_name(name) in self._parents

    def is_ignored(self, name: str) -> bool:
        """Tells whether `source.ignore_columns` lists a name."""
        return _any_case(name) in self._ignored

    def claims(self, name: str) -> list[Claim]:
        """Gives the declared columns that a name is closest to. There is usually one, or none."""
        for looseness, (form, known) in enumerate(zip(_FORMS, self._by_form, strict=True)):
            if found := known.get(form(name)):
                return [] if looseness and self.is_ignored(name) else [Claim(*it, looseness) for it in sorted(found)]
        return []

    def candidates(self, names: Sequence[str]) -> dict[tuple[int, int], list[int]]:
        """Gives, by slot and path, the places of the names that are closest to it."""
        claims = {name: self.claims(name) for name in set(names)}
        found: defaultdict[tuple[int, int], defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for at, name in enumerate(names):
            for claim in claims[name]:
                found[claim.slot, claim.path][claim.looseness].append(at)
        return {column: places[min(places)] for column, places in found.items()}


@dataclass(frozen=True)
class Match:
    """Where a file has each declared column, and how its columns differ from the declaration."""

    places: dict[int, list[int]] = field(default_factory=dict)
    """By slot. A column has several places only if it has several paths."""
    headings: tuple[Heading, ...] = ()
    absent: tuple[Slot, ...] = ()
    undeclared: Mapping[Heading, str] = field(default_factory=dict)
    """Each with its name as it came, which may be private. Those that are to be ignored are left out."""
    drift: tuple[str, ...] = ()

    @property
    def positions(self) -> dict[int, int]:
        """The first place of each declared column that the file has, by its slot."""
        return {slot: places[0] for slot, places in self.places.items()}


def match_columns(
    declared: Names, names: Sequence[str], supplied: Supplied = (), stored_types: Sequence[str] = ()
) -> Match:
    """Finds each declared column among a file's `names`, or raises Unreadable."""
    if len(names) > limits.FILE_COLUMNS:
        raise Unreadable(f"The file has more than the limit of {limits.FILE_COLUMNS:,} columns.")
    places, owners = _places(declared, names)
    if not places:
        raise Unreadable(
            f"The file has none of the declared columns ({some(list(declared.dataset.columns))}). If it has no header, "
            "set `source.header: false`; if it names them otherwise, add `aliases`; and check `source.separator`."
        )
    others = {
        at: name.strip()
        for at, name in enumerate(names)
        if name.strip() and at not in owners and name not in exports.COLUMNS
    }
    is_header = bool(stored_types) or _is_surely_a_header(owners, list(others.values()))
    headings = {
        found[0]: heading_of(slot.name, stored_types[found[0]] if stored_types else None)
        for slot in declared.slots
        if (found := places.get(slot.index))
    }
    for at, name in others.items():
        is_private = declared.dataset.has_pii and (not is_header or looks_like_a_value(name))
        # One that lost to a closer name must not pass for it.
        identity = fingerprint(name)[:6] if declared.claims(name) else identity_of(name)
        label = f"column {at + 1}" if is_private else name[:_LONGEST_LABEL]
        headings[at] = Heading(identity, label, stored_types[at] if stored_types else None)
    undeclared = {headings[at]: name for at, name in others.items() if not declared.is_ignored(name)}
    absent = [slot for slot in declared.slots if slot.index not in places and slot.index not in supplied]
    _refuse_missing([slot.name for slot in absent if slot.required], undeclared)
    notes = {
        "undeclared columns": [each.label for each in undeclared],
        "absent optional columns": [slot.name for slot in absent],
    }
    drift = tuple(f"{note}: {some(found)}" for note, found in notes.items() if found)
    return Match(places, tuple(headings[at] for at in sorted(headings)), tuple(absent), undeclared, drift)


def _places(declared: Names, names: Sequence[str]) -> tuple[dict[int, list[int]], dict[int, Slot]]:
    """The places of each slot, and the slot of each place."""
    places: dict[int, list[int]] = {}
    owners: dict[int, Slot] = {}
    for (index, _), found in sorted(declared.candidates(names).items()):
        slot = declared.slots[index]
        at = _chosen(slot, found, names)
        if (owner := owners.setdefault(at, slot)) != slot:
            raise Unreadable(
                f"Column {at + 1} of the file could be {owner.name} or {slot.name}. "
                "List its exact name in the `aliases` of the one that it is."
            )
        places.setdefault(index, []).append(at)
    return places, owners


def _chosen(slot: Slot, found: list[int], names: Sequence[str]) -> int:
    own = [at for at in found if names[at] == slot.name]
    # A quarantine export has each column once, under its declared name.
    if len(own) == 1 and exports.MARKER in names:
        return own[0]
    if (position := slot.spec.position) is None and found[1:]:
        raise Unreadable(
            f"The file has {slot.name} twice, as columns {found[0] + 1} and {found[1] + 1}. Set `position: 1` on the "
            "column to take the first, or `position: 2` to take the second."
        )
    if position and position > len(found):
        raise Unreadable(f"Column {slot.name} has `position: {position}`, and the file has only {len(found)} of them.")
    return found[(position or 1) - 1]


def _is_surely_a_header(owners: Mapping[int, Slot], others: list[str]) -> bool:
    """A title such as `Name:,Ann,Region:,North` names columns too, and its other cells must not be repeated."""
    has_neighbours = any(at + 1 in owners for at in owners)
    is_pair = len(others) == len(owners) == 1 and next(iter(owners.values())).spec.type != types.STRING
    return has_neighbours or (is_pair and bool(re.fullmatch("[a-z_]+", others[0])))


def _refuse_missing(missing: list[str], undeclared: Mapping[Heading, str]) -> None:
    if not missing:
        return
    near = [(name, each.label) for name in missing for each, theirs in undeclared.items() if are_alike(name, theirs)]
    hints = "".join(f" If '{close}' is {name}, add it to that column's `aliases`." for name, close in near[:3])
    if undeclared and not near:
        labels = some([each.label for each in undeclared])
        hints = f" It has the undeclared {labels}; `aliases` gives a column other names."
    raise Unreadable(f"The file lacks the required column{'s' * (len(missing) > 1)} {', '.join(missing)}.{hints}")


def are_alike(one: str, other: str) -> bool:
    """Tells whether two names may be the same column's: one holds or abbreviates the other, or they differ little."""
    short, long = sorted((loose_name(name[:_LONGEST_LABEL]) for name in (one, other)), key=len)
    letters = iter(long)
    abbreviates = short[:1] == long[:1] and all(letter in letters for letter in short)
    is_part = len(short) > 2 and (short in long or abbreviates)
    return is_part or difflib.SequenceMatcher(None, short, long).ratio() >= 0.75


def some(names: Sequence[str]) -> str:
    """Lists the first few names."""
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(name[:_LONGEST_LABEL] for name in names[:_NAMES_SHOWN]) + more
