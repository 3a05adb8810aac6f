import json
import time
from dataclasses import replace

import pytest
from pydantic import ValidationError

from dq_platform.connectors.folders import deliveries_in, folder_to_list, named_folder
from dq_platform.lake import aws
from dq_platform.lake.delivery import is_clutter
from dq_platform.lake.listing import Entry, files_under
from dq_platform.lake.location import Location
from dq_platform.model.sources import FileSource

ROOT = Location("s3://b/in")
DEFAULT, FOLDER = FileSource(), FileSource(delivery="folder")
MANIFEST = FileSource(delivery="folder", ready_when="manifest*")


def listing(paths, start=0):
    return [Entry(start + at, ROOT / path, "", 1) for at, path in enumerate(paths.split())]


def is_data_in(root):
    return lambda file: not is_clutter(file.relative_to(root))


def grouped(entries, settings=DEFAULT, root=ROOT):
    return [
        (each.place.uri[len(root.uri) + 1 :], len(each.files), each.waits_for)
        for each in deliveries_in(root, entries, is_data_in(root), settings)
    ]


WRITING = "_temporary to go"
CASES = [
    ("r/part-1 r/part-0 r/_SUCCESS r/x.csv", DEFAULT, [("r", 3, None)]),
    ("part-1 part-0 _SUCCESS x.csv", DEFAULT, [("", 2, None), ("x.csv", 1, None)]),
    ("a=1/b=1/part-0 a=2/part-0 _SUCCESS", DEFAULT, [("", 2, None)]),
    ("a=2/part-0 a=2/_SUCCESS a=1/part-0 _SUCCESS", DEFAULT, [("a=2", 1, None), ("", 1, None)]),
    ("r/a=1/part-0 r/a=2/part-0 _SUCCESS", DEFAULT, [("r", 2, "_SUCCESS")]),
    ("r/part-0 r/_SUCCESS r/_temporary/0/part-1", DEFAULT, [("r", 1, WRITING)]),
    ("a=1/part-0 a=1/_SUCCESS _temporary_$folder$", DEFAULT, [("a=1", 1, WRITING)]),
    ("a=1/part-0 _SUCCESS a=2/_temporary/", DEFAULT, [("", 1, WRITING)]),
    ("r/part-0 r/_SUCCESS s/_temporary/ t/_SUCCESS", DEFAULT, [("r", 1, None)]),
    ("part-0 part-1 _temporary/", FileSource(delivery="file"), [("part-0", 1, None), ("part-1", 1, None)]),
    ("r/x/a r/b r/_SUCCESS s/c", FOLDER, [("r", 2, None), ("s", 1, "_SUCCESS")]),
    ("r/a r/1.done s/c", FileSource(delivery="folder", ready_when="*.done"), [("r", 1, None), ("s", 1, "*.done")]),
]


@pytest.mark.parametrize(("paths", "settings", "expected"), CASES, ids=[case[0] for case in CASES])
def test_a_listing_is_grouped_and_one_objects_folder_gives_the_same_answer(paths, settings, expected, monkeypatch):
    entries = listing(paths)
    monkeypatch.setattr(Location, "exists", lambda file: file in [entry.file for entry in entries])
    assert grouped(entries, settings) == expected
    for delivery in deliveries_in(ROOT, entries, is_data_in(ROOT), settings):
        for entry in (*delivery.files, *delivery.markers):
            folder = folder_to_list(ROOT, entry.file, settings)
            assert (folder is not None) == delivery.is_folder
            below = [each for each in entries if folder and each.file.uri.startswith(f"{folder}/")]
            assert not folder or delivery in deliveries_in(ROOT, below, is_data_in(ROOT), settings)


def test_the_folder_to_list_is_small_and_never_above_the_root():
    for path in ("r/a=1/part-0", "r/_SUCCESS", "r/_temporary/0/a=1/part-0", "r/_temporary_$folder$"):
        assert folder_to_list(ROOT, ROOT / path, DEFAULT) == ROOT / "r"
    assert folder_to_list(ROOT / "a=1", ROOT / "a=1/part-0", DEFAULT) == ROOT / "a=1"
    assert grouped(listing("part-0"), root=ROOT / "part-0") == [("", 1, None)]


