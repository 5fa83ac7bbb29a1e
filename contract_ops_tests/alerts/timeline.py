"""A monitored contract on a clock that only the test moves."""

from datetime import timedelta

import pyarrow as pa

from contract_ops.common.clock import Clock
from contract_ops.common.settings import load_settings
from contract_ops.monitor.contract_files import ContractFiles
from contract_ops.monitor.incident_actions import IncidentActions
from contract_ops.monitor.runner import Runner
from contract_ops.monitor.watchdog import Watchdog
from contract_ops.store import incidents
from contract_ops.store.database import Store
from contract_ops_tests.building import NOW, contract, custom, field

X = field("x", "integer", minimum=0)
Y = field("y", "integer", minimum=0)
SOFT = field("z", "integer", quality=[{"metric": "nullValues", "mustBe": 0, "severity": "warning"}])
NO_DRIFT = {"customProperties": custom(drift=False)}


class SetClock(Clock):
    def __init__(self):
        self.time, self.slept = NOW, 0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += timedelta(seconds=seconds)
        self.slept += seconds


class Timeline:
    def __init__(self, slack, *fields, store=None, top=None, **ours):
        self.slack, self.clock, self.settings = slack, SetClock(), load_settings()
        # A file is slow to open for each of a timeline's many transactions.
        self.store = Store(store or (self.settings.store if "://" in self.settings.store else ":memory:"))
        self.contract = contract(*(fields or (X, Y, SOFT)), table=NO_DRIFT, ours=ours, **top or {})
        self.runner = Runner(self.contract, self.store, self.settings, self.clock)
        self.actions = IncidentActions(self.store, self.settings, "c", clock=self.clock)
        self.seen = 0

    def run(self, hours=1, data=None, **values):
        """Wait, then run on one row. Returns what Slack has got since it was last asked."""
        self.clock.time += timedelta(hours=hours)
        row = {"x": 1, "y": 1, "z": 1} | values
        self.runner.run(pa.table({name: [value] for name, value in row.items()}) if data is None else data)
        self.runner.deliver_alerts()
        return self.news()

    def tick(self, hours=0, failed_runs=None, since=None, files=None):
        self.clock.time += timedelta(hours=hours)
        watchdog = Watchdog(files or ContractFiles([self.contract]), self.store, self.settings, self.clock)
        self.health_failures = watchdog.tick(failed_runs or {}, since or self.clock.time)
        return self.news()

    def news(self):
        fresh, self.seen = self.slack.messages[self.seen :], len(self.slack.messages)
        return [gist(message) for message in fresh]

    @property
    def incidents(self):
        with self.store.reading() as db:
            return incidents.load_all(db)


def gist(message):
    place = " broadcast" if message.broadcast else " thread" if message.thread else ""
    return f"{message.channel}{place}: {message.payload['text'].split('. ')[0].removeprefix('c: ')}"
