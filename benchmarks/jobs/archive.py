"""The main job: move every due row into an archive."""

from functools import partial

from benchmarks.contenders import careful_script, delete_alone, ebbtide, pt_archiver, unsafe_one_liner
from benchmarks.rigs import Rig
from benchmarks.workloads import named

SCRIPTS = {"careful script": careful_script, "careful script, gzip -1": partial(careful_script, compressor="gzip -1")}
PEERS = {
    "postgresql": {**SCRIPTS, "unsafe one-liner": unsafe_one_liner},
    "mysql": {"pt-archiver": pt_archiver},
    "sqlite": SCRIPTS,
}


def contenders(name: str, rig: Rig, rows: int) -> dict:
    field = {"Ebbtide": ebbtide, **PEERS[rig.dialect], "DELETE alone": delete_alone}
    return {label: lambda enter=enter: enter(rig, named(name, rows)).run() for label, enter in field.items()}
