"""What is worked out from SQL, compared with what DuckDB makes of the same."""

import duckdb
import pytest
import sqlglot

from contract_ops.contracts.interop.dbt.column_types import read_type
from contract_ops.contracts.interop.dbt.dialects import tidy
from contract_ops.contracts.interop.dbt.row_conditions import to_condition
from contract_ops.contracts.interop.dbt.select_columns import Column, ColumnFinder, Output

TABLES = {"t": {"a": "integer", "b": "varchar", "c": "decimal(9,2)"}, "u": {"a": "integer", "d": "date"}}


@pytest.fixture(scope="module")
def database():
    with duckdb.connect() as connection:
        for name, columns in TABLES.items():
            connection.execute(f"CREATE TABLE {name} ({', '.join(map(' '.join, columns.items()))})")
        connection.execute(
            "INSERT INTO t FROM unnest([1, 2, NULL]) a, unnest(['x', NULL]) b, unnest([-1, 0.5, NULL]) c"
        )
        yield connection


def find(query, dialect="duckdb"):
    def find_table(table):
        if table.name not in TABLES:
            return Output.unknown("unknown")
        return Output.of(Column(name, read_type(text, dialect)) for name, text in TABLES[table.name].items())

    return ColumnFinder(dialect, find_table).find(sqlglot.parse_one(query, dialect), {})


@pytest.mark.parametrize(
    "query",
    [
        "select * from t join u using (a)",
        "select u.*, T.b as e from t, u",
        "from t semi join u using (a)",
        "with t as (select b, a from t), V as (select * from t) select * from v",
        "with v(x, y) as (select * from t) select * from v",
        "with recursive r as (select 1 as n union all select n + 1 from r where n < 3) select * from r",
        "select * exclude (a) replace (1 as b) rename (c as e) from t",
        "select * from (select * from (select a as x, c from t) one) two(y)",
        "(select a, c from t) union all (select c, a from t) order by 1",
        "select a, b, c from t union all select b || 'x', 1, 2 from t",
        "select {'x': a} as e, struct_pack(y := b) as f, [a] as g, list(a) over () as h, (a, b) as i from t",
        "select a from t union all by name select d from u",
        "select * from (values (1, 'x')) v(n, s)",
        "select * from t, lateral (select a + 1 as e) l",
        "select count(*) as n, sum(a) as s, avg(c) as m, max(b) as top, max(a, 2) as two, bool_or(a > 1) as f from t",
        "select a / 2 as h, a // 2 as i, a * 1.5 as j, -a as k, c - 1 as l, a::bigint as m, b::varchar(3) as n from t",
        "select coalesce(a, 0.5) as e, case when a in (1) then 'x' end as f, if(a > 1, a, null) as g from t",
        "select b || a as e, [b] || [b] as f, trim(b) as g, a is null as h, row_number() over () as i from t",
        "select d + 1 as e, d - d as f, coalesce(d, '2026-01-01') as g, d::timestamptz as h, null as i from u",
        "select a::float as e, a::timestamp_ns as f, b::int[] as g, b::uuid as h, b::json as i, 1e3 as j from t",
    ],
)
def test_a_query_has_the_columns_and_no_other_types_than_duckdb_gives_it(database, query):
    output, real = find(query), database.sql(query)
    assert output.is_complete and [column.name for column in output.columns.values()] == real.columns
    for column, kind in zip(output.columns.values(), real.types, strict=True):
        assert not column.type or column.type.agrees_with(read_type(str(kind), "duckdb")), column


@pytest.mark.parametrize(
    ("dialect", "query"),
    [
        ("duckdb", "select a, other.* from t, other"),
        ("duckdb", "select a, columns('b.*') from t"),
        ("duckdb", "select a, count(*) from t"),
        ("duckdb", "select a, s.* from (select a, {'x': 1} as s from t)"),
        ("duckdb", "select a, * from (pivot t on b using sum(c))"),
        ("duckdb", "select a, * from (t join u using (a))"),
        ("duckdb", "select a, * from t, unnest([1]) as n(x)"),
        ("snowflake", "select a, * from t, lateral flatten(input => b)"),
        ("snowflake", "select a, * ilike '%b%' from t"),
        ("bigquery", "select a, * from t unpivot(v for k in (b, c))"),
        ("databricks", "select a, * from t lateral view explode(b) x as y"),
    ],
)
def test_columns_that_the_sql_does_not_show_are_never_taken_for_absent(dialect, query):
    output = find(query, dialect)
    assert "a" in output.columns and output.obstacle and not output.lacks("anything")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select * from t where 1 = 2 or not a >= 2 or not c < 0", "a >= 2 AND c < 0"),
        (
            "select 1 from (select * from t where a = 1) s where s.b is null",
            "CASE WHEN a = 1 THEN NOT b IS NULL ELSE TRUE END",
        ),
        ("with g as (select (1 = 1 and a > 1) as e from t) select * from g where not (e = true)", "a > 1"),
        ("with g as (select a + 1 as a from t) select * from g where a * 2 = 4", "NOT ((a + 1) * 2 = 4)"),
        ("select * from t where (a = 1 or b = 'x') and c > 0", "NOT ((a = 1 OR b = 'x') AND c > 0)"),
        ("select * from t where not (a = 1 or b = 'x') or c > 0", "(a = 1 OR b = 'x') AND NOT (c > 0)"),
        ("select distinct a from t where a > 1", None),
        ("select * from (select * from t limit 1) where a > 1", None),
        ("select my_aggregate(a) from t where a > 1", None),
        ("select * from t where a > (select 1)", None),
        ("select a + 1 as e from t where e > 1", None),
        ("select * from (select lag(a) over () as e from t) where e > 1", None),
    ],
)
def test_a_condition_is_false_for_just_the_rows_of_its_query(database, query, expected):
    condition = to_condition(sqlglot.parse_one(query, "duckdb"), "t", TABLES["t"])
    assert (condition and condition.sql("duckdb")) == expected
    if expected:
        assert len(database.sql(query)) == len(database.sql(f"from t where not ({expected})")) > 0


def test_tidying_keeps_every_literal_as_it_is():
    text = "\n  select '--  a\n\n b', e'\\n', $$ x $$, \"a  b\", 1.5e3, x::int /* c */ -- d\n\n  from t group  by 1;"
    assert tidy(text, "duckdb") == "select '--  a\n\n b', e'\\n', $$ x $$, \"a  b\", 1.5e3, x::int\nfrom t group  by 1"
