import subprocess
import sys
import threading
from datetime import date, datetime

import pytest

import ebbtide
from ebbtide import Ebbtide, Exit, PolicyError


def test_the_library_does_what_the_commands_do(site, capsys):
    library = Ebbtide(ebbtide.load_policy(site.policy))
    assert library.plan(before=date(2020, 1, 3)).streams["api_log"].rows_to_purge == 40
    assert library.run("api_log", before=date(2020, 1, 3)).streams["api_log"].rows_purged == 40
    assert library.status().streams["api_log"].archived_before == date(2020, 1, 3)
    assert library.status().as_json() == site.cli("status", "--json").json
    assert capsys.readouterr() == ("", "")


def test_a_stop_that_is_already_set_deletes_nothing(site):
    (stop := threading.Event()).set()
    assert Ebbtide(site.policy).run(stop=stop).exit_code is Exit.INCOMPLETE
    assert site.db.count("api_log") == 65


@pytest.mark.parametrize("options", [{"before": "2020-01-03"}, {"before": datetime(2020, 1, 3)}, {"max_time": 5}])
def test_a_bad_argument_raises_before_anything_is_done(site, options):
    with pytest.raises(PolicyError):
        Ebbtide(site.policy).run(**options)
    assert site.db.count("api_log") == 65


def test_every_public_name_exists():
    assert all(getattr(ebbtide, name) for name in ebbtide.__all__)


def test_help_loads_nothing_heavy():
    script = "import sys; from ebbtide.cli import main; main(['run', '--help']); print(*sys.modules)"
    words = set(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split())
    assert "--max-time" in words and not words & {
        "pyarrow",
        "ebbtide.policy",
        "sqlalchemy",
        "duckdb",
        "psycopg",
        "pymysql",
    }
