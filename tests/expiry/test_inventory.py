import gzip
import hashlib
import io
import json
import os
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ebbtide import Ebbtide
from ebbtide.cli import main
from tests.expiry.scenes import purged
from tests.faults.scenes import LOG, stored
from tests.support.databases import only

CSV, LINES = b'id;note\r\n1;"two\nlines"\r\n2;"secret"\r\n', b'{"id": 1}\n\n{"note": "secret"}\n'
DUMP = b"--\n-- PostgreSQL database dump\n--\nSELECT 'secret';\n-- PostgreSQL database dump complete\n"


def parquet() -> bytes:
    pq.write_table(pa.table({"id": range(5)}), buffer := io.BytesIO())
    return buffer.getvalue()


def zipped() -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("../rows.csv", CSV)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "kind", "rows"),
    [
        ("a.parquet", parquet(), "parquet", 5),
        ("a.CSV", CSV, "csv", 3),
        ("a.csv.gz", gzip.compress(CSV), "csv+gzip", 3),
        ("a.ndjson", LINES, "jsonl", 2),
        ("a.jsonl.zst", pa.compress(LINES, "zstd", asbytes=True), "jsonl+zstd", 2),
        ("nameless", gzip.compress(b"text"), "gzip", None),
        ("backup", DUMP, "sql", None),
        ("a.sql", b"INSERT INTO t VALUES ('secret');\n", "sql", None),
        ("a.zip", zipped(), "zip", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_reads_when_whole_and_not_when_cut_off(tmp_path, name, data, kind, rows):
    (path := tmp_path / name).write_bytes(data)
    (item,) = Ebbtide.inventory(tmp_path)
    assert (item.kind, item.readable, item.rows, item.bytes) == (kind, True, rows, len(data))
    assert item.sha256 == hashlib.sha256(data).hexdigest()
    path.write_bytes(data[:-4])
    (item,) = found = Ebbtide.inventory(tmp_path)
    assert (item.readable, found.exit_code) == (False, 5) and "secret" not in item.fault


def test_links_fifos_and_odd_names_are_listed_and_not_opened(tmp_path, capsys):
    os.mkfifo(tmp_path / "pipe.csv")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / os.fsdecode(b"\xff\n\x1b-2019-03-04")).write_text("x")
    assert main(["inventory", str(tmp_path), "--json"]) == 0
    items = json.loads(capsys.readouterr().out)["items"]
    assert [(item["kind"], item["readable"]) for item in items] == [
        ("symlink", None),
        ("fifo", None),
        ("unknown", None),
    ]
    assert (items[2]["path"], items[2]["day"]) == ("\\xff\n\x1b-2019-03-04", "2019-03-04")
    assert main(["inventory", str(tmp_path)]) == 0
    assert "\x1b" not in (out := capsys.readouterr().out) and len(out.splitlines()) == 5
    assert main(["inventory", str(tmp_path / "pipe.csv")]) == 2


def test_an_endless_line_is_not_taken_into_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("ebbtide.inventory.reading.LONGEST_LINE", 100)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b"1" * 1000))
    (item,) = Ebbtide.inventory(tmp_path)
    assert item.readable is None and "line" in item.fault


@only("sqlite")
def test_a_store_is_checked_against_its_own_manifests(project):
    purged(project)
    before, items = stored(project), list(Ebbtide.inventory(project.store))
    assert len(items) == len(before) and all(item.readable for item in items) and stored(project) == before
    first, second = project.data_files(LOG)
    first.write_bytes(second.read_bytes())
    second.unlink()
    assert [item.kind for item in Ebbtide.inventory(project.store) if not item.readable] == [
        "parquet",
        "ebbtide-manifest",
    ]
