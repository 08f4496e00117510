"""Which shards each fleet has: those that the policy or the server names, and those that only the records do.

A shard is recorded before anything is archived from it, so that its archive is still found after it has left.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from ebbtide.errors import EbbtideError, IncompleteError, PolicyError, RefusedError, SourceError, TransientError
from ebbtide.ledger import Journal, Kind, Ledger
from ebbtide.policy import Policy
from ebbtide.policy.fields import folded
from ebbtide.policy.fleets import matches, spread
from ebbtide.policy.shards import EVERY, MOST_SHARDS, NAME_RULE, Shard, is_shard_name
from ebbtide.sources import connect, schemas

# The furthest that a command goes to learn of shards.
Asking = Literal["source", "store", "ledger"]


class Records:
    """One store's record of a fleet. `approved` is the server and pattern under which newcomers are recorded.

    Each of its `streams` says under which source it was last recorded, so that a new name loses no shard.
    """

    def __init__(self, source: str, streams: Iterable[str], journal: Journal) -> None:
        self.journal, self._source = journal, source
        self.shards: dict[str, tuple[str, Shard]] = {}
        self.approved: str | None = None
        pointers = {name: journal.latest(f"source-of:{name}", Kind.SHARDS) for name in streams}
        self._sources = {name: str(entry.body["source"]) if entry else "" for name, entry in pointers.items()}
        self._former = sorted(set(self._sources.values()) - {source, ""})
        for name in [*self._former, source]:
            for entry in journal.entries(f"source:{name}", Kind.SHARDS):
                self._take(entry.at, entry.body)

    def _take(self, at: str, body: dict[str, Any]) -> None:
        self.approved = body["fleet"]
        for name, facts in body["shards"].items():
            self.shards[name] = at, Shard(name, **facts, serial=body.get("serials", {}).get(name))

    def note(self, fleet: str | None, shards: Iterable[Shard]) -> None:
        known = {name: shard for name, (_, shard) in self.shards.items()}
        changed = [shard for shard in shards if known.get(shard.name) != replace(shard, fault=None)]
        inherited = list(known.values()) if self._former else []
        news = {shard.name: {"identity": shard.identity, "left": shard.left} for shard in inherited + changed}
        if news or fleet != self.approved:
            # Apart from the other facts, among which 0.2.0 takes no new one.
            serials = {shard.name: shard.serial for shard in inherited + changed if shard.serial}
            entry = self.journal.append(
                Kind.SHARDS, f"source:{self._source}", fleet=fleet, shards=news, serials=serials
            )
            self._take(entry.at, entry.body)
        for name in [name for name, source in self._sources.items() if source != self._source]:
            self.journal.append(Kind.SHARDS, f"source-of:{name}", source=self._source)


class Fleet:
    """`journal_in` gives a store's journal, up to date."""

    def __init__(
        self, written: Policy, name: str, ledger: Callable[[], Ledger], journal_in: Callable[[str], Journal | None]
    ) -> None:
        self._written, self._name, self._settings = written, name, written.fleets[name]
        self._ledger, self._journal_in = ledger, journal_in
        self._streams = [stream for stream in written.streams.values() if stream.source == name]
        self._stores = {each.store for each in self._streams} | {each.store for each in written.subjects.values()}
        # What keeps the fleet's shards from being known for sure.
        self._doubt: EbbtideError | None = None
        self._shards: dict[str, Shard] = {}
        self._returned: set[str] = set()

    def muster(self, asking: Asking) -> list[Shard]:
        """Never empty. A doubt is the fault of one more shard, `*`, so that every command reports it."""
        records = self._records(asking)
        dated = sorted((pair for each in records for pair in each.shards.values()), key=lambda pair: pair[0])
        known = {shard.name: shard for _, shard in dated}
        if self._settings.shards:
            self._shards = self._from_list(known)
        elif asking == "source":
            self._shards = self._from_server(known)
        else:
            self._shards = {n: replace(s, left=s.left or not matches(self._settings, n)) for n, s in known.items()}
        if error := self._former_archive(records):
            self._shards = {name: _failing(shard, error) for name, shard in self._shards.items()}
            self._doubt = error
        if not (self._shards or self._doubt):
            what = "No schema matches" if asking == "source" else "No run or approval has recorded a shard of"
            self._doubt = IncompleteError(f"{what} the source {self._name} yet; check its `schemas`, and approve it.")
        doubts = [_failing(Shard(EVERY), self._doubt)] if self._doubt else []
        return [self._shards[name] for name in sorted(self._shards)] + doubts

    def _records(self, asking: Asking) -> list[Records]:
        journals: list[Journal | None] = [None] if asking == "ledger" else []
        for store in sorted(self._stores) if asking != "ledger" else ():
            try:
                journals.append(self._journal_in(store))
            except EbbtideError as error:
                self._doubt = error
                journals.append(None)
        found = {journal.id: journal for journal in journals if journal}
        # Where a store is out of sight, the ledger still knows its shards, each of which then says so.
        with suppress(EbbtideError):
            ledger = self._ledger()
            others = ledger.store_ids() - found.keys() if None in journals else ()
            found |= {each: Journal.as_indexed(each, ledger) for each in others}
        return list(map(self._records_in, found.values()))

    def _records_in(self, journal: Journal) -> Records:
        return Records(self._name, (stream.name for stream in self._streams), journal)

    def _former_archive(self, records: list[Records]) -> EbbtideError | None:
        for stream in self._streams:
            if any(each.journal.latest(stream.name, Kind.PURGE_BEGUN) for each in records):
                return RefusedError(
                    f"{stream.name} has an archive from before {self._name} was a fleet, which no shard would own; "
                    "keep that stream on a source of its own, and give the fleet's a new name."
                )
        return None

    def _from_list(self, known: dict[str, Shard]) -> dict[str, Shard]:
        """A database belongs to the shard under whose name it was approved."""
        shards = {name: replace(shard, left=True) for name, shard in known.items()}
        owners = {shard.identity: name for name, shard in known.items()}
        spellings = {folded(name): name for name in known}
        for name in self._settings.shards:
            shard, identity = replace(known.get(name, Shard(name)), left=False), self._identity(name)
            if identity and (owner := owners.setdefault(identity, name)) != name:
                problem = f"The URL of the shard {name} points at the database of {owner}, whose archive is another"
                shard = _failing(shard, RefusedError(f"{problem}; give each shard its own URL back."))
            elif (twin := spellings.get(folded(name), name)) != name:
                shard = _failing(shard, RefusedError(f"The shard {name} was recorded as {twin}; spell it that way."))
            shards[name] = shard
        return shards

    def _identity(self, shard: str) -> str | None:
        """None if a variable is not set, which fails that shard alone."""
        with suppress(PolicyError):
            return self._written.shard_address(self._name, shard).identity
        return None

    def _from_server(self, known: dict[str, Shard]) -> dict[str, Shard]:
        try:
            with connect(self._written.source_address(self._name), self._settings) as session:
                present = {name for name in schemas.listed(session) if matches(self._settings, name)}
                wanted = {name for name in known.keys() - present if matches(self._settings, name)}
                present |= {name for name in wanted if not known[name].left and schemas.is_hidden(session, name)}
                serials = schemas.serials(session)
            if len(present) > MOST_SHARDS:
                raise RefusedError(f"Over {MOST_SHARDS:,} schemas match {self._name}; split it into several sources.")
        except EbbtideError as error:
            self._doubt = error
            return {name: _failing(shard, error) for name, shard in known.items()}
        # One that is missing from another server than its own has not left: the URL is wrong.
        shards = {
            name: replace(shard, left=name not in wanted or shard.left or shard.identity == self._identity(name))
            for name, shard in known.items()
        }
        spellings = {folded(name): name for name in known}
        remade = schemas.remade({name: s.serial for name, s in known.items() if s.serial and not s.left}, serials)
        for name in sorted(present):
            if is_shard_name(name) and spellings.setdefault(folded(name), name) == name:
                shards[name] = replace(known.get(name, Shard(name)), left=False, serial=serials.get(name))
                if name in remade or (name in known and known[name].left):
                    self._returned.add(name)
                    shards[name] = _failing(shards[name], _returned(name))
            else:
                self._doubt = RefusedError(
                    f"The schema {name!r} matches {self._name}, but {NAME_RULE}, and differs from the others in more "
                    "than case; rename it, or put it under `except`."
                )
        return shards

    def record(self, approving: Collection[str] = (), named: Collection[str] = ()) -> None:
        """Only an approval, of the shards in `approving`, says that a shard or a pattern is somewhere else.

        A schema that has returned must be `named` by itself.
        """
        pattern = self._written.source_address(self._name).identity if self._settings.schemas else None
        journals = {journal.id: journal for store in self._stores if (journal := self._journal_in(store))}
        for records in map(self._records_in, journals.values()):
            if not approving and (records.approved != pattern or not (pattern or records.shards)):
                continue
            shards = []
            for name, shard in self._shards.items():
                if name in self._returned and not (name in named and name in approving):
                    # Even if no run saw it gone, so that a later restore or upgrade does not hide that it was.
                    shards.append(replace(shard, left=True))
                    continue
                is_placed = name in self._returned or (
                    not (shard.left or shard.fault) and (pattern or name in approving)
                )
                if (placed := replace(shard, identity=self._identity(name)) if is_placed else shard).identity:
                    shards.append(placed)
            records.note(pattern, shards)


def _returned(name: str) -> SourceError:
    return SourceError(
        f"A schema {name} had left or was dropped, and this one would inherit its archive; if it is the same tenant, "
        f"run `ebbtide approve @{name}`, and otherwise give it another name."
    )


def _failing(shard: Shard, error: EbbtideError) -> Shard:
    """Never as a passing fault, or each of a thousand shards would wait to try again."""
    return replace(shard, fault=(SourceError if isinstance(error, TransientError) else type(error), str(error)))


class Roster:
    def __init__(
        self, written: Policy, asking: Asking, ledger: Callable[[], Ledger], journal_in: Callable[[str], Journal | None]
    ) -> None:
        self.fleets = {name: Fleet(written, name, ledger, journal_in) for name in written.fleets}
        self.shards = {name: fleet.muster(asking) for name, fleet in self.fleets.items()}
        self._written = written

    def policy(self) -> Policy:
        return spread(self._written, self.shards)

    def record(self) -> None:
        """Who has come and gone. A shard that cannot be recorded is left alone, since its archive could be lost."""
        for name, fleet in self.fleets.items():
            try:
                fleet.record()
            except EbbtideError as error:
                self.shards[name] = [s if s.identity or s.fault else _failing(s, error) for s in self.shards[name]]
