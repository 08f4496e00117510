import pytest

from tests.expiry.scenes import expire, hold, purged, release
from tests.faults.scenes import LOG
from tests.forms.scenes import report
from tests.holds.scenes import trail
from tests.support.databases import only
from tests.support.s3 import bucket_name, make_bucket, s3_client

pytestmark = only("sqlite")


@pytest.fixture(params=["moto", pytest.param("ceph", marks=pytest.mark.xdist_group("ceph"))])
def bucket(request, s3_environment, project):
    """Versioned, as every bucket with object lock is."""
    settings = make_bucket(request.getfixturevalue(f"{request.param}_endpoint"), ObjectLockEnabledForBucket=True)
    purged(project, top={"store": settings})
    return s3_client(settings["endpoint"]), bucket_name(settings)


def versions(bucket, folder: str = "") -> list[dict]:
    client, name = bucket
    listed = client.list_object_versions(Bucket=name, Prefix=f"archive/{LOG}/{folder}")
    return listed.get("Versions", []) + listed.get("DeleteMarkers", [])


def test_every_version_goes_and_a_locked_one_is_reported_until_it_can(project, bucket):
    (client, name), first = bucket, versions(bucket, "data")[0]
    place = {"Bucket": name, "Key": first["Key"]}
    client.put_object(**place, Body=client.get_object(**place)["Body"].read())
    client.put_object_legal_hold(**place, VersionId=first["VersionId"], LegalHold={"Status": "ON"})
    for command in (("run",), ("expire", "--execute")):
        (problem,) = report(project, *command, code=1)["problems"]
        assert "20200101-0001 has expired but is not destroyed" in problem["message"]
        assert "object lock" in problem["message"] and len(versions(bucket, "data")) == 3
    client.put_object_legal_hold(**place, VersionId=first["VersionId"], LegalHold={"Status": "OFF"})
    assert (expire(project)["rows"], versions(bucket)) == (6, [])


def test_held_rows_outlive_their_chunks_versions_and_the_trail_shows_a_cut(project, bucket):
    hold(project, "--match", "id=2")
    assert (expire(project)["rows"], report(project, "verify")["rows"]) == (5, 1)
    assert [".r2." in version["Key"] for version in versions(bucket, "data")] == [True]
    release(project)
    assert (expire(project)["rows"], versions(bucket)) == (1, [])
    assert {"hold", "hold_release", "expiry"} <= {entry["kind"] for entry in trail(project)}
    assert project.cli("audit", "verify").code == 0
    client, name = bucket
    last = client.list_objects_v2(Bucket=name, Prefix="archive/_journal/entries/")["Contents"][-1]
    client.delete_object(Bucket=name, Key=last["Key"])
    assert project.cli("audit", "verify").code == 5
