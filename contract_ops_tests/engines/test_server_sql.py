"""SQL rules in a server's dialect run on that server, confined to the contract's objects."""

import re
from datetime import datetime

import pyarrow as pa
import pytest

from contract_ops import Monitor, check
from contract_ops.common.settings import load_settings
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.duckdb.sandbox import RejectedSqlError
from contract_ops.engines.server_sql.answers import may_return_private_value
from contract_ops.engines.server_sql.dialects import DIALECTS
from contract_ops.engines.server_sql.inspection import inspect_query
from contract_ops.engines.server_sql.measure import ServerQueries
from contract_ops.governance.lint import lint
from contract_ops.model.results import Window
from contract_ops.monitor.evaluation import RunInput
from contract_ops.monitor.partitions.model import Piece
from contract_ops.monitor.partitions.pieces import evaluate_pieces
from contract_ops.rules.plan import plan_rules
from contract_ops_tests.building import (
    DAILY,
    DAY,
    HOUR,
    MIDNIGHT,
    NOW,
    contract,
    custom,
    field,
    own,
    query,
    result,
    write_contract,
)
from contract_ops_tests.databases import DATABASES, on_databases

every_server = on_databases(*(name for name, kind in DATABASES.items() if kind.summarises))
own_servers = on_databases("postgres", "mariadb", "sqlite")
AT, X = field("at", "timestamp"), field("x", "integer")
OTHER = {"name": "caps", "physicalName": "limits", "properties": [field("top", "integer", physicalName="highest")]}
NO_DRIFT = {"customProperties": custom(drift=False)}
SQLITE = {"server": "db", "type": "custom", "format": "sqlite", "path": "shop.db"}
MYSQL = {"server": "db", "type": "mysql", "host": "127.0.0.1", "port": 1, "database": "d"}
POSTGRES = MYSQL | {"type": "postgres", "schema": "public"}
SECRET = "s3cr3t-value"


def with_dialect(server, dialect):
    return [server | {"customProperties": custom(sqlDialect=dialect)}]


def terms(database, *queries, fields=(AT, X), **options):
    quality = [query(text) | {"id": f"q{number}"} for number, text in enumerate(queries)]
    servers = with_dialect(database.servers[0], "server")
    return contract(*fields, quality=quality, table=NO_DRIFT, servers=servers, **options)


def sql_results(report):
    return [found for found in report.results if found.rule == "sql"]


def days(count=3):
    times = [MIDNIGHT - day * DAY + hour * HOUR for day in range(count, 0, -1) for hour in (0, 12, 23)]
    return pa.table({"at": times, "x": range(len(times))})


@every_server
def test_a_rule_sees_one_window_of_its_object_and_all_of_the_others_under_declared_names(database):
    database.store({"t": days(), "limits": pa.table({"highest": [1, 7]})})
    at = database.quote("at")
    on_field = field("amount", "integer", physicalName="x", quality=[query("SELECT min({property}) FROM {object}")])
    checked = terms(
        database,
        "select sum(amount) from t; -- the newest window",
        "WITH t AS (SELECT x FROM t), b AS (SELECT max(top) AS m FROM caps) SELECT count (*) FROM t, b WHERE x > b.m",
        "SELECT count(*) FROM limits l /* all rows */ WHERE l.highest IN (SELECT o.x FROM {table} AS o)",
        "SELECT avg(x) > 6 FROM {object}",
        f"SELECT count(*) FROM t WHERE {at} < now() AND current_date = date('2026-03-02')",
        fields=(AT, on_field),
        tables=[OTHER],
        ours={"window": DAILY},
    )
    found = sql_results(check(checked, as_of=NOW))
    assert [each.value for each in found] == [6, 21, 1, 1, 1, 3], [each.message for each in found]


