"""Judges a version that is served under an override once more. If it now passes, it needs the override no longer."""

from dq_platform.gate import gate
from dq_platform.model import acts
from dq_platform.model.records import Judgement, Version
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.intake import watching
from dq_platform.pipeline.judging import rules_in_force
from dq_platform.pipeline.judging.delivery import Delivery
from dq_platform.pipeline.judging.judge import trial
from dq_platform.tables.delta import Silver


def is_waived(context: Context, version: Version) -> bool:
    last = context.ledger.last_act(acts.OVERRIDE, acts.VINDICATED, arrival=version.arrival)
    return bool(last and last.kind == acts.OVERRIDE)


def vindicate(context: Context, version: Version) -> None:
    context.recorder.act(acts.VINDICATED, acts.PLATFORM, "it passes the gate without its override", version)


def judge_again(context: Context, version: Version, judgement: Judgement, silver: Silver) -> None:
    book = rules_in_force.record_changes(context)
    context = rules_in_force.judging_by(context, book)
    with trial(context, silver, context.ledger.decision(version.arrival).id) as judge:
        if context.dataset.is_watched:
            judged = watching.judge_commit(judge, version)
        else:
            judged = judge(context.lake.root / version.bronze, Delivery.of(version))
    rulings = list(map(book.labelled, judged.rulings))
    context.recorder.retroactive([judgement] * len(rulings), rulings, context.run_id)
    # Rows that today's rules would set aside must not stay served on the strength of that.
    serves_no_more = judged.report.rows["valid"] >= judgement.report.rows["valid"]
    circumstances = gate.Circumstances(approved=True, is_replay=version.is_replay)
    if serves_no_more and gate.decide(context.dataset, version.id, judged.report, rulings, circumstances).promoted:
        vindicate(context, version)
