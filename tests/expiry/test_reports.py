from unittest.mock import patch

import pytest

from ebbtide.archive import Archive
from tests.expiry.scenes import expire, files, purged
from tests.faults.scenes import LOG, lose_state
from tests.forms.scenes import report
from tests.support.databases import only

pytestmark = only("sqlite")


@pytest.mark.parametrize("state_kept", [True, False])
def test_plan_foresees_an_expiry_and_status_shows_how_far_it_got(project, state_kept):
    purged(project)
    if not state_kept:
        lose_state(project)
    foreseen = report(project, "plan", "--before", "2020-01-02")["expired"]
    assert "would destroy 6 expired rows" in project.cli("plan").out
    assert foreseen == report(project, "run", "--before", "2020-01-02")["expired"] and foreseen["rows"] == 3
    status = report(project, "status")
    assert (status["expired_before"], status["archived_rows"]) == ("2020-01-02", 3)


@pytest.mark.parametrize(("command", "code"), [(("verify",), 0), (("restore", LOG, "--into", "aside"), 3)])
def test_a_chunk_that_expires_under_a_reader_is_not_damage(project, command, code):
    purged(project)
    read, raced = Archive.read, []

    def expire_then_read(*args):
        if not raced:
            raced.append(True)
            expire(project)
        return read(*args)

    with patch.object(Archive, "read", expire_then_read):
        report(project, *command, code=code)
    assert files(project) == []
