"""Rules that need no scan of their own, only a version's count, columns, time or profile."""

from collections.abc import Sequence
from dataclasses import dataclass

from dq_platform.checks.drift.baseline import Observation, baseline_for
from dq_platform.checks.drift.profile import Profile
from dq_platform.checks.drift.verdict import METHOD, judge_drift
from dq_platform.checks.headings import judge_schema
from dq_platform.checks.measurements import judge_row_count
from dq_platform.checks.plan import Plan
from dq_platform.model.assertions.deliveries import Drift, Freshness, Schema
from dq_platform.model.fields import fingerprint, share_in
from dq_platform.model.records import Heading, Verdict
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.judging import freshness
from dq_platform.pipeline.judging.delivery import Delivery


@dataclass(frozen=True)
class Metadata:
    context: Context
    delivery: Delivery
    plan: Plan
    before: int | None
    headings: Sequence[Heading]
    valid_rows: int
    profile: Profile | None = None

    def verdict(self, name: str) -> Verdict:
        context, rule = self.context, self.plan.rules[name]
        if isinstance(rule, Schema):
            earlier = context.track_record.headings(self.before)
            return judge_schema(self.plan, rule, context.dataset.as_read.slots, self.headings, earlier)
        if isinstance(rule, Freshness):
            own = None if self.delivery.is_replay else self.delivery.made_at
            return freshness.on_arrival(context, rule, self.delivery, own, self.before)
        if isinstance(rule, Drift):
            return self._drift(rule)
        return judge_row_count(self.plan, name, self.valid_rows)

    def _drift(self, rule: Drift) -> Verdict:
        if self.profile is None:
            return self.plan.verdict(rule.name, "unknown", "the rows were not read")
        stored = self.context.track_record.profiles(self.before)
        promoted = (Observation(version, at, Profile.from_json(profile)) for version, at, profile in stored)
        now = Observation(self.delivery.version, self.delivery.made_at, self.profile)
        baseline = baseline_for(now.at, promoted)
        columns = rule.columns and [self.context.dataset.slots[name].name for name in rule.columns]
        found = judge_drift(now, baseline, columns, float(share_in(rule.false_alarms) or 0))
        basis = {"method": METHOD, "versions": [each.version for each in baseline]}
        evidence = {"baseline": fingerprint(basis), **basis, "learning": found.learning}
        return self.plan.verdict(rule.name, found.outcome, found.detail, found.measured, evidence=evidence)
