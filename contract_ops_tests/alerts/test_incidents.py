import pyarrow as pa
import pytest

from contract_ops_tests.alerts.timeline import NO_DRIFT, Timeline, X, Y
from contract_ops_tests.building import HOUR, NOW, field, parquet, write_contract

pytestmark = pytest.mark.usefixtures("store")
OPENED = ["#owners: 1 check failing"]
ON_CALL = {"mention": "S0ONCALL", "escalateTo": "#leads", "escalateAfter": "PT4H"}


def test_an_incident_from_its_first_failure_to_its_recovery(slack):
    line = Timeline(slack)
    assert line.run() == []
    assert line.run(x=-1) == OPENED
    assert line.run(x=-1) == []
    assert line.run(x=-1, z=None) == ["#owners thread: 1 more check failing"]
    assert line.run(x=-1, y=-1, z=None) == ["#owners broadcast: 1 more check failing"]
    assert line.run(24, x=-1, y=-1) == ["#owners thread: 2 checks still failing after 1 d 3 h"]
    assert [line.run(), line.run()] == [[], []]
    assert line.run() == ["#owners thread: resolved after 1 d 4 h"]
    assert "resolved after 1 d 4 h" in slack.messages[0].shown
    assert line.run(x=-1) == OPENED
    assert [bool(incident.resolved_at) for incident in line.incidents] == [True, False]


def test_a_flapping_check_stays_one_incident(slack):
    line = Timeline(slack)
    assert [news for x in [-1, 1, -1, 1, 1, -1, 1, -1] if (news := line.run(x=x))] == [OPENED]


def test_a_check_that_had_recovered_is_news_again(slack):
    line = Timeline(slack)
    news = [line.run(x=-1, y=y) for y in [-1, 1, 1, 1, -1]]
    assert news == [["#owners: 2 checks failing"], [], [], [], ["#owners broadcast: 1 more check failing"]]


def test_a_check_that_could_not_be_measured_has_not_recovered(slack):
    line = Timeline(slack)
    line.run(x=-1)
    assert line.run(data="missing.parquet") == ["#owners broadcast: 1 more check failing"]
    assert [line.run(data="missing.parquet") for _ in range(4)] == [[]] * 4
    assert line.run(x=-1) == []


def test_a_renamed_column_is_one_failure(slack):
    line = Timeline(slack, field("amount", "integer", required=True, minimum=0))
    assert line.run(data=pa.table({"amount_": [1]})) == OPENED
    assert "1 consequence" in slack.messages[0].text


def test_a_run_that_arrives_late_does_not_move_the_incident(slack):
    line = Timeline(slack)
    line.run(9, x=-1)
    for hours in range(4):
        line.runner.run(pa.table({"x": [1], "y": [1], "z": [1]}), as_of=NOW - hours * HOUR)
    line.runner.deliver_alerts()
    assert line.news() == []


def test_only_errors_mention_people_and_the_worst_comes_first(slack):
    line = Timeline(slack, alerting={"mention": ["S0ONCALL", "U0LEAD"]})
    line.run(z=None)
    line.run(z=None, x=-1)
    assert ["<!subteam^S0ONCALL> <@U0LEAD>" in message.text for message in slack.messages] == [False, True]
    line.run(24, z=None, x=-1)
    assert ["*t.x*" in slack.messages[-1].text, "*t.z*" in slack.messages[-1].text] == [True, False]
    assert [failure.id for failure in line.incidents[0].causes] == ["t.x.minimum", "t.z.nullValues"]


def test_an_unanswered_error_escalates_once_and_a_warning_never(slack):
    line = Timeline(slack, alerting=ON_CALL)
    line.run(z=None)
    assert line.tick(9) == []
    line.run(x=-1)
    assert [line.tick(3), line.tick(1), line.tick(5)] == [[], ["#leads: escalated, 1 check failing"], []]
    assert [line.run() for _ in range(3)][-1] == [f"{to} thread: resolved after 20 h" for to in ("#owners", "#leads")]


def test_escalation_to_people_is_a_broadcast_that_mentions_them(slack):
    line = Timeline(slack, alerting={"escalateTo": "S0LEADS"})
    line.run(x=-1)
    assert line.tick(4) == ["#owners broadcast: escalated, 1 check failing"]
    assert "<!subteam^S0LEADS>" in slack.messages[-1].text


