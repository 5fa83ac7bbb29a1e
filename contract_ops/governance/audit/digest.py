"""Tell a contract's owner what an audit has found that is new."""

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
from contract_ops.governance.audit.render import news
from contract_ops.model.incidents import OWNER_AUDIENCE
from contract_ops.store import notices
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

TOPIC = "audit"


def send_digests(audits: Sequence[Audit], store: Store, settings: Settings, clock: Clock) -> None:
    with store.writing() as db:
        desk, said = IncidentManager(db, settings, clock.now()), notices.load_last_sent(db, TOPIC)
        for audit in (each for each in audits if each.contract.status != "draft"):
            contract, items = audit.contract, news(audit)
            stream = history_key_for(contract, settings)
            known = json.loads(said[stream][1]) if stream in said else []
            if lines := [line for key, line in items.items() if key not in known]:
                title = f"{contract.id}: the audit has {pluralize(len(lines), 'new finding')}"
                desk.queue_notification(Notification(OWNER_AUDIENCE, contract.channel, title, lines, contract.owner))
            notices.mark_sent(db, stream, TOPIC, desk.now, json.dumps(list(items)))
    print_alerts(desk.alerts_to_print)
    drain_outbox(store, settings, clock)
