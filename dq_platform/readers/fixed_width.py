"""Copies a fixed-width file to CSV, line for line."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import accumulate, islice, pairwise

from dq_platform import limits
from dq_platform.lake.location import Location
from dq_platform.model.errors import Unreadable
from dq_platform.readers import spans, text
from dq_platform.readers.footers import CLOSING_LINE


def as_csv(file: Location, widths: Sequence[int], target: Location) -> Location:
    """Cuts each line of a UTF-8 file into cells. What is left after the last is one more, so the row is malformed."""
    cuts = list(pairwise([0, *accumulate(widths)]))

    def cells_of(number: int, line: str) -> list[str]:
        if len(line) > limits.ROW_BYTES:
            raise Unreadable(spans.ROW_TOO_LONG.format(line=number))
        if not line.isascii() and re.search("[\udc80-\udcff]", line):
            raise Unreadable(text.wrong_encoding("UTF-8").format(line=number))
        line = line.rstrip()
        if not line or CLOSING_LINE.fullmatch(line):
            return [line] if line else []
        return [*(line[start:end].strip() for start, end in cuts), *filter(None, [line[cuts[-1][1] :]])]

    with file.open() as stream, target.create() as out:
        decoded = io.TextIOWrapper(stream, "utf-8-sig", errors="surrogateescape")
        lines = enumerate(iter(lambda: decoded.readline(limits.ROW_BYTES + 1), ""), 1)
        while some := [cells_of(*line) for line in islice(lines, 1000)]:
            csv.writer(rows := io.StringIO()).writerows(some)
            out.write(rows.getvalue().encode())
    return target
