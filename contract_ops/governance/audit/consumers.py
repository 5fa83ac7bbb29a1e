"""Who reads each field: by the consumers' own word, and by their SQL."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta

from contract_ops.common.formatting import format_duration, join_limited, pluralize, quote_value, truncate
from contract_ops.contracts.model import Consumer, Contract, Field, iter_field_paths
from contract_ops.contracts.usage import consumer_uses, is_within
from contract_ops.governance.audit.column_usage import Reading
from contract_ops.governance.audit.findings import AuditFinding, FieldKey, FieldUse
from contract_ops.governance.audit.query_logs import Workload
from contract_ops.rules import formats

UNREAD = timedelta(days=30)
_MONEY = re.compile(
    r"cent|euro|dollar|pound|pence|penn(y|ies)|yen|franc|rupee|money|currency|minor unit|[$€£¥]", re.IGNORECASE
)


class Usage:
    def __init__(self, contract: Contract, queries: Workload, readings: dict[str, Reading]) -> None:
        self.contract, self.queries = contract, queries
        self.fields = {
            (t.name, chain[-1].path): chain[-1] for t in contract.tables for chain in iter_field_paths(t.fields)
        }
        self.by_reader: dict[str, set[FieldKey]] = defaultdict(set)
        self.runs: Counter[FieldKey] = Counter()
        self.critical: set[FieldKey] = set()
        self.maybe: set[FieldKey] = set()
        self.unparsed: Counter[str] = Counter()
        self._spellings: dict[str, str] = {}
        for query in queries.queries:
            old = query.last_run and queries.log_end and queries.log_end - query.last_run > UNREAD
            if old or not (reading := readings.get(query.text)):
                continue
            if reading.read:
                self.by_reader[self._registered(query.reader)] |= reading.read
            self.runs.update(dict.fromkeys(reading.read, query.runs))
            self.critical |= reading.critical
            self.maybe |= reading.maybe
            if not reading.understood:
                self.unparsed[truncate(query.shape.strip(), 200)] += query.runs

    @property
    def is_complete(self) -> bool:
        """Whether the queries can show that a field is unread. Those that never touch the contract are about others."""
        first, last = self.queries.log_start, self.queries.log_end
        return bool(self.by_reader) and (
            self.queries.has_sql_files or bool(first and last and last - first >= UNREAD - timedelta(days=1))
        )

    def readers(self, name: FieldKey) -> set[str]:
        """A consumer that lists no `uses` uses everything, unless its queries show what."""
        declared = (
            c
            for c in self.contract.consumers
            if c.uses is not None or not (self.is_complete and c.name in self.by_reader)
        )
        return {c.name for c in declared if consumer_uses(self.contract, c, *name)} | {
            who for who, read in self.by_reader.items() if name in read
        }

    def use(self, name: FieldKey) -> FieldUse:
        if self.readers(name):
            return "critical" if name in self.critical or _is_money(self.fields[name]) else "read"
        known = self.is_complete if self.queries.queries else bool(self.contract.consumers)
        doubted = any(
            table == name[0] and (is_within(path, name[1]) or is_within(name[1], path)) for table, path in self.maybe
        )
        return "unused" if known and not doubted else "unknown"

    def observed(self, earlier: Sequence[Consumer]) -> list[Consumer]:
        """A use that was seen earlier stays, while a query that is not understood may be that use."""
        doubted = set(map(".".join, self.maybe))
        found = {who: set(map(".".join, read)) for who, read in self.by_reader.items()}
        for reader in earlier:
            found.setdefault(reader.name, set()).update(doubted.intersection(reader.uses or ()))
        return [Consumer(name=who, uses=tuple(sorted(read))) for who, read in sorted(found.items()) if read]

    def remarks(self) -> Iterator[str]:
        yield from self.queries.remarks
        first, last = self.queries.log_start, self.queries.log_end
        if not self.queries.queries:
            yield "with no queries, use is only what the consumers declare, and no removal is proposed; pass --queries"
        elif not self.by_reader:
            yield "no query reads this contract's objects, so use is unknown; check the tables' names and --dialect"
        elif not self.is_complete:
            covered = format_duration(last - first) if first and last else "no time"
            yield f"the log covers {covered}, and a field counts as unused only after {format_duration(UNREAD)}"
        if self.unparsed:
            yield f"{self.unparsed.total():,} of the queries could not be parsed; fields in them are unknown"

    def findings(self) -> Iterator[AuditFinding]:
        registered = {consumer.name: consumer for consumer in self.contract.consumers}
        for who, read in sorted(self.by_reader.items()):
            consumer = registered.get(who)
            if not consumer and _plain(who) != _plain(self.contract.team or ""):
                yield AuditFinding(
                    "unregistered_reader",
                    who,
                    f"{quote_value(who)} reads {_paths(read)}, and is no registered consumer; add it",
                )
            elif consumer and consumer.uses is not None:
                extra = {name for name in read if not consumer_uses(self.contract, consumer, *name)}
                idle = (
                    {name for name in self.fields if consumer_uses(self.contract, consumer, *name)} - read - self.maybe
                    if self.is_complete
                    else set()
                )
                if parts := [
                    f"{words} {_paths(names)}"
                    for words, names in (("also reads", extra), ("no longer reads", idle))
                    if names
                ]:
                    yield AuditFinding(
                        "outdated_uses", who, f"{quote_value(who)} {' and '.join(parts)}; correct its 'uses'"
                    )
        if not registered:
            readers = (
                f", though it has {pluralize(len(self.by_reader), 'reader')}"
                if self.by_reader
                else "; if nobody reads it, retire it"
            )
            yield AuditFinding("no_consumer", self.contract.id, f"the contract has no registered consumer{readers}")

    def _registered(self, reader: str) -> str:
        """A database user goes for the consumer of that name, or for the only one of a team of that name."""
        for attribute in ("name", "team"):
            alike = [c.name for c in self.contract.consumers if _plain(getattr(c, attribute) or "") == _plain(reader)]
            if len(alike) == 1:
                return alike[0]
        return self._spellings.setdefault(reader.casefold(), reader)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.partition("@")[0].casefold())


def _paths(names: set[FieldKey]) -> str:
    return join_limited(sorted(path for _, path in names), 8)


def _is_money(field: Field) -> bool:
    unit = re.sub("percent|per cent|centi", "", (field.unit or "").lower())
    return bool(unit) and bool(_MONEY.search(unit) or unit.upper() in formats.load_codes("iso4217"))
