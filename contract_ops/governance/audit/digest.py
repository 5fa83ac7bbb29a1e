"""Tell each contract's owner what an audit has found that the previous audit had not."""

from __future__ import annotations

import json
from collections.abc import Sequence

from contract_ops.alerts.dispatcher import drain_outbox, print_alerts
from contract_ops.alerts.incident_manager import IncidentManager
from contract_ops.alerts.messages import Notification
from contract_ops.common.clock import Clock
from contract_ops.common.formatting import pluralize
from contract_ops.common.settings import Settings
from contract_ops.governance.audit.findings import Audit
from contract_ops.governance.audit.render import digest_lines
from contract_ops.model.incidents import OWNER_AUDIENCE
from contract_ops.store import notices
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

NOTICE_TOPIC = "audit"


def send_digests(audits: Sequence[Audit], store: Store, settings: Settings, clock: Clock) -> None:
    """Send a message for each audit that has new items, and store its items for the next audit. Drafts are skipped."""
    with store.writing() as db:
        manager = IncidentManager(db, settings, clock.now())
        last_sent = notices.load_last_sent(db, NOTICE_TOPIC)
        for audit in audits:
            contract = audit.contract
            if contract.status == "draft":
                continue
            lines_by_key = digest_lines(audit)
            history_key = history_key_for(contract, settings)
            known_keys = json.loads(last_sent[history_key][1]) if history_key in last_sent else []
            if new_lines := [line for key, line in lines_by_key.items() if key not in known_keys]:
                title = f"{contract.id}: the audit has {pluralize(len(new_lines), 'new finding')}"
                notification = Notification(OWNER_AUDIENCE, contract.channel, title, new_lines, contract.owner)
                manager.queue_notification(notification)
            notices.mark_sent(db, history_key, NOTICE_TOPIC, manager.now, json.dumps(list(lines_by_key)))
    print_alerts(manager.alerts_to_print)
    drain_outbox(store, settings, clock)
