"""Judge a micro-batch of decoded messages by the same predicates as a file."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from contract_ops.boundary.batch import open_batch
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import truncate
from contract_ops.common.settings import load_settings
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.rules.row_level import Violation
from contract_ops.sources.kafka.payloads import MalformedMessageError

Decoded = str | MalformedMessageError | None  # a line of JSON, why there is none, or a tombstone
Verdicts = dict[int, list[Violation]]  # of the rejected messages, by position

# The mark fixes the encoding and the line fixes the form, so that no payload can change how the others are read.
_PREAMBLE = "\ufeffnull\n"
_FIRST_LINE = 2

log = logging.getLogger(__name__)


class MessageValidator:
    def __init__(self, contract: Contract, server: Server, table: Table, folder: Path) -> None:
        self._contract, self._table, self._file = contract, table, folder / "messages.jsonl"
        self._settings = load_settings(server=server.name)
        self._remarks: list[str] = []

    def rehearse(self) -> None:
        """Raises if the contract can judge no record at all, for which no message is to blame."""
        self._broken(["{}"])

    def verdicts(self, batch: Sequence[Decoded], start: int = 0) -> Iterator[tuple[range, Verdicts]]:
        """Consecutive spans of the batch. One that cannot be judged is halved until the message at fault is alone."""
        span = range(start, start + len(batch))
        positions = [at for at, each in zip(span, batch, strict=True) if isinstance(each, str)]
        try:
            lines = self._broken([each for each in batch if isinstance(each, str)]) if positions else {}
        except ContractOpsError as error:
            if len(positions) > 1:
                half = len(batch) // 2
                yield from self.verdicts(batch[:half], start)
                yield from self.verdicts(batch[half:], start + half)
                return
            self.rehearse()
            lines = {0: [self._malformed(truncate(str(error).replace(str(self._file), "the message"), 500))]}
        found = {positions[line]: broken for line, broken in lines.items()}
        for at, each in zip(span, batch, strict=True):
            if isinstance(each, MalformedMessageError):
                found[at] = [self._malformed(str(each))]
        yield span, found

    def _broken(self, lines: list[str]) -> Verdicts:
        try:
            with self._file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines([_PREAMBLE, "\n".join(lines), "\n"])
            with open_batch(self._contract, self._file, self._table.name, self._settings, datetime.now(UTC)) as batch:
                broken = batch.broken()
        finally:
            self._file.unlink(missing_ok=True)
        if batch.remarks and batch.remarks != self._remarks:
            log.warning("%s", "\n".join(batch.remarks))
        self._remarks = batch.remarks
        return {line - _FIRST_LINE: each for line, each in broken.items() if line >= _FIRST_LINE}

    def _malformed(self, reason: str) -> Violation:
        return Violation(f"{self._table.name}.wellFormed", None, "wellFormed", reason)
