"""The public `Monitor`: one contract and its history, for use from Python."""

from __future__ import annotations

import os
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.settings import load_settings
from contract_ops.contracts.loader import ContractLike, as_contract
from contract_ops.model.results import Report
from contract_ops.monitor.accept_drift import AcceptedDrift, accept_findings
from contract_ops.monitor.requested_days import parse_days
from contract_ops.monitor.runner import Runner
from contract_ops.store import metrics, reports
from contract_ops.store.database import Store

if TYPE_CHECKING:
    import pandas as pd


class Monitor:
    """Evaluates one contract against its history, records the results and sends alerts.

    `store` holds the history: it is a DuckDB file's path, a PostgreSQL URL, or ":memory:".
    """

    def __init__(
        self, contract: ContractLike, store: str | os.PathLike[str] | None = None, *, server: str | None = None
    ) -> None:
        settings = load_settings(store=store and os.fspath(store), server=server)
        self._runner = Runner(as_contract(contract), Store(settings.store), settings)

    def run(
        self,
        data: Any = None,
        *,
        as_of: datetime | str | None = None,
        record: bool = True,
        object: str | None = None,
        start: date | str | None = None,
        end: date | str | None = None,
    ) -> Report:
        """Evaluate, record and alert, and return the newest report. With `record=False` nothing is stored or sent.

        With `start`, the windows from that day to `end` are evaluated again, and the last one's report is returned.
        """
        evaluated = self._runner.run(data, as_of, record, object, days=parse_days(start, end))
        if record:
            self._runner.deliver_alerts()
        if not evaluated:
            raise ContractOpsError("no closed window of the history lies in those days; choose others")
        return evaluated[-1]

    def accept(self, field: str | None = None) -> list[AcceptedDrift]:
        """Take the present drift of one field, or of all, as the new normal, and return what was accepted.

        An object's name stands for its rows as a whole. Raises `ContractOpsError` if the field is not watched.
        """
        with self._runner.store.writing() as db:
            return accept_findings(db, self._runner.history_key, [] if field is None else [field])

    def history(self) -> list[Report]:
        """Return every stored report, oldest first."""
        with self._runner.store.reading() as db:
            return reports.load_history(db, self._runner.history_key)

    def history_frame(self) -> pd.DataFrame:
        """Return every stored result, oldest first, with the columns of the store's `results` view."""
        import pandas as pd

        with self._runner.store.reading() as db:
            column_names, rows = reports.load_result_rows(db, self._runner.history_key)
        return pd.DataFrame(rows, columns=column_names)

    def metrics_frame(self) -> pd.DataFrame:
        """Return every stored value of every metric, oldest first, with the columns of the store's `metrics` view."""
        import pandas as pd

        with self._runner.store.reading() as db:
            column_names, rows = metrics.load_rows(db, metrics.Selection(self._runner.history_key))
        return pd.DataFrame(rows, columns=column_names)
