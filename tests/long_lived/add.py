"""Adds a fixture: python -m tests.long_lived.add NAME COMMIT. It needs git, PostgreSQL and MariaDB."""

import io
import json
import os
import socket
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree

from tests.long_lived.story import Shop, write_hard_values, write_pair, write_tenants
from tests.support.databases import Database, fresh_database
from tests.support.servers import start_mysql, start_postgresql

FIXTURES = Path(__file__).with_name("fixtures")
CHECKOUT = Path(__file__).parents[2]
# Approvals and manifests record absolute paths, so fixtures are written where no path says whose machine it was.
PLACE = Path("/var/tmp/ebbtide-fixture")


def _git(*args: str) -> bytes:
    return subprocess.run(["git", *args], cwd=CHECKOUT, check=True, stdout=subprocess.PIPE).stdout


@contextmanager
def _product_of(commit: str):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=_git("archive", commit, "src"), check=True)
        sys.path.insert(0, f"{folder}/src")
        import ebbtide

        assert ebbtide.__file__.startswith(folder)
        yield Path(ebbtide.__file__).parent


def _write(product: Path) -> dict:
    has_erasure = (product / "erasure/receipts").exists()
    has_pairs = (product / "lifecycle/purge/following.py").exists()
    has_serials = has_erasure and "serials" in (product / "lifecycle/roster.py").read_text()
    shop = Shop(PLACE / "shop")
    if has_erasure:
        from ebbtide.keys import create_keys

        os.environ["EBBTIDE_KEYS"] = str(PLACE / "throwaway.keys")
        create_keys()
    shop.archive()
    if has_erasure:
        shop.erase()
    shop.leave_purges_unfinished()
    write_hard_values(PLACE / "sqlite", Database(None, PLACE / "hard.db"))
    (PLACE / "hard.db").unlink()
    for start in (start_postgresql, start_mysql):
        with start() as server, fresh_database(server) as db:
            write_hard_values(PLACE / db.dialect, db)
            if db.dialect == "postgresql" and has_serials:
                shop.facts["serials"] = write_tenants(PLACE / "tenants", db)
            if db.dialect == "mysql" and has_pairs:
                write_pair(PLACE / "pair", db)
                shop.facts["pair"] = True
    return shop.facts | {"rows": shop.rows}


def _packed() -> bytes:
    """A tar file keeps empty folders and the keys' modes, which git would not."""
    local = [str(CHECKOUT), str(Path.home()), sys.prefix, f"{socket.gethostname()}:"]
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:xz") as tar:
        for path in sorted(PLACE.rglob("*")):
            data = path.read_bytes() if path.is_file() else b""
            assert not [word for word in local if word.encode() in data], f"{path} names this machine"
            member = tarfile.TarInfo(str(path.relative_to(PLACE)))
            member.type = tarfile.REGTYPE if path.is_file() else tarfile.DIRTYPE
            member.size, member.mode = len(data), path.stat().st_mode & 0o777
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def add(name: str, commit: str) -> None:
    if (target := FIXTURES / f"{name}.tar.xz").exists():
        sys.exit(f"{target} exists, and a fixture is never written again; choose another name.")
    for variable in ("EBBTIDE_KEYS", "EBBTIDE_CHUNK_KEYS"):
        os.environ.pop(variable, None)
    PLACE.mkdir()
    try:
        with _product_of(commit) as product:
            facts = _write(product)
        target.write_bytes(_packed())
    finally:
        rmtree(PLACE)
    facts = {"commit": _git("rev-parse", commit).decode().strip()} | facts
    tables = ",\n".join(f"  {json.dumps(table)}: {json.dumps(rows)}" for table, rows in facts.pop("rows").items())
    (FIXTURES / f"{name}.json").write_text(f'{json.dumps(facts)[:-1]},\n "rows": {{\n{tables}\n}}}}\n')


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    add(*sys.argv[1:])
