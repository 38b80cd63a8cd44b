import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.store.objects import StoreUnavailableError, open_objects
from tests.processes import free_port


def test_objects_are_written_listed_read_and_deleted(where):
    objects = open_objects(where)
    assert (objects.names("things"), objects.get("things/a")) == ([], None)
    assert objects.create("things/b", b"second") and objects.create("things/a", b"first")
    objects.replace("things-apart/c", b"old")
    objects.replace("things-apart/c", b"")
    assert objects.names("things") == ["a", "b"]
    keys = ["things/a", "things/b", "things/none", "things-apart/c"]
    assert objects.get_all(keys) == objects.get_all(keys, 99) == [b"first", b"second", None, b""]
    assert objects.get("things/b", 3) == b"sec"
    objects.delete(["things/a", "things/none"])
    assert objects.names("things") == ["b"]


def test_of_rivals_for_one_key_exactly_one_wins(where):
    rivals = [open_objects(where) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        for key in ("versions/1", "versions/2"):
            won = list(pool.map(lambda n, key=key: rivals[n].create(key, b"%d" % n), range(3)))
            assert won.count(True) == 1
            assert rivals[0].get(key) == b"%d" % won.index(True)


def test_a_file_is_on_disk_before_it_gets_its_name_and_so_is_the_name(tmp_path, monkeypatch):
    objects, path, steps = open_objects(tmp_path), tmp_path / "versions" / "2", []
    objects.create("versions/1", b"")
    monkeypatch.setattr(os, "fsync", lambda file: steps.append((os.fstat(file), path.exists())))
    objects.create("versions/2", b"model")
    (file, was_named), (folder, is_named) = steps
    assert (file.st_ino, file.st_size, was_named) == (path.stat().st_ino, 5, False)
    assert (folder.st_ino, is_named) == (path.parent.stat().st_ino, True)


def test_drafts_of_killed_writers_are_cleared_away_once_old(tmp_path):
    (tmp_path / "drafts").mkdir()
    for draft in ("old", "new"):
        (tmp_path / "drafts" / draft).touch()
    os.utime(tmp_path / "drafts" / "old", (0, 0))
    open_objects(tmp_path).create("versions/1", b"")
    assert [path.name for path in (tmp_path / "drafts").iterdir()] == ["new"]


def test_a_file_in_place_of_the_folder_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreUnavailableError, match=r"cannot be used \(Not a directory\)"):
        open_objects(tmp_path / "file").create("versions/1", b"")


@pytest.mark.parametrize("url", ["ftp://host/x", "s3://me:hunter2@bucket", "s3://b/x?key=hunter2"])
def test_a_url_that_is_no_bucket_is_refused_without_being_echoed(url):
    with pytest.raises(StreamLinregError, match="--store must be a folder") as refusal:
        open_objects(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "HTTP 403"),
        ("AWS_ENDPOINT", "http://127.0.0.1:{port}", "Connection refused"),
        ("AWS_ALLOW_HTTP", "false", "AWS_ALLOW_HTTP=true"),
    ],
)
def test_a_bucket_out_of_reach_gives_one_line(bucket_url, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value.format(port=free_port()))
    with pytest.raises(StoreUnavailableError, match=cause) as refusal:
        open_objects(bucket_url).names("versions")
    assert "\n" not in str(refusal.value) and "hunter2" not in str(refusal.value)
