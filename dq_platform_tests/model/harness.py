"""Holds all that the model test knows of the product's insides: how to skip Dagster, move time, and crash."""

import functools
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pkgutil import resolve_name
from unittest.mock import patch

import typer.main

DURABLE_CALLS = [
    ("dq_platform.lake.location.Location", "write"),
    ("dq_platform.lake.location.Location", "write_parquet"),
    ("dq_platform.lake.location.Location", "delete"),
    ("dq_platform.sinks.file_sink.Files", "write"),
    ("dq_platform.sinks.sql_sink.SqlTable", "write"),
    ("dq_platform.lake.location.Location", "link_or_copy"),
    ("dq_platform.tables.delta.DeltaStore", "_commit"),
]
DURABLE_BLOCKS = [
    ("dq_platform.record.database.Database", "writing"),
    ("dq_platform.lake.location.Location", "replaced"),
]


class Crash(BaseException):
    """Stands for a kill, which no `except Exception` can catch."""


class Harness:
    """Patches the product for as long as it is entered."""

    def __init__(self):
        self.hours = 0  # how far the product's clock is ahead
        self.fuse = None  # the number of durable steps after which to crash
        self.durable_steps = 0  # since `arm`

    def arm(self, fuse):
        self.fuse, self.durable_steps = fuse, 0

    def __enter__(self):
        with ExitStack() as stack:
            for target, replacement in self._replacements():
                stack.enter_context(patch(target, replacement))
            self._patches = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._patches.close()

    def _replacements(self):
        yield "typer.main.get_command", functools.cache(typer.main.get_command)  # building the parser is slow
        yield "gc.freeze", lambda: None  # or no command's garbage would ever be collected
        yield "dq_platform.model.clock.now", lambda: datetime.now(UTC) + timedelta(hours=self.hours)
        yield "dq_platform.maintenance.tidying.FEWEST_FILES", 2
        yield "dq_platform.lake.listing.Entry.is_finished", lambda *_, **__: True
        yield "dq_platform.orchestration.runs.DagsterRunner", resolve_name("dq_platform.ingest.runner.Runner")
        for steps, wrap in ((DURABLE_CALLS, self._after_call), (DURABLE_BLOCKS, self._after_block)):
            for owner, method in steps:
                yield f"{owner}.{method}", wrap(getattr(resolve_name(owner), method))

    def _crash_if_due(self):
        """Crashes once the fuse has burnt, and before each later step, since a dead process cleans nothing up."""
        if self.fuse is not None and self.durable_steps >= self.fuse:
            raise Crash

    @contextmanager
    def _durable_step(self):
        self._crash_if_due()
        yield
        self.durable_steps += 1
        self._crash_if_due()

    def _after_call(self, method):
        def call(*arguments, **options):
            with self._durable_step():
                return method(*arguments, **options)

        return call

    def _after_block(self, method):
        @contextmanager
        def block(*arguments, **options):
            with self._durable_step(), method(*arguments, **options) as value:
                yield value

        return block
