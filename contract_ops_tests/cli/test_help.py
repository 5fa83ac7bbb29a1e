import re

import pytest
from typer.main import get_command

from contract_ops.cli.app import app

COMMANDS = get_command(app).commands


def test_no_summary_of_a_command_is_cut_short(cli):
    listing = cli("--help").out.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in listing] == list(COMMANDS)
    assert not [line for line in listing if line.endswith("...")]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_argument_is_explained_and_every_value_named(cli, name):
    assert all(parameter.help for parameter in COMMANDS[name].params if not parameter.hidden)
    usage, _, flags = cli(name, "--help").out.partition("Options:")
    assert "[[" not in usage
    assert not re.findall(r"--\S+ <(?:str|int|path|list)\b", flags)
