"""The text forms are read without Ebbtide, in the ways that docs/forms.md gives."""

import csv
import gzip
import json
import shutil
import subprocess
from decimal import Decimal

import duckdb
import pytest

from tests.forms.samples import EVERYDAY, KINDS, every_kind, rows_of


def file_of(keeper, part, rows) -> str:
    return keeper.store.local_path(keeper.keep(part, rows).key)


def everyday(keeper) -> str:
    return file_of(keeper, *rows_of(EVERYDAY, {"at": [None, None, "infinity"]}))


def hardest(keeper) -> str:
    return file_of(keeper, *every_kind({kind: hard for kind, (hard, _) in KINDS.items()}, KINDS["string"][0]))


@pytest.mark.parametrize("keeper", ["jsonl"], indirect=True)
def test_json_lines_look_as_documented(keeper):
    with gzip.open(everyday(keeper), "rt", encoding="utf-8") as file:
        assert file.read().splitlines() == [
            '{"id":1,"at":"2020-01-02T03:04:05.000006Z","day":"2020-01-02","hour":"03:04:05.000006","paid":true,'
            r'"amount":"12.30","ratio":2.0,"note":"say \"hi\",\r\n\\ 🌊","raw":"00ff"}',
            '{"id":9223372036854775807,"at":"1999-12-31T00:00:00.000000Z","day":"1999-12-31","hour":"00:00:00.000000",'
            '"paid":false,"amount":"-0.01","ratio":null,"note":"","raw":"","_ebbtide_float.ratio":"Infinity"}',
            '{"id":null,"at":null,"day":null,"hour":null,"paid":null,"amount":null,"ratio":null,"note":null,'
            '"raw":null,"_ebbtide_exact.at":"infinity"}',
        ]


@pytest.mark.parametrize("keeper", ["csv"], indirect=True)
def test_csv_looks_as_documented(keeper):
    with gzip.open(everyday(keeper), "rt", encoding="utf-8", newline="") as file:
        assert file.read() == (
            '"id","at","day","hour","paid","amount","ratio","note","raw","_ebbtide_exact.at"\n'
            '1,2020-01-02T03:04:05.000006Z,2020-01-02,03:04:05.000006,true,12.30,2.0,"say ""hi"",\r\n\\ 🌊","00ff",\n'
            '9223372036854775807,1999-12-31T00:00:00.000000Z,1999-12-31,00:00:00.000000,false,-0.01,Infinity,"","",\n'
            ',,,,,,,,,"infinity"\n'
        )


@pytest.mark.parametrize("keeper", ["jsonl"], indirect=True)
def test_the_hardest_values_are_strict_json(keeper):
    with gzip.open(hardest(keeper)) as file:
        rows = [json.loads(line, parse_constant=pytest.fail) for line in file]
    assert [row["string"] for row in rows] == KINDS["string"][0]
    assert (rows[1]["uint64"], repr(rows[4]["float64"])) == (2**64 - 1, "-0.0")


@pytest.mark.parametrize("keeper", ["csv"], indirect=True)
def test_python_reads_the_hardest_csv(keeper):
    with gzip.open(hardest(keeper), "rt", encoding="utf-8", newline="") as file:
        assert [row["string"] for row in csv.DictReader(file)] == KINDS["string"][0]


@pytest.mark.parametrize("keeper", ["jsonl"], indirect=True)
def test_jq_reads_the_hardest_values(keeper):
    if not shutil.which("jq"):
        pytest.skip("jq is not installed: apt-get install jq")
    with gzip.open(hardest(keeper)) as file:
        printed = subprocess.run(["jq", "-s", "map(.string)"], input=file.read(), capture_output=True, check=True)
    assert json.loads(printed.stdout) == KINDS["string"][0]


@pytest.mark.parametrize(
    ("keeper", "reader"),
    [("jsonl", "read_json(?)"), ("csv", "read_csv(?, allow_quoted_nulls = false, types = {raw: 'VARCHAR'})")],
    indirect=["keeper"],
)
def test_duckdb_reads_it(keeper, reader):
    columns = 'id, epoch_us("at"::TIMESTAMPTZ), paid, amount::DECIMAL(10, 2), note, unhex(raw), "_ebbtide_exact.at"'
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:
        duck.execute("SET TimeZone = 'UTC'")
        rows = duck.execute(f"SELECT {columns}::VARCHAR, typeof(ratio) FROM {reader}", [everyday(keeper)]).fetchall()
    assert rows == [
        (1, 1577934245000006, True, Decimal("12.30"), EVERYDAY["note"][1][0], b"\x00\xff", None, "DOUBLE"),
        (2**63 - 1, 946598400000000, False, Decimal("-0.01"), "", b"", None, "DOUBLE"),
        (None, None, None, None, None, None, "infinity", "DOUBLE"),
    ]
