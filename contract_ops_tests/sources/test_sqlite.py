import sqlite3
from contextlib import closing

from contract_ops_tests.building import check, failures, field
from contract_ops_tests.sources.remote import servers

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
