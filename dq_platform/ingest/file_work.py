"""Where the requests for each of a version's files are made."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from dq_platform.engines.threads import FEW_ROWS, threaded
from dq_platform.model.records import Judgement
from dq_platform.project import Project
from dq_platform.readers.spans import ParallelMap, one_by_one

FILES_A_TASK = 100


@contextmanager
def for_each_file(project: Project, judgement: Judgement) -> Iterator[ParallelMap]:
    """Gives Spark's executors if they wrote the files to S3, so that the driver's work does not grow with them."""
    if judgement.report.engine != "spark" or project.lake.root.is_local:
        yield one_by_one if project.lake.root.is_local and judgement.report.read < FEW_ROWS else threaded
        return

    def on_executors(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        if not (tasks := [items[at : at + FILES_A_TASK] for at in range(0, len(items), FILES_A_TASK)]):
            return []
        with compute.open("spark") as engine:
            return [result for some in engine.map(partial(threaded, function), tasks) for result in some]

    with project.compute(local=True) as compute:
        yield on_executors
