from contextlib import closing

import pytest

from ebbtide.archive.forms import open_form
from ebbtide.policy import load_policy
from ebbtide.stores import open_store
from tests.forms.samples import Keeper
from tests.support.project import Project

FORMS = ["parquet", "jsonl", "csv", "table-sqlite", "table-postgresql", "table-mysql"]


@pytest.fixture(params=FORMS)
def keeper(request, tmp_path):
    name, _, dialect = request.param.partition("-")
    project = Project(tmp_path, request.getfixturevalue(dialect or "sqlite"))
    project.write({"log": {"format": name}})
    policy = load_policy(project.policy)
    store = open_store(policy, "cold")
    store.create()
    with closing(open_form(name, store, policy, policy.streams["log"])) as form:
        yield Keeper(form, store, project.db)
