"""When each version was being served, and the last moment at which nothing doubtful was."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from dq_platform.model.records import Commit


@dataclass(frozen=True)
class Exposure:
    promotion: Commit
    start: Commit
    """The promotion, or the retraction that brought this snapshot back."""
    end: Commit | None = None

    def shows(self, decision: int) -> bool:
        return self.start.id <= decision and not (self.end and self.end.id <= decision)

    def covers(self, delta_version: int) -> bool:
        return self.start.delta_version <= delta_version and not (self.end and self.end.delta_version <= delta_version)


def exposures(commits: Sequence[Commit], appends: bool) -> list[Exposure]:
    """`commits` come oldest first."""
    found: list[Exposure] = []
    serving: dict[int, int] = {}
    standing: dict[int, Commit] = {}
    for commit in commits:
        if commit.retracts:
            standing.pop(commit.arrival, None)
        else:
            standing[commit.arrival] = commit
        newest = next(reversed(standing), None)
        ended = [commit.arrival] * commit.retracts if appends else [each for each in serving if each != newest]
        for at in (serving.pop(arrival) for arrival in ended if arrival in serving):
            found[at] = replace(found[at], end=commit)
        if newest is not None and newest not in serving:
            serving[newest] = len(found)
            found.append(Exposure(standing[newest], commit))
    return found


def last_sound(
    commits: Sequence[Commit], shown: Sequence[Exposure], troubled: Collection[int]
) -> tuple[Commit, Commit] | None:
    """The last commit that showed no troubled or retracted arrival, with the newest promotion that it showed."""
    unsound = {*troubled, *(commit.arrival for commit in commits if commit.retracts)}
    avoided = [each for each in shown if each.promotion.arrival in unsound]

    for commit in reversed(commits):
        if not any(each.shows(commit.id) for each in avoided):
            newest = next((each.promotion for each in reversed(shown) if each.shows(commit.id)), None)
            if newest and not newest.doubt:
                return commit, newest
    return None