@own_servers
def test_windows_follow_the_zone_of_a_local_time(database):
    times = [datetime(2026, 3, 1, hour) for hour in (0, 1, 23)] + [datetime(2026, 3, 2, 0, 30)]
    database.store({"t": pa.table({"at": times, "x": [1, 10, 100, 1000]})})
    fields = (field("at", "timestamp", defaultTimezone="Europe/Berlin"), X)
    checked = terms(database, "SELECT sum(x) FROM t", fields=fields, ours={"window": DAILY})
    assert result(check(checked, as_of=NOW), "sql").value == 1110


@own_servers
@pytest.mark.parametrize(
    ("time_field", "start", "length", "expected"),
    [
        (AT, MIDNIGHT - 12 * HOUR, HOUR, 1000),
        (AT, MIDNIGHT - 12 * HOUR, HOUR / 6, 1000),
        (AT, MIDNIGHT - 42 * HOUR, DAY, 111),
        (field("at", "timestamp", defaultTimezone="Europe/Berlin"), MIDNIGHT - 13 * HOUR, HOUR, 1000),
        (field("at", "date"), MIDNIGHT - 42 * HOUR, DAY, 11100),
    ],
)
def test_a_rule_sees_the_rows_of_a_partition_that_is_no_window(database, time_field, start, length, expected):
    times = [
        datetime(2026, 2, 28, 12),
        datetime(2026, 2, 28, 23),
        *(datetime(2026, 3, 1, hour) for hour in (0, 12, 13)),
    ]
    stored = [time.date() for time in times] if time_field["logicalType"] == "date" else times
    database.store({"t": pa.table({"at": stored, "x": [1, 10, 100, 1000, 10000]})})
    checked = terms(database, "SELECT coalesce(sum(x), 0) FROM t", fields=(time_field, X), ours={"window": DAILY})
    run = RunInput(checked, DataLocation.for_contract(checked), load_settings(), NOW, NOW)
    rules = [rule for rule in plan_rules(checked) if rule.name == "sql"]
    (found,) = evaluate_pieces(run, rules, [Piece(Window(start, start + length), is_whole=False)]).values()
    assert (found.status, found.value) == ("fail", expected), found.message


@own_servers
def test_the_dialect_is_the_servers_unless_the_contract_opts_out(database):
    database.store({"t": days(1)})
    text = {
        "postgres": "SELECT max(x) / 3 + length(to_char(now(), 'YYYY')) FROM t",
        "mysql": 'SELECT max(`x`) DIV 3 + length(date_format(curdate(), "%Y")) FROM t # a comment',
        "custom": "SELECT max([x]) / 3 + (date('now') = '2026-03-02') * 4 FROM t",
    }[database.entry["type"]]
    assert result(check(terms(database, text), as_of=NOW), "sql").value == 4
    in_duckdb = [query("SELECT list_sum(list(x)) / 2 FROM t")]
    by_default = result(check(contract(AT, X, quality=in_duckdb, servers=database.servers)), "sql")
    assert by_default.status == ("fail" if database.entry["type"] == "postgres" else "error")
    opted_out = contract(AT, X, quality=in_duckdb, servers=with_dialect(database.servers[0], "duckdb"))
    assert result(check(opted_out), "sql").value == 1.5


@own_servers
def test_an_unchanged_window_is_neither_asked_about_nor_fetched_for_a_rule_that_cannot_be_cached(database, monkeypatch):
    database.store({"t": days(), "limits": pa.table({"highest": [1]})})
    sent, fetch = [], ServerQueries._fetch
    monkeypatch.setattr(ServerQueries, "_fetch", lambda self, sql: sent.append(sql) or fetch(self, sql))
    queries = (
        "SELECT sum(x) FROM t",
        "SELECT count(*) FROM t WHERE x > (SELECT min(top) FROM caps)",
        "SELECT y FROM t",
    )
    monitor = Monitor(terms(database, *queries, tables=[OTHER], ours={"window": DAILY}), ":memory:")
    first = monitor.run(as_of=NOW)
    sent.clear()
    database.execute(f"UPDATE {database.table('limits')} SET highest = 7")
    again = monitor.run(as_of=NOW)
    assert [[each.value for each in sql_results(report)] for report in (first, again)] == [[21, 3, None], [21, 1, None]]
    assert "fetched 0 rows" in result(again, "source", "t").message
    assert not [sql for sql in sent if "sum(x)" in sql and "1 = 0" not in sql]  # a null is never cached
    database.execute(f"UPDATE {database.table('t')} SET x = 0 WHERE x = 8")
    assert sql_results(monitor.run(as_of=NOW))[0].value == 13


