"""Throwaway S3 servers on 127.0.0.1: moto for speed, and a one-node Ceph for the real thing."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytest

from tests.support.servers import free_port

ACCESS_KEY = "EBBTIDETESTACCESSKEY"
SECRET_KEY = "ebbtide-test-secret-key"
REGION = "us-east-1"
# With these, a client neither asks a cloud's metadata service nor reads the developer's own AWS files.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}

_CEPH_PROGRAMS = ("monmaptool", "ceph-mon", "ceph", "ceph-osd", "radosgw-admin", "radosgw")
_CEPH_CONF = """\
[global]
fsid = {fsid}
mon host = v2:127.0.0.1:{mon_port}
public addr = 127.0.0.1
cluster addr = 127.0.0.1
ms bind msgr1 = false
auth cluster required = none
auth service required = none
auth client required = none
ms mon client mode = crc
keyring = /dev/null
run dir = {folder}
admin socket =
crash dir = {folder}
log file = {folder}/$name.log
mon cluster log file = {folder}/cluster.log
mon data = {folder}/mon
mon data avail crit = 0
osd data = {folder}/osd
osd objectstore = memstore
memstore device bytes = 4294967296
osd crush chooseleaf type = 0
osd pool default size = 1
osd pool default min size = 1
osd pool default pg num = 1
osd pool default pgp num = 1
osd pool default pg autoscale mode = off
paxos propose interval = 0.05
rgw data = {folder}/rgw
rgw frontends = beast endpoint=127.0.0.1:{port} tcp_nodelay=1
rgw thread pool size = 16
rgw user max buckets = 100000
"""


@contextmanager
def moto_server() -> Iterator[str]:
    """Run moto, and give its endpoint."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="moto-") as folder:
        log = Path(folder, "moto.out")
        with _running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], log) as process:
            _wait_for_port(port, process, log)
            yield f"http://127.0.0.1:{port}"


def ceph_is_installed() -> bool:
    return all(map(shutil.which, _CEPH_PROGRAMS))


@contextmanager
def ceph_server() -> Iterator[str]:
    """Run a monitor, one OSD that keeps its objects in memory, and the S3 gateway; give the endpoint."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ceph-")))
        fsid, mon_port, port = str(uuid.uuid4()), free_port(), free_port()
        conf, monmap = folder / "ceph.conf", str(folder / "monmap")
        conf.write_text(_CEPH_CONF.format(fsid=fsid, mon_port=mon_port, port=port, folder=folder))
        for name in ("mon", "osd", "rgw"):
            (folder / name).mkdir()

        def run(program: str, *arguments: str) -> None:
            done = subprocess.run([program, "-c", conf, *arguments], capture_output=True, text=True, timeout=120)
            if done.returncode:
                raise RuntimeError(f"{program} failed:\n{done.stderr[-2000:]}")

        def start(program: str, *arguments: str, listens_on: int | None = None) -> None:
            log = folder / f"{program}.out"
            process = stack.enter_context(_running([program, "-c", str(conf), "-f", *arguments], log))
            if listens_on:
                _wait_for_port(listens_on, process, log)

        run("monmaptool", "--create", "--fsid", fsid, "--addv", "a", f"[v2:127.0.0.1:{mon_port}]", monmap)
        run("ceph-mon", "-i", "a", "--mkfs", "--monmap", monmap)
        start("ceph-mon", "-i", "a", listens_on=mon_port)
        run("ceph", "osd", "create")
        run("ceph-osd", "-i", "0", "--mkfs")
        start("ceph-osd", "-i", "0")
        keys = (f"--access-key={ACCESS_KEY}", f"--secret-key={SECRET_KEY}")
        run("radosgw-admin", "user", "create", "--uid=test", "--display-name=test", *keys)
        start("radosgw", "--no-mon-config", listens_on=port)
        yield f"http://127.0.0.1:{port}"


def s3_client(endpoint: str) -> Any:
    """A plain client, for looking at a bucket, or meddling with it, behind the store's back."""
    import boto3
    from botocore.config import Config

    return boto3.session.Session(ACCESS_KEY, SECRET_KEY).client(
        "s3", endpoint_url=endpoint, region_name=REGION, config=Config(request_checksum_calculation="when_required")
    )


def make_bucket(endpoint: str, **options: Any) -> dict[str, str]:
    """Make a fresh bucket, and give the policy's settings for a store in it. Clients need `ENVIRONMENT` too."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    s3_client(endpoint).create_bucket(Bucket=name, **options)
    return {"url": f"s3://{name}/archive", "endpoint": endpoint, "region": REGION}


def bucket_name(settings: dict[str, str]) -> str:
    return settings["url"].split("/")[2]


@contextmanager
def _running(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    finally:
        # Nothing that these servers hold is worth the wait for a clean shutdown.
        process.kill()
        process.wait()


def _wait_for_port(port: int, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise RuntimeError(f"{log.stem} did not start:\n{log.read_text(errors='replace')[-2000:]}")


@pytest.fixture(scope="session")
def moto_endpoint() -> Iterator[str]:
    with moto_server() as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def ceph_endpoint() -> Iterator[str]:
    """Mark the tests that use it `xdist_group("ceph")`, so that only one worker starts it."""
    if not ceph_is_installed():
        pytest.skip("Ceph is not installed: apt-get install radosgw ceph-mon ceph-osd")
    with ceph_server() as endpoint:
        yield endpoint


@pytest.fixture
def s3_environment(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def moto_bucket(moto_endpoint: str, s3_environment: None) -> dict[str, str]:
    return make_bucket(moto_endpoint)


@pytest.fixture
def ceph_bucket(ceph_endpoint: str, s3_environment: None) -> dict[str, str]:
    return make_bucket(ceph_endpoint)
