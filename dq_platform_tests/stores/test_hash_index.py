import numpy as np
import pytest

from dq_platform.lake import hash_index
from dq_platform.lake.hash_index import HashIndex


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setattr(hash_index, "ENTRIES_IN_MEMORY", 500)
    return HashIndex(tmp_path / "index", tmp_path / "scratch", read_only=False)


def located(segments, hashes):
    return {
        (file, int(value))
        for segment in segments
        for group, found in hash_index.by_group(segment.find(np.unique(hashes)))
        for file in segment.groups[group]
        for value in found
    }


def test_it_names_exactly_the_files_with_a_hash_while_files_come_and_go(index):
    pick, table, reads = np.random.default_rng(1), {}, []
    universe = pick.integers(0, 2**48, 3000, dtype=np.uint64) << np.uint64(16)
    for number in range(80):
        table[f"file{number}"] = pick.choice(universe, pick.integers(0, 600))
        if number % 7 == 6:
            del table[pick.choice(sorted(table))]
        segments = index.covering(list(table), lambda file: reads.append(file) or table[file])
        wanted = pick.choice(universe, 50)
        assert located(segments, wanted) == {
            (f, int(v)) for f, held in table.items() for v in np.intersect1d(held, wanted)
        }
    assert len(reads) == len(set(reads)), "each file is read once"
    assert len(segments) < 10


@pytest.mark.parametrize("pattern", ["*.entries", "*.json"])
def test_a_damaged_segment_is_built_again(index, tmp_path, pattern):
    hashes = np.arange(1, 9, dtype=np.uint64) << np.uint64(16)
    index.covering(["a"], lambda _: hashes)
    for path in (tmp_path / "index").glob(pattern):
        path.write_bytes(path.read_bytes()[:9])
    assert len(located(index.covering(["a"], lambda _: hashes), hashes)) == 8