@own_servers
def test_a_broken_or_slow_rule_costs_only_itself(database, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_SQL_TIMEOUT", "0.2")
    database.store({"t": days(20)})
    slow = "SELECT count(*) FROM t a, t b, t c, t d, t e, t f WHERE a.x + b.x + c.x + d.x + e.x + f.x < 0"
    typo = f"SELECT count(*) FROM t WHERE {database.quote('typo')} = 'a'"
    queries = (slow, typo, "SELECT x FROM t", "SELECT 'a' FROM t LIMIT 1", "SELECT sum(gone) FROM t", "SELECT 0")
    found = sql_results(check(terms(database, *queries, fields=(AT, X, field("gone", "integer")))))
    assert [each.status for each in found] == ["error"] * 4 + ["skip", "pass"]
    for each, words in zip(found, ("sql_timeout", "typo", "one row", "finite number", "absent"), strict=False):
        assert words in each.message


@on_databases("postgres", "sqlite")
def test_a_private_value_is_in_neither_an_error_nor_an_answer(database):
    database.store({"t": pa.table({"name": [SECRET], "x": [987654]})})
    on_value = "CAST(name AS int)" if database.entry["type"] == "postgres" else "json_extract('{}', name)"
    queries = (f"SELECT {on_value} FROM t", "SELECT max(x) FROM t", "SELECT typo FROM t", "SELECT count(x) FROM t")
    fields = (field("name", classification="secret"), field("x", "integer", classification="secret"))
    found = sql_results(check(terms(database, *queries, fields=fields)))
    assert not re.search(f"{SECRET}|987,?654", repr(found))
    assert ("withheld" in found[0].message, "typo" in found[2].message, found[3].value) == (True, True, 1)


@on_databases("mariadb")
def test_a_result_that_mysql_cuts_short_or_leaves_null_is_an_error(database):
    database.store({"t": days(1)})
    count_up = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 5000)"
    causes = {
        f"{count_up} SELECT count(*) FROM r WHERE n > 2000 OR n = 'other warnings'": "max_recursive_iterations",
        "SELECT group_concat(repeat(x, 600000)) LIKE '%2' FROM t": "group_concat_max_len",
        "SELECT count(*) FROM t WHERE repeat(x, 20000000) IS NOT NULL": "max_allowed_packet",
        "SELECT count(*) FROM t WHERE convert_tz(`at`, '+00:00', 'Europe/Nowhere') IS NOT NULL": "Europe/Nowhere",
    }
    known_zone = "SELECT max(hour(convert_tz(`at`, '+00:00', '+02:00'))) FROM t"
    *refused, allowed = sql_results(check(terms(database, *causes, known_zone)))
    for found, cause in zip(refused, causes.values(), strict=True):
        assert (found.status, cause in found.message) == ("error", True), found.message
    assert allowed.value == 14


@on_databases("sqlite")
def test_sqlites_rowid_is_refused_unless_it_is_a_column_or_an_alias(database):
    database.store({"t": pa.table({"x": [1, 1], "oid": [5, 6]})})
    queries = (
        "SELECT count(*) FROM t WHERE rowid NOT IN (SELECT min(rowid) AS rowid FROM t GROUP BY x)",
        "SELECT max(oid) FROM t",
        "SELECT sum(rowid) FROM (SELECT x AS rowid FROM t)",
    )
    found = sql_results(check(terms(database, *queries, fields=(X,))))
    assert ([each.value for each in found], "row_number()" in found[0].message) == ([None, 6, 2], True)


