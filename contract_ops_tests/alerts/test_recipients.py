"""Whom a contract's mentions reach, and which reactions acknowledge."""

import pytest

from contract_ops.alerts.slack.mentions import mention_markup, names_people
from contract_ops.governance.lint import lint
from contract_ops_tests.alerts.timeline import Timeline
from contract_ops_tests.building import contract

MARKUP = {
    "<!here>": ["here", "@here", "Here", "<!here>", "<!here|here>"],
    "<!channel>": ["channel", "@channel"],
    "<!everyone>": ["@everyone"],
    "<@U012AB3CD>": ["U012AB3CD", "@U012AB3CD", "<@U012AB3CD>", "<@U012AB3CD|ana>"],
    "<@W012AB3CD>": ["W012AB3CD"],
    "<!subteam^SAZ94GDB8>": ["SAZ94GDB8", "<!subteam^SAZ94GDB8>", "<!subteam^SAZ94GDB8|@oncall>"],
    None: ["@oncall", "oncall", "SRE", "#here", "C012AB3CD", "ana@example.com", "U01 U02", "<@U01> <!here>", ""],
}


def test_mentions_are_written_as_slack_needs_them():
    expected = {target: markup for markup, targets in MARKUP.items() for target in targets}
    assert {target: mention_markup(target) for target in expected} == expected
    assert [target for target in MARKUP[None] if names_people(target)] == ["@oncall"]


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ({"alerting": {"mention": ["here", "S0ONCALL"], "escalateTo": "here"}}, []),
        ({"alerting": {"escalateTo": "données-équipe"}, "consumers": [{"name": "a", "channel": "C012AB3CD"}]}, []),
        ({"alerting": {"mention": "@oncall"}}, ["the mention '@oncall' would notify nobody"]),
        ({"alerting": {"escalateTo": "@leads"}}, ["the escalateTo '@leads' would notify nobody"]),
        ({"alerting": {"escalateTo": "ana@example.com"}}, ["'ana@example.com' is no Slack channel"]),
        ({"consumers": [{"name": "a", "channel": "#a, #b"}]}, ["'#a, #b' is no Slack channel"]),
    ],
)
def test_lint_names_the_recipients_that_slack_cannot_reach(ours, expected):
    warnings = [problem.message for problem in lint(contract(ours=ours)) if "Slack" in problem.message]
    assert [warning.partition(";")[0] for warning in warnings] == expected


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize(("target", "place"), [("here", "#owners broadcast"), ("#leads", "#leads")])
def test_eyes_on_an_escalation_acknowledge(slack, target, place):
    line = Timeline(slack, alerting={"escalateTo": target})
    line.run(x=-1)
    assert line.tick(4) == [f"{place}: escalated, 1 check failing"]
    assert ("<!here>" in slack.messages[1].text) == (target == "here")
    slack.messages[1].reactions["eyes"] = ["U0LEAD"]
    line.tick()
    assert line.incidents[0].acknowledged_by == "Slack user U0LEAD"
    assert "Acknowledged" in slack.messages[0].shown


def test_whoever_took_a_warning_takes_its_error_only_by_reacting_again(slack):
    line = Timeline(slack)
    line.run(z=None)
    slack.messages[0].reactions["eyes"] = ["U0LEAD"]
    line.tick()
    assert line.run(x=-1, z=None) == ["#owners broadcast: 1 more check failing"]
    line.tick()
    assert line.incidents[0].acknowledged_by is None
    slack.messages[1].reactions["eyes"] = ["U0LEAD"]
    line.tick()
    assert line.incidents[0].acknowledged_by == "Slack user U0LEAD"


def test_an_unknown_error_about_one_message_hides_no_reaction_to_another(slack):
    line = Timeline(slack)
    line.run(x=-1)
    line.run(x=-1, y=-1)
    for message in slack.messages:
        message.reactions["eyes"] = ["U0LEAD"]
    slack.script = ["something_new"]
    line.tick()
    assert line.incidents[0].acknowledged_by == "Slack user U0LEAD"
