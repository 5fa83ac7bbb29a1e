"""Compose alert messages, as Slack Block Kit and as plain text for when there is no Slack."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from contract_ops.alerts.items import AlertItem, group_into_items
from contract_ops.alerts.next_steps import MUTE_LABEL, list_next_steps
from contract_ops.alerts.policy import Notice, NoticeReason, failures_known_to
from contract_ops.alerts.slack.markup import (
    MAX_COMMAND_CHARS,
    MAX_DETAIL_CHARS,
    MAX_HEADER_CHARS,
    MAX_LINE_CHARS,
    MAX_NAME_CHARS,
    escape_text,
    format_code,
    format_link,
    format_mention,
    header_block,
    section_block,
)
from contract_ops.alerts.slack.mentions import names_people
from contract_ops.common.formatting import format_duration, format_time, join_limited, pluralize, truncate
from contract_ops.model.incidents import (
    ESCALATION_AUDIENCE,
    OWNER_AUDIENCE,
    PRODUCER_AUDIENCES,
    Ending,
    Failure,
    Incident,
    Mute,
)

# With the limits on length in `slack.markup`, these keep a message within the size that Slack accepts.
MAX_ITEMS_SHOWN = 5
MAX_MENTIONS_SHOWN = 10
MAX_LINES_SHOWN = 10
MAX_CONTRACTS_SHOWN = 20
MAX_BLOCKS_CHARS = 12_500  # of JSON, which leaves room for the note that a fallback channel gets
MAX_CONTRACT_NAME_CHARS = 80  # leaves room in a title for what has happened

MessageLevel = Literal["error", "warn", "resolved", "closed"]

_EMOJI_BY_LEVEL = {"error": "🔴", "warn": "🟡", "resolved": "✅", "closed": "⚪"}


@dataclass(frozen=True)
class IncidentMessage:
    """One message about an incident."""

    level: MessageLevel
    title: str
    incident: Incident
    failures: Sequence[Failure]
    status: str | None = None  # a line under the title
    mentions: Sequence[str] = ()
    brief: bool = False  # name each failure, and leave out its details
    audience: str = OWNER_AUDIENCE
    max_items: int = MAX_ITEMS_SHOWN
    store_arguments: Sequence[str] = ()  # with which its commands find the store

    def to_slack(self) -> dict[str, Any]:
        """Return the body of the Slack message: its blocks, and the text that a push notification shows.

        One that would be too long for Slack shows fewer items.
        """
        mentions = " ".join(map(format_mention, self.mentions[:MAX_MENTIONS_SHOWN]))
        sections = [
            escape_text(self.status or "", MAX_LINE_CHARS),
            *map(self._format_item, self._shown_items),
            self._omission_note,
            "\n".join(escape_text(line, MAX_LINE_CHARS) for line in self._downstream_lines),
            "\n".join(_format_code_lines(self._next_steps)),
            mentions,
            self._format_footer(),
        ]
        header = header_block(f"{_EMOJI_BY_LEVEL[self.level]} {self.title}")
        blocks = [header, *(section_block(section) for section in sections if section)]
        if self.max_items > 1 and len(json.dumps(blocks, ensure_ascii=False)) > MAX_BLOCKS_CHARS:
            return replace(self, max_items=self.max_items - 1).to_slack()
        title = escape_text(self.title, MAX_HEADER_CHARS)
        preview = escape_text(self._preview, MAX_DETAIL_CHARS)
        return {"text": f"{title}. {preview} {mentions}".strip(), "blocks": blocks}

    def to_text(self) -> str:
        """Return the message as indented plain text."""
        lines = [self.title]
        if self.status:
            lines.append(self.status)
        for item in self._shown_items:
            heading = f"  {item.subjects} ({item.first.rule}{', warning' if item.first.is_drift_warning else ''})"
            if self.brief:
                lines.append(heading)
            else:
                lines.append(f"{heading}: {item.first.found}")
                lines += [f"    {detail}" for detail in item.details]
                code = self._name_id(item) | self._list_commands(item)
                lines += [f"    {label}: {text}" for label, text in code.items()]
        if self._omission_note:
            lines.append(f"  {self._omission_note}")
        lines += [f"  {line}" for line in self._downstream_lines]
        lines += [f"  {label}: {command}" for label, command in self._next_steps.items()]
        lines.append(f"  Owner: {self._owner}")
        lines += [f"  {label}: {url}" for label, url in self._links.items()]
        return "\n".join(lines)

    @property
    def _shown_items(self) -> Sequence[AlertItem]:
        """The items that there is room for."""
        return group_into_items(self.failures)[: self.max_items]

    @property
    def _owner(self) -> str:
        """The name of the contract's owner, or a placeholder."""
        return self.incident.terms.owner or "none named"

    @property
    def _preview(self) -> str:
        """The line that follows the title in a push notification: the status, or else the first failure."""
        if self.status:
            return self.status
        return f"{self.failures[0].subject}: {self.failures[0].found}" if self.failures else ""

    @property
    def _omission_note(self) -> str:
        """A sentence that counts the failures and symptoms that are not shown, or "" if there are none."""
        omitted = []
        if hidden := len(self.failures) - sum(len(item.failures) for item in self._shown_items):
            omitted.append(f"{hidden:,} more")
        symptoms = sum(failure.symptom and failure.failing for failure in self.incident.failures.values())
        if symptoms and not self.brief:
            omitted.append(f"{pluralize(symptoms, 'consequence')} of these")
        return f"Not shown here, but in Dagster: {' and '.join(omitted)}." if omitted else ""

    @property
    def _downstream_lines(self) -> list[str]:
        """The lines that name the contracts which fail because of the incident, and the others that it could reach."""
        affected = self.incident.affected
        can_spread = not self.brief and any(failure.fault and not failure.upstream for failure in self.failures)
        at_risk = [name for name in self.incident.dependants if can_spread and name not in affected]
        lists = {"Affected downstream": affected, "At risk downstream": at_risk}
        return [f"{label}: {join_limited(names, MAX_CONTRACTS_SHOWN)}" for label, names in lists.items() if names]

    @property
    def _next_steps(self) -> dict[str, str]:
        """The commands that answer the message, by what each is for. They are not for consumers to run."""
        if self.brief or self.audience not in PRODUCER_AUDIENCES:
            return {}
        return list_next_steps(self.incident, self.failures, self.store_arguments)

    def _name_id(self, item: AlertItem) -> dict[str, str]:
        """Return an item's id under its label, or nothing if it is the only item and the command to mute it has it."""
        return {} if len(self.failures) == 1 and MUTE_LABEL in self._next_steps else {"Id": item.first.id}

    @property
    def _links(self) -> dict[str, str]:
        """The footer's URLs by label: the first runbook, and the first failure's page in Dagster."""
        links = {}
        if runbook := next((failure.runbook for failure in self.failures if failure.runbook), None):
            links["Runbook"] = runbook
        if self.failures and self.failures[0].link:
            links["Open in Dagster"] = self.failures[0].link
        return links

    def _format_footer(self) -> str:
        """Return the markup of the last section: the links and the owner."""
        links = [format_link(url, label) for label, url in self._links.items()]
        return "  ·  ".join([*links, f"Owner: {escape_text(self._owner, MAX_NAME_CHARS)}"])

    def _list_commands(self, item: AlertItem) -> dict[str, str]:
        """Return the commands that answer an item. They are not for consumers to run."""
        return item.list_commands(self.store_arguments) if self.audience in PRODUCER_AUDIENCES else {}

    def _format_commands(self, item: AlertItem) -> list[str]:
        """Return the markup of an item's commands. Where there is no room for all its fields, they name the first."""
        for count in range(len(item.failures), 0, -1):
            commands = self._list_commands(AlertItem(item.failures[:count]))
            scope = f" (for {count} of the {len(item.failures)})" if count < len(item.failures) else ""
            lines = [f"{label}{scope}: {format_code(command)}" for label, command in commands.items()]
            if all(len(line) <= MAX_COMMAND_CHARS for line in lines):
                return lines
        return []

    def _format_item(self, item: AlertItem) -> str:
        """Return the markup of one item's section, with its runbook if that is not the footer's and is short."""
        failure = item.first
        heading = f"*{escape_text(item.subjects, MAX_NAME_CHARS)}* · {escape_text(failure.rule, MAX_NAME_CHARS)}"
        if not failure.is_error:
            heading += " · warning"
        if self.brief:
            return heading
        runbook = failure.runbook
        if runbook and runbook != self._links.get("Runbook") and len(format_link(runbook, "")) <= MAX_DETAIL_CHARS:
            heading += f" · {format_link(runbook, 'Runbook')}"
        details = [escape_text(detail, MAX_DETAIL_CHARS) for detail in item.details]
        code = [*_format_code_lines(self._name_id(item)), *self._format_commands(item)]
        return "\n".join([heading, escape_text(failure.found, MAX_LINE_CHARS), *details, *code])


