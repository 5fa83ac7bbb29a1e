"""The assets of a contract with `deadLetter`: for each object, one of its accepted rows and one of its dead letters."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg

from contract_ops.common.errors import ContractOpsError, SourceError
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, Table
from contract_ops.model.results import Result
from contract_ops.reporting.dagster_names import to_identifier
from contract_ops.reporting.escaping import escape_markdown
from contract_ops.rules.results import make_result
from contract_ops.rules.row_level import rejection_rate_rule


@dataclass(frozen=True)
class BoundaryAssets:
    """The two assets into which one object's rows are split. Each is a Parquet file in the boundary folder."""

    contract: Contract
    table: Table
    contract_key: dg.AssetKey
    settings: Settings

    @property
    def accepted_key(self) -> dg.AssetKey:
        """The key of the asset of accepted rows."""
        return self._key("accepted")

    @property
    def dead_letters_key(self) -> dg.AssetKey:
        """The key of the asset of dead letters."""
        return self._key("dead_letters")

    def specs(self, group: str) -> list[dg.AssetSpec]:
        """Return the specs of both assets, which depend on the contract's."""
        name = escape_markdown(self.table.name)
        descriptions = {
            self.accepted_key: f"The rows of {name} that keep the contract.",
            self.dead_letters_key: f"The rows of {name} that do not.",
        }
        return [
            dg.AssetSpec(
                key,
                deps=[self.contract_key],
                description=description,
                group_name=group,
                skippable=True,
                metadata={"dagster/uri": str(self._path(key))},
            )
            for key, description in descriptions.items()
        ]

    def unsplit_rate(self) -> Result:
        """Return the rejection rate's result in a run that does not split the rows."""
        rule = rejection_rate_rule(self.contract, self.table)
        return make_result(rule, "skip", "the rows were not split in this run")

    def split_rows(self, selected: Collection[dg.AssetKey]) -> tuple[Result, list[dg.MaterializeResult[None]]]:
        """Split the object's rows, and return the rejection rate and the materializations of the selected assets.

        Accepted rows that are held back are not materialized. An error is returned in the rate's result, not raised.
        """
        from contract_ops.boundary.split import split_to_files

        rule = rejection_rate_rule(self.contract, self.table)
        try:
            split = split_to_files(
                self.contract,
                None,
                self.table.name,
                self._path(self.accepted_key),
                self._path(self.dead_letters_key),
                self.settings,
                datetime.now(UTC),
            )
        except SourceError:
            return make_result(rule, "skip", "the source could not be read"), []
        except (ContractOpsError, OSError) as error:
            return make_result(rule, "error", f"the rows could not be split: {error}"), []
        rows_written = {self.dead_letters_key: split.counts["rejected"]}
        if not split.blockers:
            rows_written[self.accepted_key] = split.counts["accepted"]
        return split.rejection_rate, [
            dg.MaterializeResult(asset_key=key, metadata={"dagster/row_count": rows})
            for key, rows in rows_written.items()
            if key in selected
        ]

    def _key(self, suffix: str) -> dg.AssetKey:
        """Return the contract's key with a suffix, which includes the object's name if the contract has several."""
        *prefix, name = self.contract_key.path
        if len(self.contract.tables) > 1:
            name += f"_{to_identifier(self.table.name)}"
        return dg.AssetKey([*prefix, f"{name}_{suffix}"])

    def _path(self, key: dg.AssetKey) -> Path:
        """Return the file that holds one of the two assets."""
        return Path(self.settings.boundary_folder, f"{key.path[-1]}.parquet")


def build_boundary_assets(contract: Contract, contract_key: dg.AssetKey, settings: Settings) -> list[BoundaryAssets]:
    """Return the pair of assets of each object that has fields, or none if the contract has no `deadLetter`."""
    if not contract.dead_letter:
        return []
    return [BoundaryAssets(contract, table, contract_key, settings) for table in contract.tables if table.fields]
