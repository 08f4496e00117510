"""The local store's order of syncs, and what each fault leaves behind."""

import errno
import os
import shutil

import pytest

from ebbtide.errors import MissingObjectError, StoreError
from ebbtide.stores.local import LocalStore

KEY = "log/data/day/chunk"
STAGING = "log/staging/chunk"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
def store(root):
    store = LocalStore(root)
    store.create()
    return store


@pytest.fixture
def steps(root, monkeypatch):
    """Every rename, and the path of everything synced, relative to the root."""
    steps = []
    fsync, rename = os.fsync, os.rename

    def record_fsync(descriptor):
        paths = (*root.parents, root, *root.rglob("*"))
        synced = next(path for path in paths if os.path.samestat(path.stat(), os.fstat(descriptor)))
        steps.append(os.path.relpath(synced, root))
        fsync(descriptor)

    def record_rename(old, new):
        steps.append("rename")
        rename(old, new)

    monkeypatch.setattr(os, "fsync", record_fsync)
    monkeypatch.setattr(os, "rename", record_rename)
    return steps


def put(store, key=KEY):
    store.stage(key, b"rows", STAGING)
    store.commit(key, STAGING)


def fail(monkeypatch, call, error):
    def failing(*_):
        raise error if isinstance(error, BaseException) else OSError(error, os.strerror(error))

    monkeypatch.setattr(os, call, failing)


@pytest.mark.parametrize("left_by_a_killed_process", [False, True])
def test_the_file_and_each_folder_are_synced_before_the_rename(store, root, steps, left_by_a_killed_process):
    if left_by_a_killed_process:
        (root / "log/data/day").mkdir(parents=True)
        (root / "log/staging").mkdir()
    put(store)
    assert steps == [".", "log", STAGING, "log", "log/data", "rename", "log/data/day"]


def test_a_further_object_costs_two_syncs(store, steps):
    put(store)
    steps.clear()
    put(store, f"{KEY}2")
    assert steps == [STAGING, "rename", "log/data/day"]


def test_a_folder_that_touch_made_is_synced_when_an_object_needs_it(store, steps):
    store.touch("log/data/day/mark")
    assert steps == []
    put(store)
    assert "log/data" in steps


def test_a_folder_that_was_removed_is_made_and_synced_again(store, root, steps):
    put(store)
    shutil.rmtree(root / "log/data/day")
    steps.clear()
    put(store)
    assert steps == [STAGING, "log/data", "rename", "log/data/day"]


def test_a_folder_that_is_no_longer_remembered_is_synced_again(store, steps, monkeypatch):
    monkeypatch.setattr("ebbtide.stores.local._REMEMBERED_FOLDERS", 4)
    put(store)
    put(store, "log/data/next day/file")
    steps.clear()
    put(store, f"{KEY}2")
    assert {".", "log", "log/data"} <= set(steps[: steps.index("rename")])


def test_create_syncs_the_root_into_its_parent(root, steps):
    LocalStore(root).create()
    assert steps[0] == ".."


def test_a_delete_is_synced(store, steps):
    put(store)
    steps.clear()
    store.delete(KEY)
    assert steps == ["log/data/day"]


def test_a_staged_object_is_not_visible_under_its_key(store):
    store.stage(KEY, b"rows", STAGING)
    assert store.keys("") == [STAGING]


def test_staging_twice_under_one_name_keeps_the_first(store):
    store.stage(KEY, b"first", STAGING)
    with pytest.raises(StoreError, match="exists"):
        store.stage(KEY, b"second", STAGING)
    assert store.read(STAGING) == b"first"


def test_short_writes_and_reads_are_continued(store, monkeypatch):
    write, pread = os.write, os.pread
    monkeypatch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:3]))
    monkeypatch.setattr(os, "pread", lambda descriptor, size, offset: pread(descriptor, min(size, 2), offset))
    assert store.stage(KEY, b"0123456789", STAGING) == b"0123456789"