@on_databases("postgres")
def test_an_answer_of_money_is_in_whole_units(database):
    database.execute("CREATE TABLE t AS SELECT 1 AS x, 12.34::money AS price")
    assert result(check(terms(database, "SELECT sum(price) FROM t", fields=(X,))), "sql").value == 12.34


@on_databases("mariadb", "sqlite")
def test_a_function_whose_time_is_left_out_gets_that_of_the_evaluation(database):
    database.store({"t": days(1)})
    calls = ["unixepoch()", "unixepoch(datetime( ))", "strftime('%s') + 0", "strftime('%s', 'now') + 0"]
    queries = [f"SELECT {call}" for call in (["unix_timestamp()"] if database.entry["type"] == "mysql" else calls)]
    assert {each.value for each in sql_results(check(terms(database, *queries), as_of=NOW))} == {NOW.timestamp()}


def test_a_window_column_that_the_server_cannot_read_is_an_error():
    database = DATABASES["sqlite"]().store({"t": pa.table({"at": ["1 March 2026 10:00"], "x": [1]})})
    found = result(check(terms(database, "SELECT sum(x) FROM t", ours={"window": DAILY}), as_of=NOW), "sql")
    assert (found.status, "cannot tell the windows apart" in found.message) == ("error", True)


@pytest.mark.parametrize(
    ("dialects", "text", "cause"),
    [
        (DIALECTS, "SELECT 1; SELECT 2", "single SELECT"),
        (DIALECTS, "DELETE FROM t", "single SELECT"),
        (DIALECTS, "WITH d AS (DELETE FROM t) SELECT count(*) FROM d", "single SELECT"),
        (DIALECTS, "SELECT x INTO copy FROM t", "INTO"),
        (DIALECTS, "SELECT x FROM t FOR UPDATE", "locks nothing"),
        (DIALECTS, "SELECT count(*) FROM users", "not an object"),
        (DIALECTS, "SELECT count(*) FROM other.t", "not an object"),
        (DIALECTS, "SELECT (WITH users AS (SELECT 1) SELECT 1 FROM users) FROM users", "not an object"),
        (DIALECTS, "WITH users AS (SELECT * FROM users) SELECT count(*) FROM users", "not an object"),
        (DIALECTS, "SELECT count(*) FROM t WHERE x IN (TABLE users)", "TABLE"),
        (DIALECTS, "SELECT count(*) FROM abs(1)", "table function"),
        (DIALECTS, "SELECT count(*) FROM t, unnest(x) AS n", "table function"),
        (DIALECTS, "SELECT count(*) FROM t TABLESAMPLE SYSTEM (1)", "no other clause"),
        (DIALECTS, "SELECT sleep(1)", "sleep()"),
        (DIALECTS, "SELECT rand()", "rand()"),
        (DIALECTS, "SELECT mine.abs(x) FROM t", "abs()|may call any function"),
        (DIALECTS, "SELECT 1 /*!50000 + 1 */", "comment"),
        (DIALECTS, "SELECT /*+ MAX_EXECUTION_TIME(0) */ 1", "comment"),
        (DIALECTS, "SELECT length($$a$$)", "outside quotes"),
        (DIALECTS, "SELECT 'a", "no such quotes"),
        (DIALECTS, "SELECT count(* FROM t", "cannot be read in"),
        (["MySQL"], "SELECT @a := 1", "variable"),
        (["MySQL"], "SELECT length(load_file('notes.txt'))", "load_file()"),
        (["MySQL"], "SELECT x FROM t LOCK IN SHARE MODE", "locks nothing"),
        (["MySQL"], "SELECT NEXT VALUE FOR s", "VALUE FOR"),
        (["MySQL"], "SELECT `abs`(1)", "in quotes"),
        (["SQLite"], "SELECT 1 IN users", "IN needs"),
        (["PostgreSQL"], "SELECT (1).pg_sleep", "may call any function"),
        (["PostgreSQL"], "SELECT 'users'::regclass::int", "may call any function"),
        (["Snowflake"], "SELECT s.nextval", "NEXTVAL"),
        (["Snowflake", "Databricks"], "SELECT count(*) FROM identifier('users')", "table function|identifier"),
    ],
)
def test_all_but_one_select_over_the_contracts_objects_is_refused(dialects, text, cause):
    tables = contract(X).tables
    for name in dialects:
        with pytest.raises(RejectedSqlError, match=cause):
            inspect_query(text, tables, DIALECTS[name])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("PostgreSQL", r"SELECT count(*) FILTER (WHERE s ~ '^\d+$' OR s LIKE 'a\_' ESCAPE '\' OR s = E'\'') FROM t"),
        ("PostgreSQL", "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY x::numeric(10, 2)) FROM t WHERE j ? 'a'"),
        ("PostgreSQL", "SELECT count(*) FROM t WHERE j #>> '{a}' = ANY (ARRAY['b']) AND extract(dow FROM d) = 1"),
        ("PostgreSQL", "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3) SELECT 1 FROM n"),
        ("PostgreSQL", "SELECT count(*) FROM t JOIN (VALUES (1), (2)) AS v(x) USING (x), LATERAL (SELECT 1) l"),
        ("MySQL", r"SELECT sum(s REGEXP 'it\'s' OR d < date_sub(now(), INTERVAL 1 DAY) OR x <=> 1--1) FROM t"),
        ("MySQL", "SELECT max(n) FROM (SELECT row_number() OVER (PARTITION BY (x) ORDER BY d) AS n FROM t) ranked"),
        ("SQLite", "SELECT total(julianday('now') - julianday(d)) FROM t WHERE NOT EXISTS (SELECT 1 FROM t b)"),
        ("Trino", "SELECT count_if(any_match(a, v -> v > 1) OR try(CAST(s AS decimal(5, 2))) IS NULL) FROM t"),
        ("Snowflake", "SELECT count_if(j:a.b::int > 1 OR d < dateadd(day, -1, current_timestamp())) FROM t // note"),
        ("BigQuery", r"SELECT countif(regexp_contains(s, r'^\d+$') OR a[offset(0)] = 1 OR s = '') FROM `t`"),
        ("Databricks", '(SELECT count_if(size(a) > 1 OR s.member RLIKE "x") FROM t) UNION ALL (SELECT 1)'),
    ],
)
def test_ordinary_sql_of_each_dialect_is_allowed(name, text):
    tables = contract(X).tables
    sent = inspect_query(text, tables, DIALECTS[name]).to_sql({tables[0]: "(rows)"}, NOW)
    assert not re.search(r"FROM `?t\b|now|current_timestamp|--|//", sent, re.IGNORECASE)


