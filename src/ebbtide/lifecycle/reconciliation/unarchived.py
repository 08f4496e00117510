"""A mirror with `archive: false`: what it deletes is gone, so each row goes only as it was when it was compared."""

from collections import Counter
from dataclasses import replace

from ebbtide.guards.admission import bind
from ebbtide.lifecycle.export.exporting import Export
from ebbtide.lifecycle.purge.purging import Purger
from ebbtide.lifecycle.reconciliation.mirroring import MirrorGate
from ebbtide.lifecycle.runs.job import Job
from ebbtide.mirrors.mapping import named_in
from ebbtide.sources.batch import ROOT
from ebbtide.sources.family import Family
from ebbtide.sources.partitions import Partition

MOST_WAITING_BYTES = 256 << 20


def with_compared_columns(job: Job) -> Family:
    """Only keys and times would be exported, and so only they would be proved unchanged by the purge."""
    family, mirror = job.family, job.stream.mirror_of
    assert mirror
    whole = bind(job.archive.policy, job.stream, job.deleter).table
    mapped = {*mirror.event, *(whole.names if mirror.columns is None else mirror.columns)}
    names = [*family.table.names, *(name for name in whole.names if name in mapped), *named_in(mirror.where, whole)]
    if any(column.generated for column in whole.pick(names)):
        # A change shows only in the columns that it is made from.
        names += whole.names
    root = replace(family.members[ROOT], table=replace(family.table, columns=tuple(whole.pick(names))))
    return replace(family, members=family.members | {ROOT: root})


class ComparedPurger:
    """For one pass. A row that has changed stays for the next, which compares its period again."""

    def __init__(self, job: Job, purger: Purger, gate: MirrorGate) -> None:
        self._job = job
        self._purger = purger
        self._gate = gate
        self._waiting_bytes: Counter[Partition] = Counter()

    def purge(self, export: Export) -> None:
        job, purger = self._job, self._purger
        batch = export.batch.take(self._gate.as_compared(job.family.table, export.batch.root))
        if len(batch) < len(export.batch):
            job.disturbed = True
        purger.purge(replace(export, batch=batch))
        if partition := purger.emptier.current:
            self._waiting_bytes[partition] += batch.nbytes
            if self._waiting_bytes[partition] > MOST_WAITING_BYTES:
                job.remark(f"Partition {partition.place[1]} has more compared values than can wait in memory.")
                purger.flush()
