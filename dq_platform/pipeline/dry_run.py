"""`dq check`: the result that ingesting a file would have, with nothing stored."""

from concurrent.futures import ThreadPoolExecutor

from dq_platform.gate import gate
from dq_platform.lake.location import Location
from dq_platform.model import clock
from dq_platform.model.assertions.outside import Reconciles
from dq_platform.pipeline import landing
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.judging import rules_in_force
from dq_platform.pipeline.judging.delivery import Delivery
from dq_platform.pipeline.judging.judge import trial
from dq_platform.pipeline.promotion import tripping_code
from dq_platform.pipeline.results import Result
from dq_platform.tables.delta import Silver


def check(context: Context, file: Location) -> Result:
    book = rules_in_force.book_of(context)
    context = rules_in_force.judging_by(context, book)
    dataset, ledger, now = context.dataset, context.ledger, clock.now()
    silver = Silver(context.lake, dataset)
    silver.check_fit()
    with ThreadPoolExecutor(1) as helper:
        version = helper.submit(lambda: landing.sha256_of(file)[: landing.VERSION_LENGTH])
        # A file that is already served is judged as things stood before it, so that new rules can be tried on it.
        served = landing.promotion_of(context, version.result()) if ledger.last_promotion() else None
        # Hashing goes on beside the judging, unless a query may ask for the version.
        named = version.result() if any(isinstance(rule, Reconciles) for rule in dataset.assertions) else ""
        delivery = Delivery.of(ledger.version(served.version)) if served else Delivery(file.name, named, now, now)
        with trial(context, silver, served and served.id) as judge:
            judged = judge(file, delivery)
    id, report, rulings = version.result(), judged.report, list(map(book.labelled, judged.rulings))
    halted_by = None if served else ledger.halted_by() or tripping_code(context, id, report)
    decision = gate.decide(dataset, None, report, rulings, gate.Circumstances(halted_by, approved=bool(served)))
    repeat = decision.promoted and (bool(served) or report.nothing_new)
    return Result(dataset.name, id, file.name, decision, repeat, report, rulings)
