"""The `schema` rule: a delivery's columns against the last one's, or against the declaration."""

from collections.abc import Sequence

from dq_platform.checks.plan import Plan
from dq_platform.model.assertions.deliveries import Schema
from dq_platform.model.columns import Slots
from dq_platform.model.fields import plain_name
from dq_platform.model.records import Heading, Verdict
from dq_platform.readers.names import heading_of, identity_of

_NAMES_SHOWN = 5


def judge_schema(
    plan: Plan,
    rule: Schema,
    slots: Slots,
    now: Sequence[Heading],
    before: Sequence[Heading],
    omits_unused: bool = False,
) -> Verdict:
    """Gives a `schema` rule's verdict on the columns that were added, removed, retyped or reordered.

    `omits_unused` says that the format, like JSON, has no list of its columns, so none can be removed or moved.
    """
    declared = [heading_of(slot.name) for slot in slots]
    if rule.against == "previous" and not before:
        return plan.verdict(rule.name, "pass", f"its {len(now):,} columns are the first on the record", "0")
    names = {plain_name(name): slot.name for slot in slots for name in (slot.name, *slot.spec.aliases)}
    spellings = {identity_of(spelling): name for spelling, name in names.items()}
    ignored = {names.get(plain_name(name)) or identity_of(name) for name in rule.ignore}

    def by_identity(headings: Sequence[Heading]) -> dict[str, Heading]:
        """Declaring a column, or no longer declaring it, changes no file."""
        found = {spellings.get(each.identity, each.identity): each for each in headings}
        return {identity: each for identity, each in found.items() if identity not in ignored}

    new, old = by_identity(now), by_identity(declared if rule.against == "declared" else before)
    kept = [identity for identity in new if identity in old]
    moved = zip(kept, (identity for identity in old if identity in new), strict=True)
    changes = {
        # To declare a column is to expect it.
        "added": [
            each.label for identity, each in new.items() if identity not in old and identity not in names.values()
        ],
        "removed": [each.label for identity, each in old.items() if identity not in new],
        "retyped": [
            f"{new[each].label} ({old[each].type} to {new[each].type})"
            for each in kept
            if old[each].type and new[each].type and old[each].type != new[each].type
        ],
        "reordered": [new[here].label for here, there in moved if here != there],
    }
    allowed = [*rule.allow, *(["removed", "reordered"] if omits_unused else [])]
    failing = {kind: found for kind, found in changes.items() if found and kind not in allowed}
    detail = "; ".join(
        f"{kind}: {', '.join(found[:_NAMES_SHOWN])}{' and more' if found[_NAMES_SHOWN:] else ''}"
        for kind, found in failing.items()
    )
    count = str(sum(map(len, failing.values())))
    return plan.verdict(rule.name, "fail" if failing else "pass", detail or "the columns are as expected", count)
