"""Damage is an error that names the chunk, or a stated gap; never a shorter or a wrong answer."""

import hashlib
import shutil
from datetime import date

import pytest

from ebbtide import DamageError, Ebbtide
from ebbtide.stores.s3 import S3Store
from tests.query.helpers import TOTALS, archived_log, ask, flip, run, totals, tuples
from tests.support import s3
from tests.support.databases import only
from tests.support.project import make_log

pytestmark = only("sqlite")

HARM = {
    "missing file": lambda project: project.data_files("api_log")[1].unlink(),
    "changed byte": lambda project: flip(project.data_files("api_log")[1], 40),
    "short file": lambda project: project.data_files("api_log")[1].write_bytes(b"PAR1"),
    "missing manifest": lambda project: project.manifests("api_log")[1].unlink(),
    "changed manifest": lambda project: flip(project.manifests("api_log")[1], 300),
}


@pytest.mark.parametrize("harm", HARM)
def test_damage_names_the_chunk_and_a_partial_answer_names_the_gap(project, harm):
    archived_log(project)
    HARM[harm](project)
    for command in (("query", TOTALS), ("get", "api_log", "id=15")):
        result = project.cli(*command)
        assert (result.code, result.out) == (5, "")
        assert "20200102-0001" in result.err
    partial = project.cli("query", "SELECT count(*) AS n FROM api_log", "--allow-partial", "--json")
    assert (partial.code, partial.json["rows"]) == (3, [{"n": 35}])
    assert [gap["period"] for gap in partial.json["streams"]["api_log"]["absent"]] == ["2020-01-02"]
    assert "2020-01-02" in partial.err
    assert ask(project, "SELECT count(*) FROM api_log WHERE created_at >= '2020-01-03'") == [(25,)]


def test_damage_after_a_file_was_found_whole_is_noticed(project):
    archived_log(project)
    library = Ebbtide(project.policy)
    assert tuples(library.query(TOTALS)) == totals(45)
    flip(project.data_files("api_log")[0], 40)
    with pytest.raises(DamageError, match="20200101-0001"):
        library.query(TOTALS)


@pytest.mark.parametrize("ledger", ["kept", "lost"])
def test_a_store_that_is_not_mounted_is_damage(project, ledger):
    archived_log(project)
    shutil.rmtree(project.store)
    if ledger == "lost":
        shutil.rmtree(project.state_dir)
    assert project.cli("query", TOTALS).code == 5
    assert ask(project, "SELECT count(*) FROM api_log", tier="hot") == [(5,)]
    answer = Ebbtide(project.policy).query("FROM api_log", allow_partial=True)
    assert (answer.row_count, answer.exit_code) == (5, 3)
    assert len(answer.streams["api_log"].absent) == (4 if ledger == "kept" else 1)


def test_the_cold_tier_needs_no_source(project):
    archived_log(project)
    project.write({"api_log": {}}, source={"url": "sqlite:///gone.db"})
    assert ask(project, TOTALS, tier="cold") == totals(40)


def test_a_bad_index_hides_no_row_and_can_be_rebuilt(project):
    archived_log(project)
    indexes = sorted((project.store / "api_log" / "index").rglob("*.idx"))
    originals = [file.read_bytes() for file in indexes]
    indexes[0].unlink()
    flip(indexes[1], -3)
    indexes[2].write_bytes(originals[3])

    def found():
        answers = [Ebbtide(project.policy).get("api_log", {"body": f"request {n}"}) for n in (1, 11, 22)]
        assert [answer.table()["id"].to_pylist() for answer in answers] == [[1], [11], [22]]
        return {answer.streams["api_log"].chunks_read for answer in answers}

    assert found() == {3}
    assert project.cli("reindex", "--json").json["streams"]["api_log"]["written"] == 3
    assert ([file.read_bytes() for file in indexes], found()) == (originals, {1})
    project.write({"api_log": {"lookup": ["body", "status"]}})
    assert Ebbtide(project.policy).get("api_log", {"status": "failed"}).row_count == 9
    assert project.cli("reindex", "--json").json["streams"]["api_log"]["written"] == 4
    assert Ebbtide(project.policy).get("api_log", {"status": "other"}).streams["api_log"].chunks_read == 0


def test_an_index_goes_with_its_revision(project):
    archived_log(project, top={"purge": False})
    project.db.execute("UPDATE api_log SET body = 'changed' WHERE id = 1")
    project.write({"api_log": {"lookup": ["body"]}})
    run(project)
    indexes = sorted((project.store / "api_log" / "index").rglob("*.idx"))
    assert [file.stem for file in indexes] == [file.stem for file in project.manifests("api_log")]
    assert ask(project, "SELECT id FROM api_log WHERE body = 'changed'") == [(1,)]


def test_an_answer_tells_the_shared_boundary_and_how_far_back_it_reaches(project):
    make_log(project.db, 40, 4)
    make_log(project.db, 40, 4, table="job")
    project.write({"api_log": {"since": date(2019, 5, 1)}, "job": {"since": date(2019, 8, 1)}})
    run(project, "--before", "2020-01-02")
    run(project, "job", "--before", "2020-01-04")
    answer = Ebbtide(project.policy).query("SELECT count(*) FROM api_log JOIN job USING (id)")
    assert (tuples(answer), answer.archived_before, answer.since) == ([(40,)], date(2020, 1, 2), date(2019, 8, 1))
    assert answer.streams["job"].archived_before == date(2020, 1, 4)


def test_on_s3_only_the_needed_ranges_are_fetched_and_they_are_checked(project, moto_bucket, monkeypatch):
    project.db.execute("CREATE TABLE api_log (id INTEGER PRIMARY KEY, created_at TEXT, n INT, body TEXT)")
    bodies = [hashlib.sha256(b"%d" % n).hexdigest() for n in range(70_000)]
    project.db.insert("api_log", [(n, "2020-01-01", n % 3, body) for n, body in enumerate(bodies)])
    project.write({"api_log": {"lookup": ["body"]}}, store=moto_bucket)
    run(project)
    client, bucket = s3.s3_client(moto_bucket["endpoint"]), s3.bucket_name(moto_bucket)
    (stored,) = (item for item in client.list_objects_v2(Bucket=bucket)["Contents"] if "/data/" in item["Key"])
    get, fetched = S3Store._get, []

    def counting(store, key, **options):
        answer = get(store, key, **options)
        fetched.append(len(answer[0]) * ("/data/" in key))
        return answer

    monkeypatch.setattr(S3Store, "_get", counting)
    library = Ebbtide(project.policy)
    assert tuples(library.query("SELECT sum(n) FROM api_log")) == [(69_999,)]
    assert 0 < sum(fetched) < stored["Size"] / 10
    fetched.clear()
    assert tuples(library.query("SELECT body FROM api_log WHERE id = 69000")) == [(bodies[69_000],)]
    assert sum(fetched) < stored["Size"] / 4
    assert library.get("api_log", {"body": bodies[40_000]}).table()["id"].to_pylist() == [40_000]

    place = {"Bucket": bucket, "Key": stored["Key"]}
    data = bytearray(client.get_object(**place)["Body"].read())
    data[len(data) // 4] ^= 1
    client.put_object(**place, Body=bytes(data))
    with pytest.raises(DamageError, match=r"20200101-0001.*checksums"):
        library.query("SELECT max(body) FROM api_log")
    client.put_object(**place, Body=bytes(data), StorageClass="GLACIER")
    with pytest.raises(DamageError, match=r"20200101-0001.*cold storage class"):
        library.query("SELECT count(*) FROM api_log")
