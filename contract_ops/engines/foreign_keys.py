"""Find the fields that a foreign key refers to, without reading data."""

from __future__ import annotations

from collections.abc import Sequence

from contract_ops.common.errors import ContractError, ResourceExhaustedError, SourceError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.loader import load
from contract_ops.contracts.model import Contract, FieldPath, Table, list_references
from contract_ops.engines.data_location import DataLocation
from contract_ops.model.measurements import Unmeasured


class ForeignKeyResolver:
    """Where a contract's foreign keys point: into itself, or into another contract's file."""

    def __init__(self, contract: Contract, location: DataLocation) -> None:
        self.contract, self.location = contract, location
        self._others: dict[str, Contract] = {}

    def resolve(self, targets: Sequence[str]) -> tuple[Contract, Table, list[FieldPath]]:
        """Raises ValueError."""
        found = []
        for target in targets:
            file, _, reference = target.rpartition("#")
            contract = self._other(file) if file else self.contract
            if not (resolved := contract.resolve(reference)):
                raise ValueError(
                    f"{file} has no field {quote_value(reference)}; {suggest_alternative(reference, list_references(contract.tables))}"
                )
            found.append((contract, resolved))
        contract, first = found[0]
        if any(resolved.table is not first.table for _, resolved in found):
            raise ValueError("the fields of 'to' must all be in one object")
        return contract, first.table, [each.field_path for _, each in found]

    def location_of(self, other: Contract) -> DataLocation:
        ours = self.location.server.name if self.location.server else None
        return DataLocation.for_contract(other, ours if any(server.name == ours for server in other.servers) else None)

    def explain_error(self, error: SourceError | ValueError) -> Unmeasured:
        if isinstance(error, ValueError | ResourceExhaustedError):
            return Unmeasured(str(error))
        # A producer who checks a batch may have no way to reach the tables that it refers to.
        reason = f"the object that it refers to could not be read: {error}"
        return Unmeasured(reason, "error" if self.location.batches is None else "skip")

    def _other(self, file: str) -> Contract:
        if file not in self._others:
            try:
                self._others[file] = load(self.contract.path.parent / file.removeprefix("file://"))
            except ContractError as error:  # its problems would quote a file that may be no contract at all
                raise ValueError(f"{error.file} cannot be loaded; check the path, and lint that contract") from None
        return self._others[file]
