"""Digests of versions' rows, by which a file without a key is known when it comes again."""

from dq_platform.record.queries import Queries
from dq_platform.record.schema import decisions, digests, judgements


class Digests(Queries):
    """Reads digests, and records those that were worked out again under other columns."""

    def starting(self, start: str, before: int | None = None) -> dict[str, set[str]]:
        """All digests of each promoted version whose first digest starts so, oldest version first."""
        promoted = judgements.c.token.in_(self._promotions(decisions.c.judgement, before))
        first = self._of(judgements, judgements.c.version, judgements.c.digest).order_by(judgements.c.id)
        rows = self._rows(first.where(promoted, judgements.c.digest.startswith(start)))
        found = {row.version: {row.digest} for row in rows}
        for row in self._all(digests, digests.c.digest.startswith(start)) if found else ():
            found.get(row.version, set()).add(row.digest)
        return found

    def add(self, version: str, digest: str) -> None:
        """Records a further digest of a version."""
        self._insert({digests: [{"version": version, "digest": digest}]}, bears_on_state=False)
