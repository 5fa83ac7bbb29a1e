"""Work out who reads each field of a contract, from what its consumers declare and from their SQL."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta

from contract_ops.common.formatting import format_duration, join_limited, pluralize, quote_value, truncate
from contract_ops.contracts.model import Consumer, Contract, Field, FieldKey, iter_field_paths
from contract_ops.contracts.usage import consumer_uses, is_within
from contract_ops.governance.audit.findings import AuditFinding, FieldUse
from contract_ops.governance.audit.query_logs import Query, Workload
from contract_ops.governance.column_usage import QueryAnalysis
from contract_ops.rules import formats

UNUSED_AFTER = timedelta(days=30)  # without a query that reads the field

_MIN_COMPLETE_LOG_SPAN = UNUSED_AFTER - timedelta(days=1)  # from the first to the last run of 30 daily ones
_MAX_SHOWN_QUERY_CHARACTERS = 200
_MAX_SHOWN_FIELDS = 8
_MONEY_UNIT = re.compile(
    r"cent|euro|dollar|pound|pence|penn(y|ies)|yen|franc|rupee|money|currency|minor unit|[$€£¥]", re.IGNORECASE
)


class ContractUsage:
    """The use of one contract's fields. `analyses` says what each query reads of them, by the query's text."""

    def __init__(self, contract: Contract, workload: Workload, analyses: dict[str, QueryAnalysis]) -> None:
        self.contract = contract
        self.workload = workload
        self.fields: dict[FieldKey, Field] = {
            (table.name, field_path[-1].path): field_path[-1]
            for table in contract.tables
            for field_path in iter_field_paths(table.fields)
        }
        self.fields_by_reader: dict[str, set[FieldKey]] = defaultdict(set)
        self.runs_by_field: Counter[FieldKey] = Counter()
        self.unparsed_runs: Counter[str] = Counter()  # by query shape
        self._critical: set[FieldKey] = set()
        self._possibly_read: set[FieldKey] = set()
        self._first_spellings: dict[str, str] = {}  # of the readers' names, by their folded case
        for query in workload.queries:
            if query.text in analyses and self._is_recent(query):
                self._add_query(query, analyses[query.text])

    @property
    def is_complete(self) -> bool:
        """Whether the queries are enough to show that a field is unused.

        That takes `.sql` files or a long enough log. Queries that never touch the contract show nothing about it.
        """
        if not self.fields_by_reader:
            return False
        log_span = self._log_span
        return self.workload.has_sql_files or (log_span is not None and log_span >= _MIN_COMPLETE_LOG_SPAN)

    def readers_of(self, key: FieldKey) -> set[str]:
        """Return the names of the consumers that declare a use of the field, and of the readers of it in queries."""
        declared = {
            consumer.name
            for consumer in self.contract.consumers
            if self._is_declaration_used(consumer) and consumer_uses(self.contract, consumer, *key)
        }
        return declared | {reader for reader, fields in self.fields_by_reader.items() if key in fields}

    def classify(self, key: FieldKey) -> FieldUse:
        """Return how the field is used. It is critical if a reader joins, filters or groups by it, or it is money."""
        if self.readers_of(key):
            return "critical" if key in self._critical or _is_money(self.fields[key]) else "read"
        has_evidence = self.is_complete if self.workload.queries else bool(self.contract.consumers)
        return "unused" if has_evidence and not self._is_possibly_read(key) else "unknown"

    def observed_consumers(self, earlier: Sequence[Consumer]) -> list[Consumer]:
        """Return the readers in the queries as consumers, each with the fields that it reads.

        A use that an earlier audit saw is kept as long as a query that is not understood may be that use.
        """
        possibly_read = set(map(".".join, self._possibly_read))
        uses_by_reader = {reader: set(map(".".join, fields)) for reader, fields in self.fields_by_reader.items()}
        for consumer in earlier:
            uses_by_reader.setdefault(consumer.name, set()).update(possibly_read.intersection(consumer.uses or ()))
        return [Consumer(name=name, uses=tuple(sorted(uses))) for name, uses in sorted(uses_by_reader.items()) if uses]

    def remarks(self) -> Iterator[str]:
        """Yield remarks on what the queries cannot show."""
        yield from self.workload.remarks
        if not self.workload.queries:
            yield "with no queries, use is only what the consumers declare, and no removal is proposed; pass --queries"
        elif not self.fields_by_reader:
            yield "no query reads this contract's objects, so use is unknown; check the tables' names and --dialect"
        elif not self.is_complete:
            covered = "no time" if self._log_span is None else format_duration(self._log_span)
            yield f"the log covers {covered}, and a field counts as unused only after {format_duration(UNUSED_AFTER)}"
        if self.unparsed_runs:
            yield f"{self.unparsed_runs.total():,} of the queries could not be parsed; fields in them are unknown"

    def findings(self) -> Iterator[AuditFinding]:
        """Yield a finding for each difference between the registered consumers and the readers in the queries."""
        registered = {consumer.name: consumer for consumer in self.contract.consumers}
        for reader, fields in sorted(self.fields_by_reader.items()):
            if reader in registered:
                yield from self._outdated_uses_findings(registered[reader], fields)
            elif not _is_same_name(reader, self.contract.team):  # the producing team is no consumer
                message = f"{quote_value(reader)} reads {_format_paths(fields)}, and is no registered consumer; add it"
                yield AuditFinding("unregistered_reader", reader, message)
        if not registered:
            if self.fields_by_reader:
                detail = f", though it has {pluralize(len(self.fields_by_reader), 'reader')}"
            else:
                detail = "; if nobody reads it, retire it"
            yield AuditFinding("no_consumer", self.contract.id, f"the contract has no registered consumer{detail}")

    @property
    def _log_span(self) -> timedelta | None:
        """The time from the first logged run to the last, or None if no run has a time."""
        if self.workload.log_start and self.workload.log_end:
            return self.workload.log_end - self.workload.log_start
        return None

    def _is_recent(self, query: Query) -> bool:
        """Return whether the query still counts as a use: it ran near the end of the log, or has no date."""
        if query.last_run and self.workload.log_end:
            return self.workload.log_end - query.last_run <= UNUSED_AFTER
        return True

    def _add_query(self, query: Query, analysis: QueryAnalysis) -> None:
        """Count what one query reads."""
        if analysis.read:
            self.fields_by_reader[self._reader_name(query.reader)] |= analysis.read
        self.runs_by_field.update(dict.fromkeys(analysis.read, query.runs))
        self._critical |= analysis.critical
        self._possibly_read |= analysis.possibly_read
        if not analysis.is_understood:
            self.unparsed_runs[truncate(query.shape.strip(), _MAX_SHOWN_QUERY_CHARACTERS)] += query.runs

    def _reader_name(self, user: str) -> str:
        """Return the name under which a database user's queries are counted.

        It is the consumer of that name, or the only consumer of a team of that name. Failing both, it is the user's
        name, in the upper and lower case in which it was first seen.
        """
        by_name = [consumer for consumer in self.contract.consumers if _is_same_name(user, consumer.name)]
        by_team = [consumer for consumer in self.contract.consumers if _is_same_name(user, consumer.team)]
        for matches in (by_name, by_team):
            if len(matches) == 1:
                return matches[0].name
        return self._first_spellings.setdefault(user.casefold(), user)

    def _is_declaration_used(self, consumer: Consumer) -> bool:
        """Return whether to believe a consumer's declaration.

        One that lists no `uses` counts as using every field, unless its queries show which it uses.
        """
        return consumer.uses is not None or not (self.is_complete and consumer.name in self.fields_by_reader)

    def _is_possibly_read(self, key: FieldKey) -> bool:
        """Return whether a query that is not understood may read the field, one of its members, or its parent."""
        object_name, path = key
        return any(
            other_object == object_name and (is_within(other_path, path) or is_within(path, other_path))
            for other_object, other_path in self._possibly_read
        )

    def _outdated_uses_findings(self, consumer: Consumer, read: set[FieldKey]) -> Iterator[AuditFinding]:
        """Yield a finding if a consumer lists `uses` that differ from the fields that its queries read."""
        if consumer.uses is None:
            return
        differences = []
        if undeclared := {key for key in read if not consumer_uses(self.contract, consumer, *key)}:
            differences.append(f"also reads {_format_paths(undeclared)}")
        if self.is_complete:
            declared = {key for key in self.fields if consumer_uses(self.contract, consumer, *key)}
            if unread := declared - read - self._possibly_read:
                differences.append(f"no longer reads {_format_paths(unread)}")
        if differences:
            message = f"{quote_value(consumer.name)} {' and '.join(differences)}; correct its 'uses'"
            yield AuditFinding("outdated_uses", consumer.name, message)


def _is_same_name(user: str, name: str | None) -> bool:
    """Return whether a database user has this name, apart from case, punctuation and an email domain."""

    def simplify(text: str) -> str:
        return re.sub(r"[\W_]", "", text.partition("@")[0].casefold())

    return simplify(user) == simplify(name or "")


def _format_paths(keys: set[FieldKey]) -> str:
    """Return the first few of the fields' paths, in alphabetical order."""
    return join_limited(sorted(path for _, path in keys), _MAX_SHOWN_FIELDS)


def _is_money(field: Field) -> bool:
    """Return whether the field's unit is a currency, by its name, its symbol or its ISO 4217 code."""
    unit = re.sub("percent|per cent|centi", "", (field.unit or "").lower())  # these would match "cent"
    return bool(unit) and bool(_MONEY_UNIT.search(unit) or unit.upper() in formats.load_codes("iso4217"))
