"""What a notice says: as Slack Block Kit, and as plain text for when there is no Slack."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from contract_ops.alerts.policy import Notice, NoticeReason, failures_known_to, is_user_or_group
from contract_ops.common.formatting import format_duration, format_time, join_limited, pluralize, truncate
from contract_ops.model.incidents import ESCALATION_AUDIENCE, OWNER_AUDIENCE, Failure, Incident, Mute
from contract_ops.reporting.dagster_names import is_web_url
from contract_ops.reporting.terminal import escape_control_chars

# With these a message stays under Slack's 3,000 characters a section and about 13,000 in all, whatever the data.
MAX_FAILURES_SHOWN, MAX_MENTIONS_SHOWN, MAX_LINES_SHOWN = 5, 10, 10
_HEADER, _NAME, _LINE, _DETAIL, _URL = 150, 150, 700, 250, 1000

_SIGNS = {"error": "🔴", "warn": "🟡", "resolved": "✅"}
_MARKUP = re.compile(r"[*~`]|(?<!\w)_|_(?!\w)")
_SOFT_HYPHEN = "\u00ad"  # invisible, and Slack formats nothing that touches one


@dataclass(frozen=True)
class IncidentMessage:
    sign: str
    title: str
    incident: Incident
    failures: Sequence[Failure]
    status: str | None = None
    mentions: Sequence[str] = ()
    brief: bool = False  # one line for each failure

    def to_slack(self) -> dict[str, Any]:
        mentions = " ".join(map(_mention, self.mentions[:MAX_MENTIONS_SHOWN]))
        header = {"type": "plain_text", "text": _fitted(f"{_SIGNS[self.sign]} {self.title}", _HEADER), "emoji": False}
        sections = [
            _text(self.status, _LINE) if self.status else "",
            *map(self._section, self._shown),
            self._left_out,
            mentions,
        ]
        links = [_link(url, label) for label, url in self._links]
        footer = "  ·  ".join([*links, f"Owner: {_text(self._owner, _NAME)}"])
        blocks = [{"type": "header", "text": header}, *(_block(text) for text in (*sections, footer) if text)]
        gist = self.status or (f"{self.failures[0].subject}: {self.failures[0].found}" if self.failures else "")
        return {"text": f"{_text(self.title, _HEADER)}. {_text(gist, _DETAIL)} {mentions}".strip(), "blocks": blocks}

    def to_text(self) -> str:
        lines = [self.title, *filter(None, [self.status])]
        for failure in self._shown:
            lines.append(f"  {failure.subject} ({failure.rule}){'' if self.brief else f': {failure.found}'}")
            lines += [f"    {detail}" for detail in self._details(failure)]
        lines += [f"  {self._left_out}"] if self._left_out else []
        return "\n".join([*lines, f"  Owner: {self._owner}", *(f"  {label}: {url}" for label, url in self._links)])

    @property
    def _shown(self) -> Sequence[Failure]:
        return self.failures[:MAX_FAILURES_SHOWN]

    @property
    def _owner(self) -> str:
        return self.incident.terms.owner or "none named"

    @property
    def _left_out(self) -> str:
        more = len(self.failures) - len(self._shown)
        symptoms = 0 if self.brief else sum(each.symptom and each.failing for each in self.incident.failures.values())
        parts = [f"{more:,} more"] * bool(more) + [pluralize(symptoms, "consequence") + " of these"] * bool(symptoms)
        return f"Not shown here, but in Dagster: {' and '.join(parts)}." if parts else ""

    @property
    def _links(self) -> list[tuple[str, str]]:
        runbook = next((failure.runbook for failure in self.failures if failure.runbook), None)
        links = {"Runbook": runbook, "Open in Dagster": self.failures[0].link if self.failures else None}
        return [(label, url) for label, url in links.items() if url]

    def _details(self, failure: Failure) -> list[str]:
        details = [
            failure.expected and f"Expected: {failure.expected}",
            failure.samples and f"Such as: {', '.join(failure.samples)}",
            " ".join(filter(None, [failure.since and failure.since[0].upper() + failure.since[1:], failure.trend])),
            failure.consumers and f"Affects: {join_limited(failure.consumers)}",
        ]
        return [] if self.brief else [detail for detail in details if detail and isinstance(detail, str)]

    def _section(self, failure: Failure) -> str:
        head = f"*{_text(failure.subject, _NAME)}* · {_text(failure.rule, _NAME)}" + (
            "" if failure.is_error else " · warning"
        )
        if self.brief:
            return head
        lines = [head, _text(failure.found, _LINE), *(_text(detail, _DETAIL) for detail in self._details(failure))]
        own_runbook = failure.runbook and ("Runbook", failure.runbook) not in self._links
        if failure.runbook and own_runbook and len(_link(failure.runbook, "")) <= _DETAIL:
            lines[0] += f" · {_link(failure.runbook, 'Runbook')}"
        return "\n".join(lines)


@dataclass(frozen=True)
class Notification:
    """A message that belongs to no incident, and asks for no answer."""

    audience: str
    channel: str | None
    title: str
    lines: Sequence[str]
    owner: str | None = None

    def to_slack(self) -> dict[str, Any]:
        lines = [f"• {_text(line, _DETAIL)}" for line in self.lines[:MAX_LINES_SHOWN]]
        lines += [f"…and {len(self.lines) - len(lines):,} more."] * (len(self.lines) > len(lines))
        parts = [
            f"*{_text(self.title, _HEADER)}*",
            "\n".join(lines),
            f"Owner: {_text(self.owner or 'none named', _NAME)}",
        ]
        return {"text": _text(self.title, _HEADER), "blocks": list(map(_block, parts))}

    def to_text(self) -> str:
        return "\n  ".join([self.title, *self.lines])


def build_notice_message(notice: Notice, incident: Incident, at: datetime) -> IncidentMessage:
    name, failures, alerting = truncate(incident.terms.name, 80), notice.failures, incident.terms.alerting
    if notice.reason is NoticeReason.RESOLVED:
        return build_status_message(incident, notice.audience, [])
    sign = "error" if any(failure.is_error for failure in failures) else "warn"
    mentions = alerting.mention if sign == "error" and notice.audience == OWNER_AUDIENCE else ()
    lasted, checks = format_duration(at - incident.opened_at), pluralize(len(failures), "check")
    if notice.reason is NoticeReason.ESCALATED:
        people = [alerting.escalate_to] if alerting.escalate_to and is_user_or_group(alerting.escalate_to) else []
        status = f"Nobody has acknowledged this in {lasted}. React with 👀 to take it."
        return IncidentMessage(sign, f"{name}: escalated, {checks} failing", incident, failures, status, people)
    titles = {
        NoticeReason.OPENED: f"{checks} failing",
        NoticeReason.ADDED: f"{pluralize(len(failures), 'more check')} failing",
        NoticeReason.REMINDER: f"{checks} still failing after {lasted}",
    }
    return IncidentMessage(sign, f"{name}: {titles[notice.reason]}", incident, failures, mentions=mentions)


def build_status_message(incident: Incident, audience: str, mutes: Sequence[Mute]) -> IncidentMessage:
    """What an audience's first message should say by now."""
    name, failures = truncate(incident.terms.name, 80), failures_known_to(incident, audience)
    if incident.closed_because:
        return IncidentMessage("resolved", f"{name}: closed", incident, failures, incident.closed_because, brief=True)
    if (took := incident.time_to_resolve) is not None:
        status = f"Failed from {format_time(incident.opened_at)} to {format_time(incident.opened_at + took)}."
        return IncidentMessage(
            "resolved", f"{name}: resolved after {format_duration(took)}", incident, failures, status, brief=True
        )
    notes = [f"Acknowledged by {incident.acknowledged_by}."] if incident.acknowledged_by else []
    notes += [f"{m.rule or 'Everything'} is muted by {m.by} until {format_time(m.until)}: {m.reason}" for m in mutes]
    sign = "error" if any(failure.is_error for failure in failures) else "warn"
    return IncidentMessage(
        sign, f"{name}: {pluralize(len(failures), 'check')} failing", incident, failures, " ".join(notes)
    )