@pytest.mark.parametrize("stored", [b"rowz", b"ro", b"rows!"])
def test_stage_returns_what_the_disk_holds(store, monkeypatch, stored):
    write = os.write
    monkeypatch.setattr(os, "write", lambda descriptor, data: write(descriptor, stored) and len(data))
    assert store.stage(KEY, b"rows", STAGING) == stored


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="this system cannot drop a file from its cache")
def test_the_cache_is_dropped_before_reading_back(store, steps, monkeypatch):
    monkeypatch.setattr(os, "posix_fadvise", lambda *arguments: steps.append(arguments[-1]))
    monkeypatch.setattr(os, "pread", lambda *_: steps.append("read"))
    store.stage(KEY, b"rows", STAGING)
    assert steps[-3:] == [STAGING, os.POSIX_FADV_DONTNEED, "read"]


@pytest.mark.parametrize(
    ("call", "code", "advice"),
    [
        ("write", errno.ENOSPC, "free some space"),
        ("fsync", errno.EDQUOT, "raise the quota"),
        ("pread", errno.EIO, "check the disk"),
        ("open", errno.EACCES, "read and write permission"),
        ("open", errno.EROFS, "read-write"),
    ],
)
def test_a_failed_stage_says_what_to_do_and_leaves_nothing(store, monkeypatch, call, code, advice):
    put(store)
    with monkeypatch.context() as patch, pytest.raises(StoreError, match=advice):
        fail(patch, call, code)
        store.stage(f"{KEY}2", b"rows", STAGING)
    assert store.keys("") == [KEY]


def test_an_interrupted_stage_leaves_nothing(store, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail(patch, "write", KeyboardInterrupt())
        store.stage(KEY, b"rows", STAGING)
    assert store.keys("") == []


@pytest.mark.parametrize("call", ["rename", "fsync"])
def test_a_commit_that_is_not_durable_fails(store, monkeypatch, call):
    put(store)
    store.stage(f"{KEY}2", b"rows", STAGING)
    fail(monkeypatch, call, errno.EIO)
    with pytest.raises(StoreError, match="Cannot publish"):
        store.commit(f"{KEY}2", STAGING)


def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(store, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="permission"):
        fail(patch, "scandir", errno.EACCES)
        store.keys("log")


@pytest.mark.parametrize("key", [KEY, "top"])
def test_an_unmounted_volume_is_an_error_and_nothing_is_made(store, root, key):
    put(store)
    shutil.rmtree(root)
    for call in (lambda key: store.stage(key, b"rows", key), store.touch, store.delete):
        with pytest.raises(StoreError, match="mount its volume"):
            call(key)
    with pytest.raises(MissingObjectError, match="mount its volume"):
        store.read(key)
    assert not root.exists()


def test_others_have_no_access_whatever_the_umask(root):
    before = os.umask(0)
    try:
        store = LocalStore(root)
        store.create()
        put(store)
        store.touch("log/mark")
    finally:
        os.umask(before)
    assert [path for path in (root, *root.rglob("*")) if path.stat().st_mode & 0o027] == []


@pytest.mark.parametrize(("link", "target"), [("log/data/day", "."), (KEY, "chunk")])
def test_nothing_is_written_or_deleted_through_a_link(store, root, tmp_path, link, target):
    put(store)
    outside = (root / "log/data/day").rename(tmp_path / "outside")
    (root / link).parent.mkdir(exist_ok=True)
    (root / link).symlink_to(outside / target)
    for call in (store.delete, store.touch):
        with pytest.raises(StoreError, match="symbolic link"):
            call(KEY)
    for call in (lambda: store.stage("other", b"new", KEY), lambda: put(store)):
        with pytest.raises(StoreError):
            call()
    assert {path.name: path.read_bytes() for path in outside.iterdir()} == {"chunk": b"rows"}
    assert store.keys("log/data") == [KEY]


def test_the_root_itself_may_be_a_link(store, root, tmp_path):
    (tmp_path / "link").symlink_to(root)
    put(LocalStore(tmp_path / "link"))
    assert store.read(KEY) == b"rows"
