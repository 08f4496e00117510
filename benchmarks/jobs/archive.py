"""The main job: move every due row into an archive."""

from benchmarks.contenders import careful_script, delete_alone, ebbtide, pt_archiver, unsafe_one_liner
from benchmarks.rigs import Rig
from benchmarks.workloads import named

PEERS = {
    "postgresql": {"careful script": careful_script, "unsafe one-liner": unsafe_one_liner},
    "mysql": {"pt-archiver": pt_archiver},
    "sqlite": {"careful script": careful_script},
}


def contenders(name: str, rig: Rig, rows: int) -> dict:
    field = {"Ebbtide": ebbtide, **PEERS[rig.dialect], "DELETE alone": delete_alone}
    return {label: lambda enter=enter: enter(rig, named(name, rows)).run() for label, enter in field.items()}
