"""Structured logs: one JSON object a line, each with its dataset, version and run id."""

import json
import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

logger = logging.getLogger("dq_platform")
logger.setLevel(logging.INFO)
logger.addHandler(logging.NullHandler())


def log_event(folder: Path, event: str, level: int = logging.INFO, **fields: Any) -> None:
    """Writes an event to the project's log file, and to Python's logging, by which it reaches Dagster's run log."""
    now = datetime.now(UTC)
    line = json.dumps({"time": now.isoformat(), "level": logging.getLevelName(level).lower(), "event": event, **fields})
    logger.log(level, line)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / f"{now.date()}.jsonl").open("a", encoding="utf-8") as file:
            file.write(line + "\n")
    except OSError as error:
        logger.warning("The log file cannot be written: %s", error.strerror)