@pytest.mark.parametrize("how", ["ack", "eyes"])
def test_an_answer_stops_reminders_and_escalation_but_not_news(slack, how):
    line = Timeline(slack, alerting=ON_CALL)
    line.run(x=-1)
    slack.messages[0].reactions["tada"] = ["U0OTHER"]
    line.tick(1)
    if how == "ack":
        line.actions.acknowledge("on-call")
    else:
        slack.messages[0].reactions["eyes"] = ["U0LEAD"]
    assert [line.tick(), line.tick(50), line.run(x=-1)] == [[], [], []]
    assert "Acknowledged by" in slack.messages[0].shown
    assert line.incidents[0].time_to_acknowledge == HOUR
    assert line.run(x=-1, y=-1) == ["#owners broadcast: 1 more check failing"]


def test_a_mute_holds_back_its_rule_until_it_expires(slack):
    line = Timeline(slack)
    line.run()
    line.actions.mute("t.x.minimum", "P2D", "a planned backfill", "on-call")
    assert line.run(x=-1) == []
    assert line.run(x=-1, y=-1) == OPENED
    line.actions.mute(None, "P1DT12H", "the same", "on-call")
    assert [line.tick(30), "planned backfill" in slack.messages[0].shown] == [[], True]
    assert line.tick(20) == ["#owners broadcast: 1 more check failing"]


def test_what_began_and_ended_under_a_mute_is_never_said(slack):
    line = Timeline(slack)
    line.run()
    line.actions.mute(None, "P2D", "a migration", "on-call")
    assert [line.run(x=x) for x in (-1, 1, 1, 1)] == [[]] * 4
    assert line.incidents[0].time_to_resolve == HOUR


def test_the_commands(cli):
    write_contract(X, Y, table=NO_DRIFT)
    parquet(x=[-1], y=[1])
    cli("run", "c.yaml", "--as-of", NOW.isoformat())
    assert cli("ack", "c", "--by", "on-call", "--as-of", (NOW + HOUR).isoformat()).code == 0
    for arguments, remedy in [
        (["--for", "P2D"], "--reason"),
        (["--for", "P2D", "--reason", " "], "needs a reason"),
        (["--for", "soon", "--reason", "why"], "how long"),
        (["--for", "P2D", "--reason", "why", "--rule", "t.x.minimun"], "did you mean 't.x.minimum'?"),
    ]:
        refused = cli("mute", "c", *arguments)
        assert (refused.code, remedy in refused.err) == (2, True)
    cli("mute", "c", "--for", "P2D", "--reason", "a backfill")
    assert "a backfill" in cli("incidents").out
    cli("mute", "c", "--for", "PT0S", "--reason", "done")
    assert cli("incidents", "--format", "json").records[0]["state"] == "acknowledged"
    parquet(x=[1], y=[1])
    cli("run", "c.yaml", "--as-of", (NOW + 5 * HOUR).isoformat())
    (record,) = cli("incidents", "c", "--format", "json").records
    assert (record["state"], record["time_to_acknowledge"], record["time_to_resolve"]) == ("resolved", 3600, 18000)
    assert (cli("incidents", "--open").out, "no open incident" in cli("ack", "c").err) == ("", True)


def test_whoever_took_a_warning_has_not_taken_a_later_error(slack):
    line = Timeline(slack, alerting=ON_CALL)
    line.run(z=None)
    slack.messages[0].reactions["eyes"] = ["U0LEAD"]
    line.tick()
    line.run(z=None, x=-1)
    assert line.tick(4) == ["#leads: escalated, 2 checks failing"]


def test_each_error_waits_its_own_time_before_it_escalates(slack):
    line = Timeline(slack, alerting=ON_CALL)
    for x in (-1, 1, 1, 1, 1):
        line.run(z=None, x=x)
    assert line.run(z=None, y=-1) == ["#owners broadcast: 1 more check failing"]
    assert line.tick(4) == ["#leads: escalated, 2 checks failing"]


def test_a_run_with_a_mistyped_year_silences_nothing(slack, cli):
    write_contract(X)
    parquet(x=[1])
    cli("run", "c.yaml", "--as-of", "2206-03-01")
    parquet(x=[-1])
    cli("run", "c.yaml")
    assert (len(slack.messages), cli("status", "--format", "json").records[0]["status"]) == (1, "fail")


def test_a_new_major_version_closes_the_old_ones_incident(store, slack):
    Timeline(slack, store=store).run(x=-1)
    assert Timeline(slack, store=store, top={"version": "2.0.0"}).tick(2)[-1] == "#owners thread: closed"


def test_an_alert_names_the_major_version_if_two_are_watched(slack, cli):
    parquet(x=[1])
    for major in (1, 2):
        write_contract(X, version=f"{major}.0.0", file=f"contracts/{major}.yaml", path="../t.parquet")
    cli("run", "contracts")
    parquet(x=[-1])
    cli("run", "contracts")
    assert [f"c@{major}: 1 check" in each.text for major, each in enumerate(slack.messages, 1)] == [True, True]
