import pytest

from contract_ops.alerts.slack import client
from contract_ops.store import outbox
from contract_ops_tests.alerts.timeline import Timeline
from contract_ops_tests.building import NOW, ROOT, write_contract
from contract_ops_tests.slack_server import WEBHOOK_PATH

pytestmark = pytest.mark.usefixtures("store")
OPENED = ["#owners: 1 check failing"]


@pytest.fixture
def fallback(monkeypatch, slack):
    monkeypatch.setenv("CONTRACT_OPS_FALLBACK_CHANNEL", "#fallback")


@pytest.fixture
def webhook(monkeypatch, slack):
    monkeypatch.delenv("SLACK_BOT_TOKEN")
    monkeypatch.setenv("SLACK_WEBHOOK_URL", slack.webhook_url)


def test_a_short_retry_after_is_waited_for(slack):
    line = Timeline(slack)
    slack.script = [(429, 3)]
    assert (line.run(x=-1), line.clock.slept) == (OPENED, 3)


def test_a_long_retry_after_holds_every_message_and_no_run(slack):
    line = Timeline(slack)
    slack.script = [(429, 600)]
    assert [line.run(x=-1), line.run(0.1, x=-1, y=-1), line.tick()] == [[], [], []]
    assert (len(slack.calls), line.clock.slept) == (1, 0)
    assert line.tick(0.1) == [*OPENED, "#owners broadcast: 1 more check failing"]


def test_an_endless_rate_limit_holds_a_run_up_for_a_few_seconds(slack):
    line = Timeline(slack)
    slack.script = [(429, 1)] * 100
    assert (line.run(x=-1), line.clock.slept) == ([], 6)


def test_the_sensor_backs_off_during_an_outage_and_then_sends_all_in_order(slack):
    line = Timeline(slack)
    slack.down = True
    for x in (-1, 1, 1, 1):
        line.run(0, x=x)
    before = len(slack.calls)
    for _ in range(40):
        line.tick(1 / 120)
    assert 0 < len(slack.calls) - before <= 9
    slack.down = False
    assert line.tick(0.25)[:2] == [*OPENED, "#owners thread: resolved after 1 s"]
    assert "resolved" in slack.messages[0].shown


@pytest.mark.parametrize("error", ["drop", "invalid_auth", "fatal_error", "something_new"])
def test_a_message_that_may_not_have_arrived_waits_for_the_next_run(slack, error):
    line = Timeline(slack)
    slack.script = [error]
    assert [line.run(x=-1), len(slack.calls), line.run(x=-1)] == [[], 1, OPENED]


def test_blocks_that_slack_refuses_go_as_text(slack):
    slack.script = ["invalid_blocks"]
    assert Timeline(slack).run(x=-1) == OPENED


@pytest.mark.parametrize("error", ["channel_not_found", "not_in_channel", "is_archived"])
def test_a_channel_that_refuses_for_good_is_replaced_by_the_fallback(slack, fallback, error):
    line = Timeline(slack)
    slack.closed_channels["#owners"] = error
    assert line.run(x=-1) == ["#fallback: 1 check failing"]
    assert f"#owners ({error})" in slack.messages[0].text
    assert line.run(x=-1, y=-1) == ["#fallback broadcast: 1 more check failing"]


def test_a_channel_that_closes_in_the_middle_of_an_incident(slack, fallback):
    line = Timeline(slack)
    line.run(x=-1)
    slack.closed_channels["#owners"] = "is_archived"
    assert [line.run() for _ in range(3)][-1] == ["#fallback: resolved after 1 h"]


def pending(line):
    with line.store.reading() as db:
        return [(message.action, message.fault) for message in outbox.load_pending(db)]


def test_an_edit_that_keeps_failing_holds_back_no_reply_and_is_dropped(slack):
    line = Timeline(slack)
    line.run(x=-1)
    slack.failing_methods["chat.update"] = "something_new"
    assert [line.run() for _ in range(3)][-1] == ["#owners thread: resolved after 1 h"]
    assert pending(line) == [("update", "something_new")]
    assert ([line.tick(0.1) for _ in range(3)], pending(line)) == ([[], [], []], [])


def test_a_thread_that_keeps_failing_with_an_unknown_error_moves_to_the_fallback(slack, fallback):
    line = Timeline(slack)
    line.run(x=-1)
    slack.closed_channels["#owners"] = "something_new"
    assert line.run(x=-1, y=-1) == []
    assert [line.tick(0.1) for _ in range(3)] == [[], [], ["#fallback: 1 more check failing"]]


