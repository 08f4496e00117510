import re
from datetime import time
from pathlib import Path

import pytest

from ebbtide.errors import PolicyError
from ebbtide.policy import ArchiveTable, Child, Keep, SourceSettings, StoreSettings, Stream, Throttle, load_policy

REFERENCE = (Path(__file__).parents[2] / "docs/policy.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"```yaml\n(.*?)```", REFERENCE, re.DOTALL)[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_documented_example_loads_as_windows_saves_it(tmp_path, monkeypatch, encoding):
    (tmp_path / "p.yaml").write_text(EXAMPLE, encoding=encoding, newline="\r\n")
    monkeypatch.setenv("EBBTIDE_POLICY", str(tmp_path / "p.yaml"))
    assert list(load_policy().streams) == ["api_log", "job_run", "audit_event"]


@pytest.mark.parametrize("model", [ArchiveTable, Child, Keep, SourceSettings, StoreSettings, Stream, Throttle])
def test_every_key_is_documented(model):
    assert [key for key in model.written_keys() if key != "name" and not re.search(rf"\b{key}[`:]", REFERENCE)] == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a policy"),
        (b"- a", "not a policy"),
        (b"version: 2\nnovel: x", "only 'version: 1'"),
        (b"sources: {}", "'version' is missing"),
        (b"version: 1\n# caf\xe9 x\n", "line 2: this is not UTF-8"),
        (b"version: 1\n---\nversion: 1", "second YAML document"),
        (b"a: &a [*a]", "no finished anchor"),
        (b"[" * 100 + b"]" * 100, "levels of nesting"),
        (b"#" * 2**21, "1 MiB"),
        (b"a0: &a0 [x]\n" + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(40)), "200,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_policy_is_refused(tmp_path, content, message):
    (tmp_path / "p.yaml").write_bytes(content)
    with pytest.raises(PolicyError, match=message):
        load_policy(tmp_path / "p.yaml")


def test_a_missing_policy_names_the_option(tmp_path):
    with pytest.raises(PolicyError, match="--policy"):
        load_policy(tmp_path / "absent.yaml")


def test_an_unknown_key_names_its_line_and_the_nearest_key(refusal):
    message = refusal("logs:\n  keep:\n    - 1y\n    - {for: 2y, bases: ops}")
    assert message.endswith("line 9: streams.logs.keep.bases: 'bases' is not a known key; the nearest is 'basis'.")


def test_a_fault_in_an_inherited_value_points_at_the_defaults(tmp_path):
    (tmp_path / "p.yaml").write_text(EXAMPLE.replace("  source: app", "  source: ap"))
    with pytest.raises(PolicyError, match=r"defaults\.source: 'ap' .* nearest is 'app'"):
        load_policy(tmp_path / "p.yaml")


def test_names_that_look_like_other_types_stay_as_written(load):
    policy = load("no: {time: on}\n2024-01-01:\n010: {lookup: [1.10, off]}\nnull:\n日志:\nलॉग:")
    assert list(policy.streams) == ["no", "2024-01-01", "010", "null", "日志", "लॉग"]
    assert (policy.streams["no"].time.column, policy.streams["010"].lookup) == ("on", ("1.10", "off"))


def test_anchors_and_merges_work_and_null_clears_an_inherited_value(load):
    stream = load("a: &a {hot: 1w, where: x}\nb: {where: null, <<: *a}").streams["b"]
    assert (str(stream.hot), stream.where) == ("1w", None)


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ("a:\n  hot: 1d\n  hot: 2d", "line 8: 'hot' is already set on line 7"),
        ("a:\n  where:", "line 7: streams.a.where: this has no value"),
        ("a:\n  where: ! done", "as a tag"),
        ("a: {name: b}", "not a known key"),
        ("a: {hot: 1m}", "1min or 1mo"),
        ("a: {hot: null}", "not a duration"),
        ("a: {keep: []}", "no value"),
        ("a: {keep: 7d}", "shorter than 'hot'"),
        ("a: {archive: false, keep: {for: 1y, basis: compliance}}", "destroyed before"),
        ("a: {class: audit}", "explicit 'keep'"),
        ("a: {class: financial, keep: forever, archive: false}", "needs an archive"),
        ("a: {format: orc}", "not 'orc'"),
        ("a: {archive_table: b}", "only with 'format: table'"),
        ("a: {format: table, archive_table: a}", "belongs to the stream"),
        ("a: {chunk_rows: 0}", "at least 1"),
        ("a: {chunk_bytes: 1GB}", "256MiB"),
        ("a: {time: {column: at, timezone: Asia/Shangai}}", "nearest is 'Asia/Shanghai'"),
        ("a: {time: {column: at, timezone: UTC+8}}", "is an offset"),
        ("../a: {}", "a name has only"),
        ("_journal: {}", "a name has only"),
        ("a: {children: {c/d: {join: {x: y}}}}", "a name has only"),
        ("a: {children: {c: {}}}", "'join' is missing"),
        ("a: {children: {a: {join: {x: y}}}}", "a stream has this name"),
        ("a: {children: {c: {join: {x: y}, children: {c: {join: {x: y}}}}}}", "another child"),
        ("a: {}\nA: {table: b}", "share a folder"),
        ("a: {where: x}\nb: {table: public.a}", "give each a 'where'"),
    ],
)
def test_an_unsafe_or_unclear_stream_is_refused(refusal, streams, message):
    assert message in refusal(streams)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"source": "throttle: {window: 22:00}"}, "'22:00' is not a window"),
        ({"source": "protected: 'a, b'"}, "as a list"),
        ({"store": "url: archive, region: eu"}, "only to S3"),
        ({"store": "url: 's3://b', storage_class: GLACIER"}, "cannot be read back"),
        ({"store": "url: 's3://b', kms_key: k"}, "aws:kms"),
        ({"top": "purge: maybe"}, "true or false"),
    ],
)
def test_an_unusable_setting_is_refused(refusal, settings, message):
    assert message in refusal(**settings)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("g: [a, monthy]", "nearest is 'monthly'"),
        ("g: [a], h: [a]", "already in the group 'g'"),
        ("g: [a, monthly]", "differ in 'period'"),
        ("g: [a, users]", "class state"),
        ("a: [a]", "rename the group"),
        ("g: []", "at least one"),
    ],
)
def test_a_group_that_cannot_move_together_is_refused(refusal, groups, message):
    assert message in refusal("a:\nmonthly: {period: month}\nusers: {class: state}", top=f"groups: {{{groups}}}")


