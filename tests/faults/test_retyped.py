"""A time column whose type changes between archive and purge."""

from tests.faults.scenes import LOG, archive_only, run
from tests.support.databases import only
from tests.support.project import make_log


@only("postgresql")
def test_a_time_column_that_gained_a_zone_before_the_purge_is_not_said_to_be_renamed(db, project):
    make_log(db, 3, 1)
    retype = f"ALTER TABLE {LOG} ALTER created_at TYPE {{}} USING created_at AT TIME ZONE 'UTC'"
    db.execute(retype.format("timestamp"))
    archive_only(project)
    db.execute(retype.format("timestamptz"))
    refused = project.cli("run")
    assert (refused.code, db.count(LOG)) == (2, 3), refused
    assert "the type of created_at has changed" in refused.err and "renamed" not in refused.err, refused
    db.execute(retype.format("timestamp"))
    assert (run(project)["rows_purged"], len(project.archived(LOG))) == (3, 3)
