import gzip

import pytest

from dq_platform import limits
from dq_platform.model.errors import Unreadable
from dq_platform_tests.conformance.running import read
from dq_platform_tests.support import TEXT

COLUMNS = {"a": TEXT, "b": TEXT}
LONG = "x" * (limits.ROW_BYTES + 1)


@pytest.mark.parametrize("cell", [LONG, LONG * 3, '"' + "x\n" * 30_000_000], ids=["long", "endless", "unclosed"])
def test_a_row_past_the_limit_is_refused_with_its_line(cell):
    with pytest.raises(Unreadable, match=r"line 3 .*limit of 16 MiB"):
        read("polars", COLUMNS, f"a,b\n1,2\n3,{cell}\n5,6\n")


def test_a_large_cell_under_the_limit_is_read():
    assert read("polars", COLUMNS, f'a,b\n1,"{LONG[:5_000_000]}"\n') == [("1", LONG[:5_000_000])]


def test_a_compressed_file_cannot_expand_without_end(monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR", 1000)
    with pytest.raises(Unreadable, match="expands to more than"):
        read("polars", COLUMNS, gzip.compress(b"a,b\n" + b"1,2\n" * 1_000_000))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_first_met_deep_in_a_file_is_read_right(encoding):
    assert read("polars", COLUMNS, ("a,b\n" + "1,x\n" * 600_000 + "2,£").encode(encoding) + b"\n")[-1] == ("2", "£")