@pytest.mark.parametrize(
    ("keep", "meant"),
    [
        ("forever", []),
        ("1y", [("1y", "row")]),
        ("{for: 7d, from: archived}", [("7d", "archived")]),
        ("[7d, {for: forever, basis: compliance}]", [("7d", "row"), ("None", "row")]),
    ],
)
def test_every_spelling_of_keep_is_a_list(load, keep, meant):
    stream = load(f"a: {{keep: {keep}}}").streams["a"]
    assert [(str(each.duration), each.counted_from) for each in stream.keep] == meant


def test_omitted_settings_are_filled_in(load):
    policy = load("a: {table: s.t, format: table, chunk_bytes: 32MB}\nusers: {class: state, purge: true}")
    stream = policy.streams["a"]
    assert stream.archive_table == ArchiveTable(source="app", table="s.t_archive")
    assert (stream.store, stream.chunk_bytes) == ("cold", 32_000_000)
    assert not policy.purge and not policy.streams["users"].purge


def test_a_window_may_wrap_midnight(load):
    window = load(source="throttle: {window: 22:00-6:00}").sources["app"].throttle.window
    assert str(window) == "22:00-06:00"
    assert [hour for hour in range(24) if window.contains(time(hour))] == [0, 1, 2, 3, 4, 5, 22, 23]
