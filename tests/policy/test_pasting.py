"""Text as editors and web pages leave it."""

import pytest

from ebbtide import PolicyError, load_policy


@pytest.mark.parametrize("key", ["where", "blocked_by"])
@pytest.mark.parametrize(
    ("value", "cause"), [("on\u00a0hold", "no-break space"), ("hold\u200b", "zero width"), ("ge\u0301le", "accent")]
)
def test_a_filter_that_is_not_what_it_looks_like_is_refused(refusal, key, value, cause):
    message = refusal(f"logs:\n  {key}: status = '{value}'")
    assert f"line 7: streams.logs.{key}" in message and cause in message


def test_a_filter_keeps_ordinary_letters_of_any_script(load):
    condition = "status in ('gelé', 'लॉग', '保留')"
    assert load(f"logs:\n  where: {condition}").streams["logs"].where == condition


def test_a_pasted_name_still_protects_its_table(load):
    policy = load(source="protected: [old\u00a0books, re\u0301gie]")
    assert policy.is_protected("app", "old books") and policy.is_protected("app", "régie")


def test_a_markdown_fence_is_named_as_the_cause():
    with pytest.raises(PolicyError, match="line 1: this is a Markdown code fence"):
        load_policy("ebbtide.yaml", b"```yaml\nversion: 1\n```\n")
