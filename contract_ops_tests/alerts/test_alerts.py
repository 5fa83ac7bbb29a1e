import pytest

from contract_ops import Monitor
from contract_ops_tests.building import DAY, HOUR, NOW, RUNBOOK, contract, field, parquet, write_contract
from contract_ops_tests.store.outside import stored

pytestmark = pytest.mark.usefixtures("store")
X = field("x", "integer", minimum=0, maximum=9)


def test_a_breach_posts_once_with_what_since_owner_runbook_and_link(store, slack):
    monitor = Monitor(contract(X), store)
    for hour, values in enumerate([[1], [-1, -2, 3], [-1]]):
        monitor.run(parquet(x=values), as_of=NOW + hour * HOUR)
    (message,) = slack.messages
    assert message.channel == "#owners"
    link = "http://127.0.0.1:3000/assets/c?view=checks&amp;checkDetail=field_x"
    for part in ("t.x", "2 of 3 rows are below 0", "at least 0", "2026-03-02 07:00", "checkout", f"<{RUNBOOK}|", link):
        assert part in message.text


def test_an_outage_loses_nothing_and_does_not_change_the_exit_code(slack, cli, caplog):
    write_contract(X)
    parquet(x=[-1])
    slack.down = True
    assert cli("run", "c.yaml").code == 1
    assert (slack.messages, "queued for later" in caplog.text) == ([], True)
    slack.down = False
    assert [cli("run", "c.yaml").code for _ in range(2)] == [1, 1]
    assert len(slack.messages) == 1


def test_without_slack_the_message_is_printed_and_nothing_is_queued(store, cli, request):
    write_contract(X)
    parquet(x=[-1])
    first, second = cli("run", "c.yaml", "--format", "json"), cli("run", "c.yaml")
    assert (RUNBOOK in first.err, len(first.records), second.err) == (True, 1, "")
    assert stored(store, "SELECT * FROM outbox") == []
    slack = request.getfixturevalue("slack")
    cli("run", "c.yaml")
    assert len(slack.messages) == 1


@pytest.mark.parametrize(("status", "messages"), [("draft", 0), ("active", 1)])
def test_a_draft_is_recorded_but_never_alerts(store, slack, status, messages):
    monitor = Monitor(contract(X, status=status), store)
    monitor.run(parquet(x=[-1]), as_of=NOW + DAY)
    assert (len(monitor.history()), len(slack.messages)) == (1, messages)


def test_a_misspelt_server_is_stored_and_alerted(slack, cli):
    write_contract(X)
    assert cli("run", "c.yaml", "--server", "lkae").code == 2
    assert [report["status"] for report in cli("history", "c", "--format", "json").records] == ["error"]
    assert "lake" in slack.messages[0].text
