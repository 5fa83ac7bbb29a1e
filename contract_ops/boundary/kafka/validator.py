"""Evaluate a micro-batch of decoded messages, by writing it to a JSON Lines file and opening that as a batch."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from contract_ops.boundary.batch import UnreadableParentError, malformed_violation, open_batch
from contract_ops.boundary.kafka.producer import MAX_REASON_CHARACTERS
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import truncate
from contract_ops.common.settings import load_settings
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.rules.row_level import Violation
from contract_ops.sources.kafka.payloads import MalformedMessageError

DecodedMessage = str | MalformedMessageError | None  # a line of JSON, the reason why there is none, or a tombstone
ViolationsByIndex = dict[int, list[Violation]]  # of the rejected messages only

# The byte order mark fixes the encoding and the line fixes the format, so no payload changes how the others are read.
_PREAMBLE = "\ufeffnull\n"
_FIRST_MESSAGE_LINE = 2

log = logging.getLogger(__name__)


class MessageValidator:
    """Finds the messages that break one object's rules. It keeps its temporary file in `folder`."""

    def __init__(self, contract: Contract, server: Server, table: Table, folder: Path) -> None:
        self._contract = contract
        self._table = table
        self._file = folder / "messages.jsonl"
        self._settings = load_settings(server=server.name)
        self._last_remarks: list[str] = []

    def check_contract(self) -> None:
        """Raise `ContractOpsError` if not even an empty record can be evaluated, for which no message is to blame."""
        self._evaluate_records(["{}"])

    def validate(self, messages: Sequence[DecodedMessage], start: int = 0) -> Iterator[tuple[range, ViolationsByIndex]]:
        """Yield consecutive ranges of message indexes, counted from `start`, each with the violations in it.

        Usually one range covers all the messages. One that cannot be evaluated is halved until the message that causes
        the error is alone, and that message is rejected as malformed.
        """
        records = {index: message for index, message in enumerate(messages, start) if isinstance(message, str)}
        try:
            by_record = self._evaluate_records(list(records.values())) if records else {}
        except UnreadableParentError:
            raise
        except ContractOpsError as error:
            if len(records) > 1:
                half = len(messages) // 2
                yield from self.validate(messages[:half], start)
                yield from self.validate(messages[half:], start + half)
                return
            self.check_contract()
            by_record = {0: [self._error_as_violation(error)]}
        record_indexes = list(records)
        violations = {record_indexes[number]: of_record for number, of_record in by_record.items()}
        for index, message in enumerate(messages, start):
            if isinstance(message, MalformedMessageError):
                violations[index] = [malformed_violation(self._table, str(message))]
        yield range(start, start + len(messages)), violations

    def _evaluate_records(self, records: list[str]) -> ViolationsByIndex:
        """Return the violations of lines of JSON, by their index. Remarks are logged whenever they change."""
        try:
            with self._file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines([_PREAMBLE, "\n".join(records), "\n"])
            with open_batch(self._contract, self._file, self._table.name, self._settings, datetime.now(UTC)) as batch:
                by_line = batch.violations_by_row()
        finally:
            self._file.unlink(missing_ok=True)
        if batch.remarks and batch.remarks != self._last_remarks:
            log.warning("%s", "\n".join(batch.remarks))
        self._last_remarks = batch.remarks
        return {
            line - _FIRST_MESSAGE_LINE: violations
            for line, violations in by_line.items()
            if line >= _FIRST_MESSAGE_LINE
        }

    def _error_as_violation(self, error: ContractOpsError) -> Violation:
        """Return the violation of a message that could not be evaluated, without the temporary file's name."""
        reason = str(error).replace(str(self._file), "the message")
        return malformed_violation(self._table, truncate(reason, MAX_REASON_CHARACTERS))
