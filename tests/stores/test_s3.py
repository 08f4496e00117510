"""What only an S3 store has: buckets, uploads in parts, versions, classes and encryption."""

import traceback

import pytest

from ebbtide.errors import DamageError, StoreError
from ebbtide.stores.s3 import PART_SIZE, S3Store
from tests.support.s3 import ACCESS_KEY, bucket_name, make_bucket, s3_client

KEY = "log/data/archive_period=2026-06-01/chunk"
STAGING = "log/staging/chunk"
on_ceph = pytest.mark.xdist_group("ceph")


@pytest.fixture(params=["moto", pytest.param("ceph", marks=on_ceph)])
def bucket(request):
    return request.getfixturevalue(f"{request.param}_bucket")


def behind(bucket):
    return s3_client(bucket["endpoint"]), bucket_name(bucket)


def test_a_missing_bucket_is_a_failure_not_damage_and_is_never_made(bucket):
    store = S3Store(**{**bucket, "url": "s3://absent/archive"})
    calls = (store.read, store.keys, store.touch, store.delete, lambda key: store.stage(key, b"rows", STAGING))
    for call in (lambda _: store.create(), *calls):
        with pytest.raises(StoreError, match="the bucket is not there"):
            call(KEY)


def test_stores_that_share_a_bucket_keep_apart(bucket):
    url = f"s3://{bucket_name(bucket)}"
    whole, one, other = (S3Store(**{**bucket, "url": url + prefix}) for prefix in ("", "/a/", "/ab"))
    one.touch("x")
    other.touch("y")
    assert (one.keys(""), other.keys(""), whole.keys("")) == (["x"], ["y"], ["a/x", "ab/y"])


def test_a_console_s_folder_markers_are_not_keys(bucket):
    client, name = behind(bucket)
    client.put_object(Bucket=name, Key="archive/log/data/")
    assert S3Store(**bucket).keys("log") == []


def test_delete_aborts_the_upload_of_a_killed_process_and_no_other(bucket):
    client, name = behind(bucket)
    for key in (f"archive/{KEY}", f"archive/{KEY}2"):
        upload = client.create_multipart_upload(Bucket=name, Key=key)["UploadId"]
        client.upload_part(Bucket=name, Key=key, UploadId=upload, PartNumber=1, Body=b"rows")
    S3Store(**bucket).delete(KEY)
    assert [upload["Key"] for upload in client.list_multipart_uploads(Bucket=name)["Uploads"]] == [f"archive/{KEY}2"]


@pytest.mark.parametrize("history", ["versioned", "hidden", "suspended", "older than versioning"])
def test_delete_destroys_every_version(bucket, history):
    client, name = behind(bucket)
    store = S3Store(**bucket)
    if history == "older than versioning":
        store.stage(KEY, b"rows", STAGING)
    client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    store.touch(f"{KEY}2")
    if history != "older than versioning":
        store.stage(KEY, b"rows", STAGING)
    if history == "hidden":
        client.delete_object(Bucket=name, Key=f"archive/{KEY}")
    if history == "suspended":
        client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Suspended"})
        client.put_object(Bucket=name, Key=f"archive/{KEY}", Body=b"copy")
    store.delete(KEY)
    left = client.list_object_versions(Bucket=name)
    assert [entry["Key"] for entry in left["Versions"] + left.get("DeleteMarkers", [])] == [f"archive/{KEY}2"]


@on_ceph
def test_a_locked_object_is_not_reported_as_deleted(ceph_endpoint, s3_environment):
    bucket = make_bucket(ceph_endpoint, ObjectLockEnabledForBucket=True)
    client, name = behind(bucket)
    rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
    client.put_object_lock_configuration(
        Bucket=name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    store = S3Store(**bucket)
    store.stage(KEY, b"rows", STAGING)
    with pytest.raises(StoreError, match="object lock"):
        store.delete(KEY)
    assert store.read(KEY) == b"rows"


@on_ceph
def test_wrong_credentials_are_an_error_that_does_not_show_them(ceph_bucket, monkeypatch):
    secret = "not-the-secret"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    store = S3Store(**ceph_bucket)
    for call in (store.read, store.keys, store.touch, store.delete):
        with pytest.raises(StoreError, match="credentials") as caught:
            call(KEY)
        shown = "".join(traceback.format_exception(caught.value))
        assert secret not in shown and ACCESS_KEY not in shown


def test_without_credentials_the_error_says_where_they_go(moto_bucket, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(StoreError, match="set AWS_ACCESS_KEY_ID"):
        S3Store(**moto_bucket).create()


def test_only_rows_go_to_the_storage_class(moto_bucket):
    client, name = behind(moto_bucket)
    store = S3Store(**moto_bucket, storage_class="STANDARD_IA")
    rows, others = ["log/children/item/a", "log/data/a"], ["_journal/1", "data/manifests/a", "log/index/data/a"]
    for key in rows + others:
        store.stage(key, b"rows", STAGING)
    listed = client.list_objects_v2(Bucket=name)["Contents"]
    assert [item["Key"] for item in listed if item["StorageClass"] != "STANDARD"] == [f"archive/{key}" for key in rows]


@pytest.mark.parametrize(("encryption", "kms_key"), [("AES256", None), ("aws:kms", "alias/archive")])
def test_every_kind_of_write_asks_for_encryption(moto_bucket, encryption, kms_key):
    client, name = behind(moto_bucket)
    store = S3Store(**moto_bucket, encryption=encryption, kms_key=kms_key)
    store.touch("empty")
    store.stage("small", b"rows", STAGING)
    store.stage("large", bytes(PART_SIZE + 1), STAGING)
    for key in ("empty", "small", "large"):
        head = client.head_object(Bucket=name, Key=f"archive/{key}")
        assert (head["ServerSideEncryption"], head.get("SSEKMSKeyId")) == (encryption, kms_key)


def test_an_object_in_a_cold_class_says_so_and_can_still_be_deleted(moto_bucket):
    client, name = behind(moto_bucket)
    client.put_object(Bucket=name, Key=f"archive/{KEY}", Body=b"rows", StorageClass="DEEP_ARCHIVE")
    store = S3Store(**moto_bucket)
    with pytest.raises(DamageError, match="cold storage class") as caught:
        store.read(KEY)
    assert caught.value.cause == "damaged"
    store.delete(KEY)
    assert store.keys("") == []
