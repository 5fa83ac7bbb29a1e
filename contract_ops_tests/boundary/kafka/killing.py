"""Kill `stream` at random while it works, and see what arrived."""

import os
import subprocess
import sys
import time
from collections import Counter

from contract_ops_tests.boundary.kafka.broker import PARTITIONS
from contract_ops_tests.boundary.kafka.messages import as_json, on_kafka

BAD_EVERY = 10
# A killed member keeps its partitions until its session ends, which must outlast the mock's 3 s wait at a join.
QUICK_GROUP = {"GROUP_PROTOCOL": "classic", "SESSION_TIMEOUT_MS": "3500", "HEARTBEAT_INTERVAL_MS": "200"}


def command(contract, *options):
    topics = ["--accepted", "good", "--rejected", "bad"]
    return [sys.executable, "-m", "contract_ops", "stream", str(contract), *topics, "--format", "json", *options]


def wait_for_output(broker, process, beyond):
    deadline = time.monotonic() + 45
    while broker.written("good", "bad") <= beyond:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


def survive(broker, kills, per_kill, random):
    """Returns how many messages were sent, lost, put in the wrong topic, and delivered again."""
    contract, sent = on_kafka(broker.address), 0
    settings = {f"CONTRACT_OPS_KAFKA_{name}": value for name, value in QUICK_GROUP.items()}
    environment = os.environ | settings | {"TMPDIR": str(contract.parent.resolve())}
    for _ in range(kills):
        for partition in range(PARTITIONS):
            numbers = range(sent + 1, (sent := sent + per_kill // PARTITIONS) + 1)
            broker.send("t", [as_json(n if n % BAD_EVERY else -n) for n in numbers], partition)
        before = broker.written("good", "bad")
        with subprocess.Popen(command(contract, "--batch-size", str(per_kill // 10)), env=environment) as process:
            try:
                wait_for_output(broker, process, before)
                time.sleep(random.uniform(0, 0.5))
            finally:
                process.kill()
    subprocess.run(command(contract, "--drain"), env=environment, check=True, timeout=120, stdout=subprocess.DEVNULL)
    good, bad = (Counter(message.value() for message in broker.read(topic)) for topic in ("good", "bad"))
    wanted_good = {as_json(n) for n in range(1, sent + 1) if n % BAD_EVERY}
    wanted_bad = {as_json(-n) for n in range(BAD_EVERY, sent + 1, BAD_EVERY)}
    return {
        "sent": sent,
        "lost": len(wanted_good - good.keys()) + len(wanted_bad - bad.keys()),
        "misplaced": len(good.keys() - wanted_good) + len(bad.keys() - wanted_bad),
        "repeated": good.total() + bad.total() - len(good) - len(bad),
    }
