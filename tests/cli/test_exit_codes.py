import os
import subprocess

import pytest

from tests.support.project import make_log
from tests.support.servers import free_port

COMMANDS = [
    ("check",),
    ("plan",),
    ("approve", "--by", "me", "--reason", "test"),
    ("run",),
    ("run", "--dry-run"),
    ("status", "--chunks"),
    ("pause",),
    ("resume",),
    ("verify", "--source"),
    ("restore", "api_log"),
    ("reindex",),
    ("ledger", "rebuild"),
]


def assert_one_sentence(done, code, words):
    assert (done.code, done.json["exit_code"]) == (code, code), done
    assert words in done.err and done.err.count("\n") == 1 and "fault of its own" not in done.err, done


def test_every_command_gives_its_result_as_json_or_as_text(site):
    for command in COMMANDS:
        done = site.cli(*command, "--json")
        assert (done.code, done.json["exit_code"], done.err) == (0, 0, ""), command
        assert done.json["streams"]["api_log"]["problems"] == []
        if command == ("pause",):
            site.cli("resume")
        text = site.cli(*command)
        assert (text.code, text.err) == (0, "") and "api_log" in text.out, command
    assert site.db.count("api_log") == 5


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_an_unknown_stream_or_a_missing_policy_is_bad_usage(site, command):
    named = ("restore", "api_lgo") if command[0] == "restore" else (*command, "api_lgo")
    assert_one_sentence(site.cli(*named, "--json"), 2, "the nearest is 'api_log'")
    site.policy.unlink()
    assert_one_sentence(done := site.cli(*command, "--json"), 2, "ebbtide.yaml")
    assert done.json["error"]["cause"] == "policy"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("run", "--before", "2020-02-30"), "YYYY-MM-DD"),
        (("restore", "api_log", "--from", "yesterday"), "YYYY-MM-DD"),
        (("plan", "--before", "0001-01-01"), "year 1000"),
        (("run", "--max-time", "10"), "has no unit"),
        (("run", "--max-time", "5m"), "5min"),
        (("run", "--dry-run", "--max-time", "soon"), "not a duration"),
        (("run", "--force"), "ebbtide run --help"),
        (("approve",), "--by"),
        (("pause", "--reason", "two\nlines"), "one line"),
        (("purge",), "No such command"),
    ],
)
def test_a_bad_argument_changes_nothing(site, arguments, words):
    assert_one_sentence(site.cli(*arguments, "--json"), 2, words)
    assert site.db.count("api_log") == 65


@pytest.mark.parametrize("day", ["1000-01-01", "9999-12-31"])
def test_the_ends_of_the_calendar_are_dates_like_any_other(site, day):
    for command in (("plan", "--before"), ("run", "--before"), ("restore", "api_log", "--to")):
        assert site.cli(*command, day).code == 0, command
    assert site.db.count("api_log") == (65 if day < "2020" else 5)


def test_an_unapproved_rule_is_incomplete_and_a_damaged_archive_is_damage(site):
    assert site.cli("run").code == 0
    site.write({"api_log": {"hot": "7d"}})
    assert_one_sentence(site.cli("run", "--json"), 3, "ebbtide approve api_log")
    site.data_files("api_log")[0].unlink()
    done = site.cli("verify", "--json")
    assert (done.code, done.json["exit_code"]) == (5, 5)


@pytest.mark.parametrize("dialect", ["postgresql", "mysql"])
def test_an_unreachable_server_fails_without_showing_its_password(site, dialect):
    site.write({"other": {}}, source={"url": f"{dialect}://me:hunter2@127.0.0.1:{free_port()}/app"})
    shown = site.approve().out
    for command in ("check", "plan", "run", "status"):
        assert_one_sentence(done := site.cli(command, "--json"), 1, "check the server")
        shown += done.out
    files = [path for folder in (site.store, site.state_dir) for path in folder.rglob("*") if path.is_file()]
    assert "hunter2" not in shown and not any(b"hunter2" in path.read_bytes() for path in files)


@pytest.mark.parametrize("obstacle", ["runs", "retention.log", "."])
def test_an_unusable_state_folder_stops_the_run_before_it_deletes(site, obstacle):
    if obstacle == ".":
        site.write({"api_log": {}}, state_dir="app.db/state")
    elif obstacle == "runs":
        (site.state_dir / obstacle).touch()
    else:
        (site.state_dir / obstacle).mkdir()
    assert_one_sentence(site.cli("run", "--json"), 1, "`state_dir`")
    assert site.db.count("api_log") == 65


def test_a_closed_pipe_neither_stops_the_run_nor_hides_its_exit_code(site):
    make_log(site.db, 5, 1, "unapproved")
    site.write({"api_log": {}, "unapproved": {}})
    reader, writer = os.pipe()
    os.close(reader)
    process = site.spawn("run", stdout=writer)
    os.close(writer)
    complaints = process.communicate()[1]
    assert process.returncode == 3 and site.db.count("api_log") == 5
    assert complaints.startswith("unapproved: ") and complaints.count("\n") == 1


def test_a_result_that_cannot_be_written_is_a_failure(site):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(site.command("status", "--offline"), stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "No space left" in done.stderr and done.stderr.count("\n") == 1
