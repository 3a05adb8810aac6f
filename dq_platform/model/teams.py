"""Who may act on a dataset."""

from pydantic import Field

from dq_platform.model.acts import Actor
from dq_platform.model.fields import Constant, Strict


class Team(Strict):
    """The people who may act on the datasets that a team owns."""

    members: list[Constant] = Field(default_factory=list)
    """Login names, or the names that the sign-in gives."""
    stewards: list[Constant] = Field(default_factory=list)
    """People outside the team who may act for it."""
    groups: list[Constant] = Field(default_factory=list)
    """Whoever signs in with one of these groups may act for it."""

    def has(self, actor: Actor) -> bool:
        """Whether this person is a member or a steward, or is in one of the team's groups."""
        return actor.name in (*self.members, *self.stewards) or not actor.groups.isdisjoint(self.groups)
