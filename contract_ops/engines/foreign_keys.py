"""Find the fields that a foreign key refers to, without reading data."""

from __future__ import annotations

from collections.abc import Sequence

from contract_ops.common.errors import ContractError, ResourceExhaustedError, SourceError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.loader import load
from contract_ops.contracts.model import Contract, FieldPath, ResolvedField, Table, list_references
from contract_ops.engines.data_location import DataLocation
from contract_ops.model.measurements import Unmeasured


class UnusableTargetError(ValueError):
    """What a foreign key refers to does not exist, or cannot be compared with. The message says why."""


class ForeignKeyResolver:
    """Follows one contract's foreign keys, which point into the same contract or into another contract's file."""

    def __init__(self, contract: Contract, location: DataLocation) -> None:
        self.contract = contract
        self.location = location
        self._contracts_by_file: dict[str, Contract] = {}

    def resolve(self, targets: Sequence[str]) -> tuple[Contract, Table, list[FieldPath]]:
        """Return the contract, the object and the fields that a foreign key's targets name.

        Raises UnusableTargetError if one cannot be found, or if they are not all in one object.
        """
        contracts, fields = zip(*(self._resolve_target(target) for target in targets), strict=True)
        table = fields[0].table
        if any(resolved.table is not table for resolved in fields):
            raise UnusableTargetError("the fields of 'to' must all be in one object")
        return contracts[0], table, [resolved.field_path for resolved in fields]

    def location_of(self, other: Contract) -> DataLocation:
        """Locate another contract's data: on its server of the same name as ours, else on its default server."""
        server_name = self.location.server_name
        has_same_server = any(server.name == server_name for server in other.servers)
        return DataLocation.for_contract(other, server_name if has_same_server else None)

    def explain_error(self, error: SourceError | ValueError) -> Unmeasured:
        """Turn a failure to reach the object that a rule refers to into the reason why the rule is unmeasured."""
        if isinstance(error, ValueError | ResourceExhaustedError):
            return Unmeasured(str(error))
        # A producer who checks a batch may have no way to reach the tables that it refers to.
        reason = f"the object that it refers to could not be read: {error}"
        return Unmeasured(reason, "error" if self.location.batches is None else "skip")

    def _resolve_target(self, target: str) -> tuple[Contract, ResolvedField]:
        """Find the field that `object.field` or `file#object.field` names. Raises UnusableTargetError."""
        file, _, reference = target.rpartition("#")
        contract = self._load_contract(file) if file else self.contract
        resolved = contract.resolve(reference)
        if resolved is None:
            suggestion = suggest_alternative(reference, list_references(contract.tables))
            raise UnusableTargetError(f"{file} has no field {quote_value(reference)}; {suggestion}")
        return contract, resolved

    def _load_contract(self, file: str) -> Contract:
        """Load another contract once, by its path relative to ours. Raises UnusableTargetError."""
        if file not in self._contracts_by_file:
            try:
                self._contracts_by_file[file] = load(self.contract.path.parent / file.removeprefix("file://"))
            except ContractError as error:  # its problems would quote a file that may be no contract at all
                problem = f"{error.file} cannot be loaded; check the path, and lint that contract"
                raise UnusableTargetError(problem) from None
        return self._contracts_by_file[file]
