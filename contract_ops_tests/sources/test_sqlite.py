import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import contract_ops
from contract_ops_tests.building import DAILY, NOW, check, contract, failures, field, write_contract
from contract_ops_tests.servers import free_port
from contract_ops_tests.sources.remote import servers, source_error

X = field("x", "integer", minimum=0)
ENTRY = servers(type="custom", format="sqlite", path="shop.db")


def run(script):
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript(script)


def test_each_value_is_judged_by_its_own_storage_class():
    run("""CREATE TABLE t (n INTEGER, price DECIMAL(12, 2), flag BOOLEAN, word TEXT, at DATETIME, doc JSON, free);
        INSERT INTO t VALUES (1, 0.3, 1, 'a', '2026-03-01 10:00:00', '{"a": 1}', 1),
            (-2, 10, 0, x'00', '2026-03-01T10:00:00+02:00', '{"a": -1}', '1'),
            ('many', 0.35, 2, '', 1772359200, '{', 1.0), (1.5, 9e999, 'yes', NULL, 'soon', NULL, NULL)""")
    report = check(
        field("n", "integer", minimum=0),
        field("price", "number", multipleOf=0.1, maximum=10),
        field("flag", "boolean"),
        field("word", required=True),
        field("at", "timestamp", minimum="2026-03-01T09:00:00Z"),
        field("doc", "object", properties=[field("a", "integer", minimum=0)]),
        field("free", "integer", unique=True),
        servers=ENTRY,
    )
    once = "n.minimum price.maximum word.type word.required at.minimum doc.type doc.a.minimum free.type free.unique"
    twice = "n.type price.multipleOf flag.type at.type"
    assert failures(report) == dict.fromkeys(once.split(), 1) | dict.fromkeys(twice.split(), 2)


@pytest.mark.parametrize("ours", [{}, {"window": DAILY}])
def test_a_text_that_is_not_utf_8_is_an_error_that_says_so(ours):
    run("CREATE TABLE t AS SELECT '2026-03-01 10:00:00' AS at, CAST(x'e4' AS TEXT) AS word")
    checked = contract(field("at", "timestamp"), field("word"), servers=ENTRY, ours=ours)
    assert "not valid UTF-8" in source_error(contract_ops.Monitor(checked, ":memory:").run(as_of=NOW))


def test_the_file_is_found_beside_the_contract_and_is_never_made(monkeypatch):
    assert "t in shop.db cannot be opened (there is no such file)" in source_error(check(X, servers=ENTRY))
    assert not Path("shop.db").exists()
    Path("shop.db").write_text("not a database" * 100)
    assert "(file is not a database)" in source_error(check(X, servers=ENTRY))
    Path("shop.db").unlink()
    run("CREATE TABLE rows (y); INSERT INTO rows VALUES (1); CREATE VIEW T AS SELECT -y AS x FROM rows")
    path = Path(write_contract(X, servers=ENTRY)).absolute()
    monkeypatch.chdir("..")
    assert failures(contract_ops.check(path)) == {"x.minimum": 1}


def test_a_url_in_the_settings_replaces_the_entry_unless_it_is_for_another_kind_of_server():
    run("CREATE TABLE t AS SELECT -1 AS x")
    Path("contract-ops.toml").write_text('[database_urls]\nremote = "sqlite:///shop.db"')
    for entry in ({"type": "custom", "format": "sqlite", "path": "absent.db"}, {"type": "custom"}):
        assert failures(check(X, servers=servers(**entry))) == {"x.minimum": 1}
    mysql = servers(type="mysql", host="127.0.0.1", port=free_port(), database="d")
    assert "cannot be reached" in source_error(check(X, servers=mysql))


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("mysql://monitor:hunter2@hunter2@127.0.0.1:1/d", "an @ in a password as %40"),
        ("hunter2", "URL cannot be read"),
        ("absent://monitor:hunter2@127.0.0.1:1/d", "cannot be opened (Can't load plugin"),
    ],
)
def test_a_bad_url_is_an_error_that_does_not_show_it(url, words):
    Path("contract-ops.toml").write_text(f'[database_urls]\n"c/remote" = "{url}"')
    message = source_error(check(X, servers=servers(type="custom")))
    assert words in message and "hunter2" not in message