def _format_code_lines(code_by_label: dict[str, str]) -> list[str]:
    """Return a line of markup for each piece of code. One that is too long is left out, as half of it would mislead."""
    lines = (f"{label}: {format_code(code)}" for label, code in code_by_label.items())
    return [line for line in lines if len(line) <= MAX_COMMAND_CHARS]


@dataclass(frozen=True)
class Notification:
    """A message that belongs to no incident and needs no acknowledgement, such as a digest."""

    audience: str
    channel: str | None
    title: str
    lines: Sequence[str]
    owner: str | None = None

    def to_slack(self) -> dict[str, Any]:
        """Return the body of the Slack message: the title, the first lines as bullets, and the owner."""
        bullets = [f"• {escape_text(line, MAX_DETAIL_CHARS)}" for line in self.lines[:MAX_LINES_SHOWN]]
        if hidden := len(self.lines) - len(bullets):
            bullets.append(f"…and {hidden:,} more.")
        title = escape_text(self.title, MAX_HEADER_CHARS)
        owner = escape_text(self.owner or "none named", MAX_NAME_CHARS)
        sections = [f"*{title}*", "\n".join(bullets), f"Owner: {owner}"]
        return {"text": title, "blocks": [section_block(section) for section in sections]}

    def to_text(self) -> str:
        """Return the title and every line as indented plain text."""
        return "\n  ".join([self.title, *self.lines])