@pytest.mark.parametrize(
    ("text", "is_private"),
    [
        ("SELECT sum(x) FROM t WHERE pay > 1", False),
        ("SELECT sum(CASE WHEN pay > 1 THEN x END) FILTER (WHERE pay < 9) FROM t", False),
        ("SELECT count(*) FROM (SELECT pay FROM t) p", False),
        ("SELECT max(PAY) + 1 FROM t", True),
        ("WITH p AS (SELECT pay AS x FROM t) SELECT max(x) FROM p", True),
        ("SELECT max(x) FROM t AS renamed(a, x)", True),
        ("SELECT max(length(concat(t))) FROM t", True),
        ("SELECT max((t.to_json ->> 'pay')::int) FROM t", True),
        ("SELECT * FROM t", True),
    ],
)
def test_an_answer_is_private_if_a_private_value_can_reach_it(text, is_private):
    tables = contract(X, field("pay", "integer", classification="secret")).tables
    assert may_return_private_value(inspect_query(text, tables, DIALECTS["PostgreSQL"])) is is_private


@pytest.mark.parametrize(
    ("server", "text", "status"),
    [
        (SQLITE, "SELECT count(*) FROM {object} WHERE x > 1 AND now() > '2020-01-01'", "fail"),
        (MYSQL, "SELECT 100.0 * sum(x) / count(*) FROM {object} WHERE x IN (1, 2)", "fail"),
        (SQLITE, "SELECT max(x) / 3 FROM t", "skip"),
        (SQLITE, "SELECT total(x) FROM t", "skip"),
        (MYSQL, "SELECT max(`x`) FROM t", "skip"),
        (MYSQL, "SELECT count(*) FROM t WHERE x = 1 || x = 2", "skip"),
    ],
)
def test_a_batch_gets_only_the_rules_that_duckdb_reads_alike(server, text, status):
    found = result(check(contract(X, quality=[query(text)], servers=[server]), pa.table({"x": [1, 2]})), "sql")
    assert found.status == status, found.message


