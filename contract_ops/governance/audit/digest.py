"""Tell a contract's owner what an audit has found that is new."""

from __future__ import annotations

import json
from collections.abc import Sequence

from contract_ops.alerts.dispatcher import drain, print_alerts
from contract_ops.alerts.incident_manager import Desk
from contract_ops.alerts.messages import Bulletin
from contract_ops.common.clock import Clock
from contract_ops.common.formatting import counted
from contract_ops.common.settings import Settings
from contract_ops.governance.audit.findings import Audit
from contract_ops.governance.audit.render import news
from contract_ops.model.incidents import OWNER
from contract_ops.store import notices
from contract_ops.store.database import Store
from contract_ops.store.lookup import stream_of

TOPIC = "audit"


def send_digests(audits: Sequence[Audit], store: Store, settings: Settings, clock: Clock) -> None:
    with store.writing() as db:
        desk, said = Desk(db, settings, clock.now()), notices.last_said(db, TOPIC)
        for audit in (each for each in audits if each.contract.status != "draft"):
            contract, items = audit.contract, news(audit)
            stream = stream_of(contract, settings)
            known = json.loads(said[stream][1]) if stream in said else []
            if lines := [line for key, line in items.items() if key not in known]:
                title = f"{contract.id}: the audit has {counted(len(lines), 'new finding')}"
                desk.post(Bulletin(OWNER, contract.channel, title, lines, contract.owner))
            notices.mark_said(db, stream, TOPIC, desk.now, json.dumps(list(items)))
    print_alerts(desk.printed)
    drain(store, settings, clock)