def build_notice_message(notice: Notice, incident: Incident, at: datetime) -> IncidentMessage:
    """Return the message that announces a notice at the time `at`."""
    if notice.reason is NoticeReason.ENDED:
        return build_status_message(incident, notice.audience, [])
    name = truncate(incident.terms.name, MAX_CONTRACT_NAME_CHARS)
    alerting = incident.terms.alerting
    failures = notice.failures
    level = _worst_level(failures)
    age = format_duration(at - incident.opened_at)
    checks = pluralize(len(failures), "check")
    if notice.reason is NoticeReason.ESCALATED:
        people = [alerting.escalate_to] if alerting.escalate_to and names_people(alerting.escalate_to) else []
        status = f"Nobody has acknowledged this in {age}. React with 👀 to take it."
        return IncidentMessage(level, f"{name}: escalated, {checks} failing", incident, failures, status, people)
    if notice.reason is NoticeReason.UNREPAIRED:
        title, status = _describe_unrepaired(incident, checks)
        return IncidentMessage(level, f"{name}: {title}", incident, failures, status, audience=notice.audience)
    if notice.reason is NoticeReason.RECOVERED:
        status = "No error is left. The incident stays open for its warnings."
        return IncidentMessage("resolved", f"{name}: {checks} passing again", incident, failures, status, brief=True)
    titles = {
        NoticeReason.OPENED: f"{checks} failing",
        NoticeReason.ADDED: f"{pluralize(len(failures), 'more check')} failing",
        NoticeReason.OUTLIVED: f"{checks} still failing, no longer explained by {_name_outlived(failures)}",
        NoticeReason.NEW_BREACH: f"{checks} failing on more data",
        NoticeReason.FURTHER_ERROR: f"a further change in {checks}",
        NoticeReason.FURTHER_WARNING: f"a further change in {checks}",
        NoticeReason.REMINDER: f"{checks} still failing after {age}",
    }
    is_urgent = notice.reason not in (NoticeReason.NEW_BREACH, NoticeReason.FURTHER_WARNING)
    mentions = _list_mentions(incident, notice.audience, failures) if is_urgent else ()
    title = f"{name}: {titles[notice.reason]}{_describe_upstream(failures)}"
    return IncidentMessage(level, title, incident, failures, mentions=mentions, audience=notice.audience)


