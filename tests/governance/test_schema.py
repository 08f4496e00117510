import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from ebbtide import PolicyError, load_policy
from ebbtide.cli import main
from tests.governance.schema_writer import SHIPPED, derived

ROOT = Path(__file__).parents[2]
VALIDATOR = Draft202012Validator(json.loads(SHIPPED.read_text()))
BASE = """version: 1
sources: {app: {url: 'sqlite:///app.db', %s}}
stores: {cold: {url: archive}}
defaults: {source: app, time: at, hot: 30d}
streams: {logs: {%s}}
%s"""
SPELLINGS = {
    "source": [
        "protected: a",
        "protected: [a, 7]",
        "throttle: null",
        "parallel: '2'",
        "throttle: {window: 9:00-17:00}",
    ],
    "top": ["purge: yes", "purge: '${ON}'", "groups:", "groups: {g: logs}", "second_approver: true", "health:"],
    "stream": [
        *(f"hot: {each}" for each in ("today", "Today", "30 days", "1MO")),
        *(f"keep: {each}" for each in ("forever", "1y", "{for: 1y, from: archived}", "[1y, {for: 2y, ref: 12.4}]")),
        *(f"chunk_bytes: {each}" for each in ("1000", "32MB", "16 MiB")),
        *(f"format: table, archive_table: {each}" for each in ("old", "{table: old}")),
        "time: {column: ts, unit: ms}, lookup: a, where: null, since: 2020-01-01, expiry_grace: none, table: 2024",
        "children: {a: {join: {x: id}, children: {b: {table: c, join: {y: id}}}}}, renamed: {a: b}",
        "exception: {until: 2030-01-01, reason: why, hot: 1y, keep: forever}, personal: true, describes: [logs]",
    ],
}


def faults(text):
    document = json.loads(json.dumps(yaml.safe_load(text), default=str))
    return [error.message for error in VALIDATOR.iter_errors(document)]


def policy_with(part, keys):
    return BASE % tuple(keys * (part == each) for each in ("source", "stream", "top"))


def test_the_shipped_schema_follows_the_models(capsys):
    assert main(["schema"]) == 0
    assert json.loads(capsys.readouterr().out) == derived(), "run: python tests/governance/schema_writer.py"
    Draft202012Validator.check_schema(derived())


@pytest.mark.parametrize(("part", "keys"), [(part, keys) for part, each in SPELLINGS.items() for keys in each])
def test_every_spelling_that_loads_is_valid(part, keys, monkeypatch):
    monkeypatch.setenv("ON", "true")
    assert load_policy("ebbtide.yaml", policy_with(part, keys).encode()).streams
    assert faults(policy_with(part, keys)) == []


@pytest.mark.parametrize("keys", ["hott: 1d", "hot: 1m", "hot: 30", "keep: {basis: ops}", "exception: {hot: 1d}"])
def test_a_mistake_is_invalid_too(keys):
    with pytest.raises(PolicyError):
        load_policy("ebbtide.yaml", policy_with("stream", keys).encode())
    assert faults(policy_with("stream", keys))


def test_the_examples_in_the_docs_are_valid():
    pages = "".join(page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    blocks = re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL)
    examples = [block for block in blocks if re.search(r"(?m)^(streams|sources|stores|health):", block)]
    # Most show only the keys that their page is about.
    found = [fault for example in examples for fault in faults(example) if "is a required property" not in fault]
    assert len(examples) > 3 and found == []
