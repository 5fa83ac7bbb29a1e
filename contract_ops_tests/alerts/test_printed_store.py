import re
import shlex
from pathlib import Path

import pytest

from contract_ops.common.settings import DEFAULT_STORE, load_settings
from contract_ops_tests.building import field, parquet, write_contract


def test_an_alerts_commands_work_as_printed_on_either_kind_of_store(cli, store, monkeypatch):
    write_contract(field("x", "integer", minimum=0))
    parquet(x=[-1])
    commands = re.findall(r"To \w+ it: contract-ops (.*)", cli("run", "c.yaml").err)
    assert len(commands) == 3
    if "://" not in store:
        monkeypatch.delenv("CONTRACT_OPS_STORE")
        Path("elsewhere").mkdir()
        monkeypatch.chdir("elsewhere")
    assert [cli(*shlex.split(command)).code for command in commands] == [0, 0, 0]


def test_slack_gets_the_store_in_the_first_message_and_in_its_edits(cli, slack):
    write_contract(field("x", "integer", minimum=0))
    parquet(x=[-1])
    cli("run", "c.yaml", "--store", "my history.duckdb")
    command = f"contract-ops resolve c --reason TEXT --store '{Path.cwd()}/my history.duckdb'"
    assert command in slack.messages[0].text
    cli("ack", "c", "--store", "my history.duckdb")
    assert "Acknowledged" in slack.messages[0].shown and command in slack.messages[0].shown


@pytest.mark.parametrize(
    ("url", "printed"),
    [
        ("postgresql://me:hunter2@db:5432/h", "postgresql://me@db:5432/h"),
        ("postgres://db/h?password=hunter2&sslmode=require&sslpassword=hunter2", "postgres://db/h?sslmode=require"),
        ("postgresql:///h?host=/run/pg&pass%77ord=hunter2", "postgresql:///h?host=/run/pg"),
        ("postgresql://me:hun@ter2@db/h", "postgresql://me@db/h"),
        ("postgresql://db/h?password=x@hunter2", "postgresql://"),
    ],
)
def test_a_printed_url_has_no_password_and_stands_for_the_configured_one(url, printed, monkeypatch):
    assert load_settings(store=url).store_arguments == ("--store", printed)
    assert load_settings(printed_store=url).store_arguments == ("--store", printed)
    monkeypatch.setenv("CONTRACT_OPS_STORE", url)
    assert load_settings(store=printed).store == url
    assert load_settings(store="postgresql://other/h").store == "postgresql://other/h"


def test_the_default_store_is_named_only_where_another_is_configured(monkeypatch):
    assert load_settings().store_arguments == load_settings().with_absolute_paths().store_arguments == ()
    monkeypatch.setenv("CONTRACT_OPS_STORE", "other.duckdb")
    assert load_settings(store=DEFAULT_STORE).store_arguments == ("--store", str(Path(DEFAULT_STORE).absolute()))