def resolve_channel(incident: Incident, audience: str) -> str | None:
    return {OWNER_AUDIENCE: incident.terms.channel, ESCALATION_AUDIENCE: incident.terms.alerting.escalate_to}.get(
        audience, audience
    )


def append_note(body: dict[str, Any], note: str) -> dict[str, Any]:
    return body | {"blocks": [*body.get("blocks", [_block(body["text"])]), _block(_text(note, _DETAIL))]}


def build_plain_message(text: str) -> dict[str, Any]:
    return {"text": _text(text, _LINE)}


def _block(text: str) -> dict[str, Any]:
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _fitted(text: str, limit: int) -> str:
    """Escaped, on one line, and cut so that no escape is split."""
    whole = _escaped(escape_control_chars(text[: limit + 1].replace(_SOFT_HYPHEN, "")))
    return whole if len(whole) <= limit else re.sub("&[a-z]*$", "", whole[: limit - 1]) + "…"


def _text(text: str, limit: int) -> str:
    room = limit
    while len(guarded := _MARKUP.sub(rf"{_SOFT_HYPHEN}\g<0>{_SOFT_HYPHEN}", _fitted(text, room))) > limit:
        room = room * 3 // 4
    return guarded


def _link(url: str, label: str) -> str:
    target = _escaped(url).replace("|", "%7C")
    return f"<{target}|{label}>" if is_web_url(url) and len(target) <= _URL else f"{label}: {_text(url, _DETAIL)}"


def _mention(who: str) -> str:
    if who.lstrip("@") in ("here", "channel"):
        return f"<!{who.lstrip('@')}>"
    if re.fullmatch("[SUW][A-Z0-9]{2,30}", who):
        return f"<!subteam^{who}>" if who[0] == "S" else f"<@{who}>"
    return _text(who, 60)