def test_a_marker_that_came_first_needs_a_quiet_time():
    def is_finished(paths, age):
        (found,) = deliveries_in(ROOT, listing(paths, time.time() - age), is_data_in(ROOT), DEFAULT)
        return found.is_finished(30)

    assert is_finished("part-0 _SUCCESS", 2) and is_finished("_SUCCESS part-0", 60)
    assert not is_finished("_SUCCESS part-0", 2) and not is_finished("part-0", 60)
    tied = [replace(entry, modified=int(time.time())) for entry in listing("part-0 _SUCCESS")[:1]]
    tied.append(replace(tied[0], file=ROOT / "_SUCCESS"))
    assert not deliveries_in(ROOT, tied, is_data_in(ROOT), DEFAULT)[0].is_finished(30)


def test_an_empty_temporary_folder_counts_on_disk(tmp_path):
    root = Location(str(tmp_path))
    for name in ("part-0", "_SUCCESS"):
        (root / name).write(b"")
    (tmp_path / "_temporary").mkdir()
    assert grouped(files_under(root, None), root=root) == [("", 1, WRITING)]
    assert named_folder(root, files_under(root, None), is_data_in(root), DEFAULT).waits_for == WRITING
    (tmp_path / "_temporary").rmdir()
    assert deliveries_in(root, files_under(root, None), is_data_in(root), DEFAULT)[0].is_finished(0)


def test_an_empty_temporary_folder_counts_on_s3(bucket):
    s3 = aws.client("s3")
    for key in ("folders/", "folders/part-0", "folders/_SUCCESS", "folders/_temporary/"):
        bucket.put_object(Key=key, Body=b"")
    root = Location(f"s3://{bucket.name}/folders")
    assert grouped(files_under(root, lambda: s3), root=root) == [("", 1, WRITING)]


UNPARSED = "manifest to be whole: it cannot be read as a list of files"


@pytest.mark.parametrize(
    ("manifest", "files", "waits_for"),
    [
        ("a\r\n./x/b\r\n", 2, None),
        (["a"], 1, None),
        ({"files": [{"name": "a", "size": 3}, {"key": "out/r/x/b"}]}, 2, None),
        ({"entries": [{"url": "s3://b/r/x/b", "meta": {"content_length": 3}}]}, 1, None),
        ({"entries": [{"url": "s3://b/renamed/a"}, {"url": "s3://b/renamed/x/b"}]}, 2, None),
        ({"files": [{"path": "a", "size": 4}]}, 1, "a to have the 4 bytes that manifest lists"),
        (["a", "c", "../r/../d"], 1, "c, which manifest lists, and 1 more"),
        (["c"], 0, "c, which manifest lists"),
        *((broken, 0, UNPARSED) for broken in ("", '{"files": ["a"', {"rows": 1}, [1], "[" * 9999)),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_manifest_says_which_files_make_the_delivery(tmp_path, manifest, files, waits_for):
    root = Location(str(tmp_path))
    for name in ("a", "x/b", "unlisted"):
        (root / "r" / name).write(b"abc")
    (root / "r/manifest").write((manifest if isinstance(manifest, str) else json.dumps(manifest)).encode())
    assert grouped(files_under(root, None), MANIFEST, root) == [("r", files, waits_for)]
    named = named_folder(root / "r", files_under(root / "r", None), is_data_in(root), MANIFEST)
    assert (len(named.files), named.waits_for) == (3, waits_for)


def test_a_named_folder_needs_no_marker():
    for settings in (DEFAULT, MANIFEST, FileSource(delivery="file")):
        found = named_folder(ROOT, listing("x/b a .hidden"), is_data_in(ROOT), settings)
        assert [entry.file.name for entry in found.files] == ["a", "b"] and found.is_finished(30)


@pytest.mark.parametrize(
    "settings",
    [
        {"ready_when": "_SUCCESS"},
        {"type": "delta", "delivery": "file"},
        *({"delivery": "folder", "ready_when": wrong} for wrong in ("", "a/b", {}, {"marker": "a", "manifest": "b"})),
    ],
)
def test_settings_that_mean_nothing_are_refused(settings):
    with pytest.raises(ValidationError):
        FileSource.model_validate(settings)
