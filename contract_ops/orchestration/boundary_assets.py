"""For a contract with `deadLetter`: an asset of each object's accepted rows, and one of its dead letters."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg

from contract_ops.common.errors import ContractOpsError, SourceError
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, Table
from contract_ops.model.results import Result
from contract_ops.reporting import escaping
from contract_ops.reporting.dagster_names import to_identifier
from contract_ops.rules.results import make_result
from contract_ops.rules.row_level import rejection_rate_rule


@dataclass(frozen=True)
class BoundaryAssets:
    contract: Contract
    table: Table
    parent: dg.AssetKey
    settings: Settings

    def key(self, role: str) -> dg.AssetKey:
        middle = f"_{to_identifier(self.table.name)}" if len(self.contract.tables) > 1 else ""
        return dg.AssetKey([*self.parent.path[:-1], f"{self.parent.path[-1]}{middle}_{role}"])

    def path(self, role: str) -> Path:
        return Path(self.settings.boundary_folder, f"{self.key(role).path[-1]}.parquet")

    def specs(self, group: str) -> Iterator[dg.AssetSpec]:
        name = escaping.escape_markdown(self.table.name)
        for role, words in {
            "accepted": f"The rows of {name} that keep the contract.",
            "dead_letters": f"The rows of {name} that do not.",
        }.items():
            yield dg.AssetSpec(
                self.key(role),
                deps=[self.parent],
                description=words,
                group_name=group,
                skippable=True,
                metadata={"dagster/uri": str(self.path(role))},
            )

    def run(self, selected: Collection[dg.AssetKey], checked: bool) -> tuple[Result, list[dg.MaterializeResult[None]]]:
        """The rejection rate, and what was written. Accepted rows that are held back are not materialized."""
        from contract_ops.boundary.split import split_to_files

        rule, accepted, letters = (
            rejection_rate_rule(self.contract, self.table),
            self.key("accepted"),
            self.key("dead_letters"),
        )
        if not (checked or accepted in selected or letters in selected):
            return make_result(rule, "skip", "the rows were not split in this run"), []
        try:
            outcome = split_to_files(
                self.contract,
                None,
                self.table.name,
                self.path("accepted"),
                self.path("dead_letters"),
                self.settings,
                datetime.now(UTC),
            )
        except SourceError:
            return make_result(rule, "skip", "the source could not be read"), []
        except (ContractOpsError, OSError) as error:
            return make_result(rule, "error", f"the rows could not be split: {error}"), []
        written = {letters: outcome.counts["rejected"]} | (
            {} if outcome.blockers else {accepted: outcome.counts["accepted"]}
        )
        return outcome.rejection_rate, [
            dg.MaterializeResult(asset_key=key, metadata={"dagster/row_count": rows})
            for key, rows in written.items()
            if key in selected
        ]


def boundaries(contract: Contract, parent: dg.AssetKey, settings: Settings) -> list[BoundaryAssets]:
    return [
        BoundaryAssets(contract, table, parent, settings)
        for table in contract.tables
        if contract.dead_letter and table.fields
    ]
