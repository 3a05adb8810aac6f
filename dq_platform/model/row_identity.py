"""What a table's rows are told apart and filed by, which its columns and their types do not show."""

from dataclasses import dataclass

from dq_platform.model.dataset import Dataset


@dataclass(frozen=True)
class RowIdentity:
    """A table's key and its partition column. It is plain JSON."""

    key: dict[str, str | None]
    """Each column of the key, with its `case`."""
    partition_by: str | None

    @classmethod
    def of(cls, dataset: Dataset) -> "RowIdentity":
        """The one that a dataset declares."""
        key, slots = [dataset.slots[name] for name in dataset.key], dataset.slots
        return cls({it.name: it.spec.case for it in key}, dataset.partition_by and slots[dataset.partition_by].name)

    def other_key(self, declared: "RowIdentity") -> str | None:
        """Says how the declared key differs, if it has other columns. Their order makes no difference."""
        was, now = (f"`key: [{', '.join(each.key)}]`" if each.key else "no key" for each in (self, declared))
        return None if self.key.keys() == declared.key.keys() else f"has been served with {was}, and now has {now}"

    def in_another_case(self, declared: "RowIdentity") -> list[str]:
        """The columns of the key whose `case` has changed, so that a row would not find its earlier self."""
        return [name for name, case in declared.key.items() if self.key.get(name, case) != case]
