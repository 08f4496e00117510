import json

import pytest

from ebbtide.errors import PolicyError


def test_a_group_selects_its_members_in_its_own_order(load):
    policy = load("a:\nb:\nc:", top="groups: {both: [c, a]}")
    assert [stream.name for stream in policy.select([])] == ["a", "b", "c"]
    assert [stream.name for stream in policy.select(["both", "a"])] == ["c", "a"]
    assert (policy.group_of("a"), policy.group_of("b")) == ("both", None)
    with pytest.raises(PolicyError, match="nearest is 'both'"):
        policy.select(["bth"])


def test_protection_ignores_case_and_sees_through_schemas(load):
    policy = load(source="protected: ['invoice*', 'billing.*', public.users, 'p*']")
    assert all(policy.is_protected("app", table) for table in ["INVOICES", "eu.invoice", "billing.x", "users"])
    assert not any(policy.is_protected("app", table) for table in ["logs", "public.logs", "eu.users"])


@pytest.mark.parametrize("streams", ["a: {table: ledger}", "a: {children: {ledger: {join: {x: id}}}}"])
def test_a_protected_table_is_neither_stream_nor_child(refusal, streams):
    assert "'ledger' is protected" in refusal(streams, source="protected: [ledger]")


@pytest.fixture
def rule(load):
    def rule(stream="", url="postgresql://me:pw@db/app", store="url: 's3://b'", **settings):
        policy = load(f"logs: {{{stream}}}\nother:", url=url, store=store, **settings)
        return json.dumps(policy.rule(policy.streams["logs"]))

    return rule


def test_the_rule_keeps_its_form_so_that_approvals_outlive_upgrades(rule):
    assert json.loads(rule()) == {
        "source": "postgresql://db:5432/app",
        "store": "s3://b",
        "table": "logs",
        "time": {"column": "at"},
        "timezone": "UTC",
        "period": "day",
        "hot": "30d",
        "class": "log",
        "archive": True,
        "format": "parquet",
        "partitions": "truncate",
        "on_conflict": "keep_online",
    }


@pytest.mark.parametrize(
    "change",
    [
        {"stream": "where: done"},
        {"stream": "blocked_by: pending"},
        {"stream": "keep: 1y"},
        {"stream": "archive: false"},
        {"stream": "time: {column: at, unit: ms}"},
        {"stream": "children: {c: {join: {x: id}}}"},
        {"stream": "accept_triggers: [t]"},
        {"stream": "renamed: {a: b}"},
        {"url": "postgresql://me:pw@clone/app"},
        {"source": "skip_cdc: true"},
        {"source": "no_hidden_foreign_keys: true"},
        {"top": "timezone: Asia/Tokyo"},
        {"top": "groups: {g: [logs, other]}"},
    ],
)
def test_what_alters_deletion_changes_the_rule(rule, change):
    assert rule(**change) != rule()


@pytest.mark.parametrize(
    "change",
    [
        {"stream": "hot: 30 days, keep: forever, purge: false, owner: me, lookup: [x], chunk_rows: 5"},
        {"url": "postgres://you:new@db:5432/app?sslmode=require"},
        {"source": "parallel: 4, throttle: {rows_per_second: 10}"},
        {"top": "purge: true  # at last"},
    ],
)
def test_credentials_switches_and_tuning_leave_the_rule_alone(rule, change):
    assert rule(**change) == rule()