@pytest.mark.parametrize(
    ("servers", "rule", "warning"),
    [
        ([MYSQL], query("SELECT max(`x`) DIV 2 FROM {object}"), None),
        ([MYSQL], query("SELECT sleep(1)"), r"on the server 'db': sleep\(\) is not among"),
        ([MYSQL], query("SELECT ${LIMIT}"), None),
        ([MYSQL], own("condition", expression="ifnull(x, 0) > 0 XOR x IS NULL"), "in DuckDB's dialect on every server"),
        (with_dialect(MYSQL, "duckdb"), query("SELECT max(x) DIV 2 FROM t"), "not valid in DuckDB's dialect"),
        ([POSTGRES], query("SELECT count(*) FROM t WHERE x::text LIKE 'a%' AND now() > '2020-01-01'"), None),
        ([POSTGRES], query("SELECT max(x) / 2 FROM t"), "drops the remainder.*'sqlDialect: server'"),
        ([POSTGRES], query("SELECT count(*) FROM t WHERE log(2, x) > x # 1"), "but"),
        ([POSTGRES], query("SELECT count(to_char(x, '9')) FROM t"), "no function to_char"),
        (with_dialect(POSTGRES, "duckdb"), query("SELECT max(x) / 2 FROM t"), None),
        (with_dialect(POSTGRES, "server"), query("SELECT count(to_char(x, '9')) FROM t"), None),
        (with_dialect(SQLITE | {"format": "other"}, "server"), query("SELECT 1"), "cannot run a contract's SQL"),
    ],
)
def test_lint_reads_sql_in_the_dialect_of_each_server(servers, rule, warning):
    problems = lint(contract(X, quality=[rule | {"id": "mine"}], servers=servers))
    messages = [problem.message for problem in problems if "mine" in problem.message]
    assert [bool(re.search(warning, message)) for message in messages] == ([True] if warning else []), messages


@pytest.mark.parametrize(
    ("servers", "text", "change"),
    [
        ([MYSQL], 'select COUNT(*) from {object} where s >= "Paid" # same', None),
        ([MYSQL], 'SELECT count(*) FROM `t` WHERE s >= "paid"', "rule-loosened"),
        (with_dialect(MYSQL, "server"), 'SELECT count(*) FROM `t` WHERE s >= "Paid"', "detail-changed"),
        (with_dialect(MYSQL, "duckdb"), 'SELECT count(*) FROM `t` WHERE s >= "Paid"', "now in DuckDB's dialect"),
    ],
)
def test_the_gate_reads_sql_in_the_servers_dialect(cli, servers, text, change):
    before = [query('SELECT count(*) FROM `t` WHERE s >= "Paid"') | {"id": "q"}]
    write_contract(field("s"), quality=before, servers=[MYSQL], file="old.yaml")
    after = [query(text) | {"id": "q"}]
    write_contract(field("s"), quality=after, servers=servers, file="new.yaml")
    printed = repr(cli("gate", "old.yaml", "new.yaml", "--format", "json").records)
    assert change in printed if change else "rule-" not in printed, printed