def test_an_answer_that_never_ends_is_given_up(slack, monkeypatch):
    line = Timeline(slack)
    slack.script = ["trickle"]
    with monkeypatch.context() as patch:
        patch.setattr(client, "TIMEOUT_SECONDS", 0.3)
        assert (line.run(x=-1), pending(line)) == ([], [("post", "TimeoutError")])


def test_a_contract_with_no_channel_uses_the_fallback(slack, fallback):
    assert Timeline(slack, top={"support": []}).run(x=-1) == ["#fallback: 1 check failing"]


def test_a_refused_message_waits_and_holds_back_no_other_channel(slack):
    line = Timeline(slack, consumers=[{"name": "board", "channel": "#board"}])
    slack.closed_channels["#owners"] = "not_in_channel"
    assert line.run(x=-1) == ["#board: 1 check failing"]
    slack.closed_channels.clear()
    assert line.run(x=-1) == OPENED


def test_a_webhook_gets_each_message_once_without_threads(slack, webhook):
    line = Timeline(slack, consumers=[{"name": "board", "channel": "#board"}])
    news = [message for values in ({"x": -1}, {"y": -1}, {}, {}, {}) for message in line.run(**values)]
    assert news == ["webhook: 1 check failing", "webhook: 1 more check failing", "webhook: resolved after 2 h"]


@pytest.mark.parametrize("url", ["http://127.0.0.1:1" + WEBHOOK_PATH, "nonsense" + WEBHOOK_PATH])
def test_a_webhooks_address_is_never_shown(store, slack, webhook, monkeypatch, caplog, cli, url):
    monkeypatch.setenv("SLACK_WEBHOOK_URL", url)
    caplog.set_level("DEBUG")
    Timeline(slack, store=store).run(x=-1)
    assert "not delivered" in caplog.text
    assert "hook-secret" not in caplog.text + cli("test-alert").out


def test_the_monitor_reports_its_own_failed_run_and_its_recovery(slack, fallback):
    line = Timeline(slack)
    assert line.tick(failed_runs={"c": "out of memory"}) == ["#fallback: contract-ops: 1 check failing"]
    assert "out of memory" in slack.messages[0].text
    assert [line.tick(1) for _ in range(3)][-1] == ["#fallback thread: contract-ops: resolved after 1 h"]


def test_a_contract_that_misses_its_schedule_is_reported(slack, fallback):
    line = Timeline(slack)
    line.run()
    assert line.tick(1.4, since=NOW) == []
    assert line.tick(0.2, since=NOW) == ["#fallback: contract-ops: 1 check failing"]
    assert "last evaluated 1 h 36 min ago" in slack.messages[0].text


def test_an_outbox_that_does_not_drain_is_reported(slack, fallback):
    line = Timeline(slack)
    slack.script = ["something_new"] * 3
    assert [line.run(x=-1), line.tick(0.4)] == [[], []]
    assert line.tick(0.2) == ["#fallback: contract-ops: 1 check failing"]
    assert [failure.rule for failure in line.health_failures] == ["monitor_outbox"]


def test_with_no_fallback_the_monitors_own_faults_are_printed(slack, capsys):
    assert Timeline(slack).tick(failed_runs={"c": "out of memory"}) == []
    assert "out of memory" in capsys.readouterr().err


def test_a_test_alert_reaches_each_channel_and_explains_each_fault(slack, cli, monkeypatch):
    write_contract(ours={"consumers": [{"name": "board", "channel": "#board"}]})
    assert (cli("test-alert", "c.yaml").code, [message.channel for message in slack.messages]) == (
        0,
        ["#owners", "#board"],
    )
    slack.closed_channels["#board"], slack.scopes = "not_in_channel", ["chat:write"]
    finished = cli("test-alert", "--channel", "#board")
    assert (finished.code, "/invite" in finished.out, "reactions:read" in finished.out) == (2, True, True)
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-wrong")
    assert "invalid_auth; copy the Bot User OAuth Token" in cli("test-alert").out
    monkeypatch.delenv("SLACK_BOT_TOKEN")
    assert "only printed" in cli("test-alert").out


def test_the_manifests_scopes_are_enough(slack):
    import yaml

    slack.scopes = yaml.safe_load((ROOT / "docs/slack-app-manifest.yaml").read_text())["oauth_config"]["scopes"]["bot"]
    line = Timeline(slack)
    line.run(x=-1)
    slack.messages[0].reactions["eyes"] = ["U0LEAD"]
    line.tick()
    assert "Acknowledged" in slack.messages[0].shown
