"""The contract in `stores/base.py`, for every kind of store."""

import array
import io
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ebbtide.errors import DamageError, MissingObjectError, StoreError
from ebbtide.stores.local import LocalStore
from ebbtide.stores.s3 import PART_SIZE, S3Store

KEY = "log/data/archive_period=2026-06-01/c1.r1.abc.parquet"
STAGING = "log/staging/c1.r1.abc.parquet"


@pytest.fixture(params=["local", "moto", pytest.param("ceph", marks=pytest.mark.xdist_group("ceph"))])
def store(request, tmp_path):
    if request.param == "local":
        store = LocalStore(tmp_path / "archive")
    else:
        store = S3Store(**request.getfixturevalue(f"{request.param}_bucket"))
    store.create()
    return store


def put(store, key, data=b"rows", staging=STAGING):
    store.stage(key, data, staging)
    store.commit(key, staging)


@pytest.mark.parametrize("size", [0, 1, 70_000, PART_SIZE + 1])
def test_an_object_reads_back_exactly(store, size):
    data = random.Random(size).randbytes(size)
    assert store.stage(KEY, data, STAGING) == data
    store.commit(KEY, STAGING)
    assert store.read(KEY) == data
    assert store.keys("log") == [KEY]


@pytest.mark.parametrize("view", [memoryview(b"..rows..")[2:6], memoryview(array.array("q", [1, -2]))])
def test_a_memoryview_is_stored_as_its_bytes(store, view):
    assert store.stage(KEY, view, STAGING) == view.tobytes()


def test_creating_again_keeps_what_is_there(store):
    put(store, KEY)
    store.create()
    assert store.read(KEY) == b"rows"


def test_an_object_is_never_replaced(store):
    put(store, KEY, b"first")
    with pytest.raises(StoreError, match="already exists"):
        put(store, KEY, b"second")
    store.touch(KEY)
    assert store.read(KEY) == b"first"


def test_touch_makes_an_empty_object_and_can_be_repeated(store):
    store.touch(KEY)
    store.touch(KEY)
    assert store.read(KEY) == b""


@pytest.mark.parametrize("key", ["other/key", "log/data", f"{KEY}/below"])
def test_reading_what_is_no_object_is_missing(store, key):
    put(store, KEY)
    with pytest.raises(MissingObjectError, match=key):
        store.read(key)


def test_an_opened_object_seeks_and_fetches_only_what_is_read(store):
    data, ranges = random.Random(1).randbytes(1000), []
    put(store, KEY, data)
    if isinstance(store, S3Store):
        store._client.meta.events.register(
            "before-send.s3", lambda request, **_: ranges.append(request.headers["Range"])
        )
    with store.open(KEY, 1000) as file:
        assert (file.seek(-8, io.SEEK_END), file.read(100), file.read(1), file.tell()) == (992, data[-8:], b"", 1000)
        assert (file.seek(10), file.read(5), file.read(0)) == (10, data[10:15], b"")
        buffer = bytearray(3)
        assert (file.seek(5, io.SEEK_CUR), file.readinto(buffer), buffer) == (20, 3, data[20:23])
        assert file.read() == data[23:]
    if isinstance(store, S3Store):
        assert ranges == [b"bytes=992-999", b"bytes=10-14", b"bytes=20-22", b"bytes=23-999"]
        assert store.local_path(KEY) is None
    else:
        assert Path(store.local_path(KEY)).read_bytes() == data


@pytest.mark.parametrize(("key", "size"), [(KEY, 3), (KEY, 5), (KEY, 500), ("other/key", 4)])
def test_opening_a_missing_object_or_one_of_another_size_is_damage(store, key, size):
    put(store, KEY)
    with (
        pytest.raises(DamageError, match="does not have" if key == KEY else "is missing"),
        store.open(key, size) as file,
    ):
        file.seek(-2, io.SEEK_END)
        file.read()


def test_keys_are_sorted_at_any_depth_and_leave_out_similar_folders(store):
    inside = ["log/a-b", "log/a.b", "log/a/b/c", "log/a0", "log/b"]
    for key in ["log2/a", "logbook", *reversed(inside)]:
        store.touch(key)
    assert store.keys("log") == store.keys("log/") == inside
    assert store.keys("") == [*inside, "log2/a", "logbook"]
    assert store.keys("absent") == store.keys("logbook") == []


def test_keys_go_on_past_one_page(store):
    keys = [f"log/data/archive_period=2026-06-01/a+b {number:04}" for number in range(25)]
    if isinstance(store, S3Store):
        listing = "before-parameter-build.s3.ListObjectsV2"
        store._client.meta.events.register(listing, lambda params, **_: params.update(MaxKeys=10))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store.touch, keys))
    assert store.keys("log") == keys


@pytest.mark.parametrize("name", ["订单", "a b+c", "100%25", "a&b=c?d#e", "..hidden"])
def test_unusual_names_survive(store, name):
    key = f"{name}/data/{name}"
    put(store, key)
    assert store.keys(name) == [key]
    assert store.read(key) == b"rows"
    store.delete(key)
    assert store.keys("") == []


def test_delete_removes_only_its_object_and_can_be_repeated(store):
    put(store, KEY)
    put(store, f"{KEY}.more")
    for key in (KEY, KEY, "never/there"):
        store.delete(key)
    assert store.keys("") == [f"{KEY}.more"]


def test_deleting_both_names_clears_an_uncommitted_object(store):
    store.stage(KEY, b"rows", STAGING)
    store.delete(STAGING)
    store.delete(KEY)
    assert store.keys("") == []


@pytest.mark.parametrize("key", ["/absolute", "../up", "a/../../up", "a/./b", "a//b", "a/..", "a\0b", "/", "a/", ""])
def test_a_key_that_could_leave_the_store_is_damage(store, key):
    calls = [
        lambda: store.stage(key, b"rows", STAGING),
        lambda: store.stage(KEY, b"rows", key),
        lambda: store.commit(key, STAGING),
        lambda: store.commit(KEY, key),
        lambda: store.touch(key),
        lambda: store.read(key),
        lambda: store.open(key, 4),
        lambda: store.delete(key),
    ]
    if key not in ("a/", ""):
        calls.append(lambda: store.keys(key))
    for call in calls:
        with pytest.raises(DamageError, match="not a path inside the store"):
            call()
    assert store.keys("") == []


def test_threads_share_a_store(store):
    objects = {f"log/data/{number % 3}/{number}": str(number).encode() for number in range(24)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: put(store, key, objects[key], f"log/staging/{int(objects[key])}"), objects))
    assert {key: store.read(key) for key in store.keys("")} == objects
