"""Tells when an optional column that a file lacks may be there under another name."""

import json
from collections.abc import Callable, Iterable, Sequence

from dq_platform.model.columns import Slot
from dq_platform.model.errors import Unreadable
from dq_platform.model.records import Heading
from dq_platform.readers.names import Match, are_alike, identity_of, some

EarlierHeadings = Callable[[], Iterable[Sequence[Heading]]]
"""Gives the columns of each earlier delivery, newest first."""


def refuse_renamed(match: Match, earlier: EarlierHeadings, omits_unused: bool = False) -> None:
    """Raises Unreadable if a declared column is missing, and an undeclared one has come since it was last there.

    Where no earlier delivery had the column, only a like name counts. `omits_unused` says that the format names only
    the columns that its rows use, so one that any delivery has had is not new.
    """
    deliveries = list(earlier()) if match.absent and match.undeclared else []
    known = [{heading.identity for heading in headings} for headings in deliveries]
    for slot in match.absent if match.undeclared else ():
        spellings = (slot.name, *slot.spec.aliases, *slot.spec.path)
        identities = set(map(identity_of, spellings))
        beside_it = [each for each in known if each & identities][: None if omits_unused else 1]
        old = set().union(*beside_it)
        new = [
            heading
            for heading, name in match.undeclared.items()
            if (heading.identity not in old if beside_it else any(are_alike(name, each) for each in spellings))
        ]
        if new:
            raise Unreadable(_message(slot, [heading.label for heading in new], bool(beside_it)))


def _message(slot: Slot, new: list[str], was_there: bool) -> str:
    since = f"which came after {slot.name} was last there" if was_there else "with a like name"
    setting = "path" if slot.spec.path else "aliases"
    return (
        f"The file lacks {slot.name}, and has the undeclared {some(new)}, {since}. If {'one' if new[1:] else 'that'} "
        f"is {slot.name}, add it to the column's `{setting}`. If not, list {'them' if new[1:] else 'it'} in "
        f"`source.ignore_columns`, as in {json.dumps(new[:10], ensure_ascii=False)}."
    )