def _list_mentions(incident: Incident, audience: str, failures: Sequence[Failure]) -> Sequence[str]:
    """Return whom to mention: the owner's people, for an error whose cause is not upstream."""
    has_own_error = any(failure.is_error and not failure.upstream for failure in failures)
    return incident.terms.alerting.mention if has_own_error and audience == OWNER_AUDIENCE else ()


def _describe_upstream(failures: Sequence[Failure]) -> str:
    """Return the end of a title for failures that all have their cause upstream, and "" for any others."""
    names = [failure.upstream.name for failure in failures if failure.upstream]
    return f", downstream of {join_limited(dict.fromkeys(names))}" if names and len(names) == len(failures) else ""


def _name_outlived(failures: Sequence[Failure]) -> str:
    """Return the names of the contracts that have stopped explaining these failures."""
    return join_limited(dict.fromkeys(failure.outlived for failure in failures if failure.outlived))


def _describe_unrepaired(incident: Incident, checks: str) -> tuple[str, str]:
    """Return the title and the status line for checks that now fail only on older data.

    New data is called healthy only if every rule in the incident has passed on it.
    """
    left = [failure for failure in incident.failures.values() if not failure.is_over]
    still_bad = "The older data below is still bad. Repair it, or waive it with 'contract-ops resolve'."
    if any(failure.failing and not failure.unrepaired for failure in left):
        return f"{checks} unrepaired", f"{still_bad} Other checks still fail on new data."
    if any(failure.skipped for failure in left):
        return f"{checks} unrepaired", f"{still_bad} Not every check had new data to evaluate."
    return f"new data is healthy, {checks} unrepaired", still_bad


def build_status_message(incident: Incident, audience: str, mutes: Sequence[Mute]) -> IncidentMessage:
    """Return the message that shows the incident's present state, to replace the first one in an audience's thread."""
    name = truncate(incident.terms.name, MAX_CONTRACT_NAME_CHARS)
    failures = failures_known_to(incident, audience)
    if incident.closed_because:
        leaves_bad_data = any(failure.ending in (Ending.EXPIRED, Ending.WAIVED) for failure in failures)
        title = f"{name}: closed, not repaired" if leaves_bad_data else f"{name}: closed"
        return IncidentMessage("closed", title, incident, failures, incident.closed_because, brief=True)
    if (duration := incident.time_to_resolve) is not None:
        title = f"{name}: resolved after {format_duration(duration)}"
        status = f"Failed from {format_time(incident.opened_at)} to {format_time(incident.opened_at + duration)}."
        return IncidentMessage("resolved", title, incident, failures, status, brief=True)
    notes = [f"Acknowledged by {incident.acknowledged_by}."] if incident.acknowledged_by else []
    notes += [
        f"{mute.rule or 'Everything'} is muted by {mute.by} until {format_time(mute.until)}: {mute.reason}"
        for mute in mutes
    ]
    notes += [f"{failure.id} was dismissed by {failure.dismissal}." for failure in failures if failure.dismissal]
    title = f"{name}: {pluralize(len(failures), 'check')} failing{_describe_upstream(failures)}"
    mentions = () if notes else _list_mentions(incident, audience, failures)  # they stay until someone has answered
    level = _worst_level(failures)
    return IncidentMessage(level, title, incident, failures, " ".join(notes), mentions, audience=audience)


def _worst_level(failures: Sequence[Failure]) -> MessageLevel:
    """Return "error" if any of the failures is an error, and "warn" otherwise."""
    return "error" if any(failure.is_error for failure in failures) else "warn"


def resolve_channel(incident: Incident, audience: str) -> str | None:
    """Return an audience's Slack channel, or None if the contract names none. A consumer's audience is its channel."""
    if audience == OWNER_AUDIENCE:
        return incident.terms.channel
    if audience == ESCALATION_AUDIENCE:
        return incident.terms.alerting.escalate_to
    return audience


def append_note(body: dict[str, Any], note: str) -> dict[str, Any]:
    """Return the body of a Slack message with a note as its last section."""
    blocks = body.get("blocks", [section_block(body["text"])])
    return body | {"blocks": [*blocks, section_block(escape_text(note, MAX_DETAIL_CHARS))]}


def build_plain_message(text: str) -> dict[str, Any]:
    """Return the body of a Slack message that is one line of text, without blocks."""
    return {"text": escape_text(text, MAX_LINE_CHARS)}
