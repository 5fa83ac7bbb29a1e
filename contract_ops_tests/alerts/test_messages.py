import json

import pyarrow as pa
import pytest

from contract_ops_tests.alerts.timeline import Timeline, X, Y
from contract_ops_tests.building import NOW, RUNBOOK, field, latency

pytestmark = pytest.mark.usefixtures("store")
CONSUMERS = [
    {"name": "of-x", "channel": "#x", "uses": ["t.x"]},
    {"name": "of-y", "channel": "#y", "uses": ["t.y"]},
    {"name": "of-all", "channel": "#all"},
]


def channels(news):
    return [line.split(":")[0] for line in news]


def test_a_consumer_hears_only_of_errors_in_what_it_uses(slack):
    line = Timeline(slack, consumers=CONSUMERS, alerting={"mention": "S0ONCALL"})
    assert channels(line.run(z=None, surplus=1)) == ["#owners"]
    assert channels(line.run(x=-1)) == ["#owners broadcast", "#x", "#all"]
    assert "Affects: of-x, of-all" in slack.messages[1].text
    assert "S0ONCALL" not in slack.messages[2].text
    assert channels(line.run(data="missing.parquet")) == ["#owners broadcast", "#x broadcast", "#y", "#all broadcast"]
    assert channels([line.run() for _ in range(3)][-1]) == ["#owners thread", "#x thread", "#all thread", "#y thread"]


def test_stale_data_affects_every_consumer(slack):
    line = Timeline(slack, X, Y, field("at", "timestamp"), consumers=CONSUMERS, top={"slaProperties": latency()})
    assert channels(line.run(9, data=pa.table({"x": [1], "y": [1], "at": [NOW]}))) == ["#owners", "#x", "#y", "#all"]


def test_the_message_has_a_sparkline_of_the_failing_series(slack):
    line = Timeline(slack, X)
    for values in ([1], [1], [-1, -1]):
        line.run(data=pa.table({"x": values}))
    assert "▁▁█" in slack.messages[0].text


@pytest.mark.parametrize("junk", ["x", "<", "*", "&_", "😀"])
def test_two_hundred_failures_and_huge_values_fit_and_keep_the_runbook(slack, junk):
    names = [f"{junk * 200}{number}" for number in range(200)]
    consumers = [{"name": junk * 500 + str(number)} for number in range(9)]
    fields = (field(name, enum=[junk * 900, "b"]) for name in names)
    line = Timeline(slack, *fields, consumers=consumers, top={"team": {"name": junk * 4000}})
    assert line.run(data=pa.table({name: [junk * 10_000] for name in names})) == ["#owners: 200 checks failing"]
    assert "195 more" in slack.messages[0].text
    assert f"<{RUNBOOK}|Runbook>" in slack.messages[0].text


def test_text_from_data_and_contracts_stays_text(slack):
    hostile = "<!channel> <@U1> <https://example.com|x> *bold*\n`code`"
    line = Timeline(slack, field("<!here>", enum=["a"]), top={"team": {"name": hostile}, "id": "<!everyone>"})
    line.run(data=pa.table({"<!here>": [hostile]}))
    sent = json.dumps(slack.messages[0].payload, ensure_ascii=False)
    assert "&lt;!channel&gt;" in sent
    assert not [raw for raw in ("<!", "<@", "<https://example.com", " *bold* ", "`code`") if raw in sent]


@pytest.mark.parametrize(("samples", "shown"), [(True, True), (False, False)])
def test_data_values_can_be_kept_out_of_slack(slack, samples, shown):
    line = Timeline(slack, field("s", enum=["paid"]), alerting={"samples": samples})
    line.run(data=pa.table({"s": ["PAID ", "it's"]}))
    assert [value in slack.messages[0].text for value in ("PAID", "it's")] == [shown, shown]
