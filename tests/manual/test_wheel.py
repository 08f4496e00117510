"""The wheel, unpacked outside the checkout, with the libraries of this environment."""

import json
import os
import re
import subprocess
import sys
import zipfile

import httpx
import pytest
import yaml
from hatchling.builders.wheel import WheelBuilder

from tests.manual.pages import ROOT
from tests.manual.policies import DEFAULTS, IDS
from tests.manual.scenes import SHOP
from tests.support.servers import HOST, free_port

pytestmark = pytest.mark.xdist_group("wheel")

# Runs commands as an install would that has only what its extras require: any other library is not found.
_INSTALLED = """
import json, sys
from importlib.metadata import packages_distributions, requires
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

site, extras, commands = json.loads(sys.argv[1])
sys.path.insert(0, site)
seen, wanted = set(), [("ebbtide", extra) for extra in ["", *extras]]
while wanted:
    if (each := wanted.pop()) not in seen:
        seen.add(each)
        for needed in map(Requirement, requires(each[0]) or ()):
            if not needed.marker or needed.marker.evaluate({"extra": each[1]}):
                wanted += [(canonicalize_name(needed.name), extra) for extra in ["", *needed.extras]]
installed = {name for name, _ in seen}
for module, owners in packages_distributions().items():
    if module not in sys.stdlib_module_names and not installed & set(map(canonicalize_name, owners)):
        sys.modules[module] = None

from ebbtide import cli

assert cli.__file__.startswith(site)
sys.exit(max([cli.main(command) for command in commands]))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as packed:
        packed.extractall(folder / "site")
    return folder / "site"


def start(site, folder, extras, *commands):
    arguments = [sys.executable, "-c", _INSTALLED, json.dumps([str(site), extras, [each.split() for each in commands]])]
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "EBBTIDE_POLICY")}
    return subprocess.Popen(arguments, cwd=folder, env=inherited, stdout=subprocess.PIPE, text=True)


def test_it_has_every_file_of_the_package_and_nothing_else(site):
    def files(folder):
        found = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        return {str(path.relative_to(folder)) for path in found}

    [about] = site.glob("*.dist-info")
    assert files(site / "ebbtide") == files(ROOT / "src/ebbtide") and {*site.iterdir()} == {about, site / "ebbtide"}
    assert "ebbtide = ebbtide.__main__:main" in (about / "entry_points.txt").read_text()
    assert (about / "licenses/LICENSE").exists()


def test_the_demo_needs_no_extra(site, tmp_path):
    after = [f"{command} --policy ebbtide-demo/ebbtide.yaml" for command in ("report --offline", "map")]
    process = start(site, tmp_path, [], "demo --rows 1000", "schema", *after)
    printed = process.communicate()[0]
    assert process.returncode == 0 and ": 0 rows differ" in printed and '"$schema"' in printed
    assert "api_log" in (tmp_path / "retention-report.html").read_text()


def test_the_console_needs_only_its_extra(site, tmp_path):
    with start(site, tmp_path, ["serve"], "demo --serve --rows 1000 --port 0 --json") as process:
        try:
            token, url = (json.loads(process.stdout.readline())[key] for key in ("token", "url"))
            with httpx.Client(base_url=url, follow_redirects=True, trust_env=False, timeout=60) as browser:
                proof = re.search(r'name="csrf" value="([^"]+)"', browser.get("/console/").text)[1]
                overview = browser.post("/console/sign-in", data={"csrf": proof, "token": token})
                assert overview.status_code == 200 and "api_log" in overview.text
                assets = re.findall(r'href="(/console/static/[^"]+)"', overview.text)
                assert assets and [browser.get(asset).status_code for asset in assets] == [200] * len(assets)
        finally:
            process.kill()


def test_a_plain_install_names_each_extra_that_it_lacks(site, tmp_path, sqlite, postgresql, keys, monkeypatch):
    nobody = f"{HOST}:{free_port()}"
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    sqlite.execute(SHOP)
    plain = {"version": 1, "sources": {"app": {"url": sqlite.url}}, "stores": {"cold": {"url": "archive"}}}
    plain["streams"] = {"api_log": DEFAULTS}

    def erasing(**location):
        return {"subjects": {"user": {"ids": IDS, "locations": {"outside": location}}}}

    policies = {
        "ebbtide": {},
        "cluster": {"ledger": postgresql.url},
        "s3": {"stores": {"cold": {"url": "s3://bucket/prefix", "endpoint": f"http://{nobody}"}}},
        "redis": erasing(kind="redis", url=f"redis://{nobody}", keys=["user:{user_id}"]),
        "search": erasing(kind="opensearch", url=f"http://{nobody}", index=["people"], match={"id": "user_id"}),
    }
    for name, more in policies.items():
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(plain | more))
    needs = {
        "serve --port 0": "serve",
        "demo --serve --port 0": "serve",
        "check --policy s3.yaml": "s3",
        "run --policy s3.yaml": "s3",
        f"import api_log s3://bucket/old --endpoint http://{nobody}": "s3",
        "check --policy redis.yaml": "redis",
        "erase user user_id=7 --policy redis.yaml": "redis",
        "check --policy search.yaml": "opensearch",
        "erase user user_id=7 --policy search.yaml": "opensearch",
        f"run --policy cluster.yaml --executor dask://{nobody}": "dask",
        f"verify --policy cluster.yaml --executor dask://{nobody}": "dask",
    }
    process = start(site, tmp_path, [], "approve --by dana --reason test --json", *(f"{each} --json" for each in needs))
    _, *answers = re.split(r"(?m)^(?=\{)", process.communicate()[0])[1:]
    for (command, extra), answer in zip(needs.items(), answers, strict=True):
        assert f"pip install '.[{extra}]'" in answer and json.loads(answer)["exit_code"], (command, answer)
