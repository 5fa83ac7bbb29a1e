"""Link to the Dagster jobs that answer a failure, with their Launchpad filled in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

import yaml

from contract_ops.model.incidents import Incident
from contract_ops.model.results import HistoryKey, Result
from contract_ops.reporting.dagster_names import CHECK_JOB_ROLE, definition_name
from contract_ops.reporting.escaping import escape_markdown

_ASK_FOR_NAME = "by: someone in Dagster # your name"
_MUTE_SCOPE = "# This mutes every check of the contract."
_RESOLVE_SCOPE = "# This waives the known bad rows of every check."


@dataclass(frozen=True)
class ActionLinks:
    """Writes the Markdown links that act on one contract. `asset` is its asset's key, with slashes."""

    history_key: HistoryKey
    asset: str

    def to_answer(self, incident: Incident | None, failures: Sequence[Result], check: str | None = None) -> str:
        """Return a line of every link that applies to these failures, which are worst first.

        Without an incident, they can only be checked again. With `check`, a mute is of that asset check alone. A link
        that acts on more, or on something else, than the page names says so.
        """
        job = definition_name(self.asset.rpartition("/")[2], CHECK_JOB_ROLE)
        recheck = f"[Re-check]({_job_url(job)}/playground)"
        if not incident:
            return recheck
        muted = {"rule": check} if check else {}
        mute_scope = [] if check else [_MUTE_SCOPE]
        links = [] if incident.acknowledged_at else [self._link("Acknowledge", {}, _ASK_FOR_NAME)]
        links.append(
            self._link("Mute", muted | {"for": "P1D"}, "reason: # why it may wait", _ASK_FOR_NAME, *mute_scope)
        )
        if finding := next((failure for failure in failures if failure.is_drift_finding), None):
            ask_for_reason = "reason: # why it is a false alarm"
            accept = self._link("Accept", {"field": finding.drift_subject})
            dismiss = self._link("Dismiss", {"rule": finding.rule_id}, ask_for_reason, _ASK_FOR_NAME)
            subject = escape_markdown(finding.field or finding.drift_subject)
            links += [accept, dismiss] if len(failures) == 1 else [f"{accept} or {dismiss} the drift of {subject}"]
        links.append(self._link("Resolve", {}, "reason: # why the bad rows may stay", _ASK_FOR_NAME, _RESOLVE_SCOPE))
        return " · ".join([*links, recheck])

    def _link(self, action: str, config: Mapping[str, str], *lines_to_complete: str) -> str:
        """Return a link to an action's job. Dagster launches none until each empty value is filled in."""
        key = self.history_key
        contract = key.contract if key.major == 1 else f"{key.contract}@{key.major}"
        known = yaml.safe_dump({"contract": contract, **config}, sort_keys=False, allow_unicode=True)
        run_config = quote(known + "\n".join(lines_to_complete), safe="")
        return f"[{action}]({_job_url(f'contract_{action.lower()}')}/playground/setup?config={run_config})"


def _job_url(job: str) -> str:
    """Return the path at which the Dagster UI finds a job, in whichever code location has it."""
    return f"/guess/{job}"
