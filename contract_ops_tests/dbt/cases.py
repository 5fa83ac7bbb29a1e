"""dbt tests, each with a column of its own, and rows on which it passes, only just passes or warns, and fails."""

from contract_ops_tests.dbt.project import hours_ago

DATASETS = ("clean", "edge", "broken", "empty")
N, NAN = None, float("nan")
WARN = {"severity": "warn"}
KEPT = {"where": "keep"}  # which is false in the last row
PARENT = {"to": "ref('customers')", "field": "id"}


def generic(name, config=None, **arguments):
    return {name: {"arguments": arguments, "config": config or {}}}


def expect(name, **arguments):
    return generic(f"dbt_expectations.expect_column_{name}", **arguments)


NULLS = [1, 2, 3, 4], [1, 2, 3, N], [N, N, N, 4]
REPEATS = [1, 2, 3, 4], [1, 1, 1, N], [1, 1, 2, 2]
LABELS = list("abab"), ["a", N, "b", "z"], ["a", "", "A", "a "]
KEYS = [1, 2, 1, 2], [1, N, 2, 9], [7, 7, 8, 1]
SIZES = [1, 5, 5, 9], [0, N, 10, 10], [-1, 5, 5, 11]
FLOATS = [0.5, 1.0, 2.0, 3.0], [0.0, N, NAN, 1.0], [-0.5, 1.0, 1.0, 99.0]

# By column: its type, its test, and its values in the first three datasets.
COLUMNS = {
    "required": ("INT", "not_null", *NULLS),
    "required_text": ("TEXT", "not_null", list("abcd"), ["", " ", "null", "NA"], ["a", N, "b", "c"]),
    "required_warn": ("INT", generic("not_null", WARN), *NULLS),
    "required_where": ("INT", generic("not_null", KEPT), *NULLS),
    "required_levels": ("INT", generic("not_null", {"error_if": ">2", "warn_if": ">=1"}), *NULLS),
    "required_ignored_error": ("INT", generic("not_null", WARN | {"error_if": ">0", "warn_if": ">1"}), *NULLS),
    "required_between": ("INT", generic("not_null", {"error_if": "between 2 and 3", "warn_if": "=0"}), *NULLS),
    "required_limit": ("INT", generic("not_null", {"error_if": ">2", "limit": 2}), *NULLS),
    "distinct_values": ("INT", "unique", [1, 2, 3, 4], [1, N, N, N], [1, 1, 2, 3]),
    "distinct_text": ("TEXT", "unique", list("abcd"), ["a", "A", "a ", ""], ["", "", "a", "b"]),
    "distinct_warn": ("INT", generic("unique", WARN), *REPEATS),
    "distinct_where": ("INT", generic("unique", KEPT), [1, 2, 3, 4], [1, 2, 3, 3], [1, 1, 2, 3]),
    "distinct_levels": ("INT", generic("unique", {"error_if": ">1"}), *REPEATS),
    "distinct_calc": (
        "INT",
        generic("unique", {"error_if": ">3", "fail_calc": "coalesce(sum(n_records), 0)"}),
        *REPEATS,
    ),
    "label": ("TEXT", generic("accepted_values", values=["a", "b", "z"]), *LABELS),
    "label_old_syntax": ("TEXT", {"accepted_values": {"values": ["a", "b"], "severity": "warn"}}, *LABELS),
    "label_where": ("TEXT", generic("accepted_values", KEPT, values=["a", "b"]), *LABELS),
    "label_levels": (
        "INT",
        generic("accepted_values", {"error_if": ">1"}, values=[1, 2]),
        [1] * 4,
        [7] * 4,
        [7, 8, 1, 1],
    ),
    "label_number": ("INT", generic("accepted_values", values=[1, 2, 9], quote=False), *KEYS),
    "label_digits": ("TEXT", generic("accepted_values", values=[1, "02"]), ["1"] * 4, ["02", N, N, N], ["2"] * 4),
    "label_flag": ("BOOLEAN", generic("accepted_values", values=[True]), [True] * 4, [N] * 4, [False] * 4),
    "label_escaped": ("TEXT", generic("accepted_values", values=["it''s"]), ["it's"] * 4, [N] * 4, ["it''s"] * 4),
    "parent": ("INT", generic("relationships", **PARENT), [1, 2, 1, 2], [N, N, 1, 1], KEYS[2]),
    "parent_warn": ("INT", generic("relationships", WARN, **PARENT), *KEYS),
    "parent_where": ("INT", generic("relationships", KEPT, **PARENT), *KEYS),
    "parent_levels": ("INT", generic("relationships", {"error_if": ">2"}, **PARENT), *KEYS),
    "parent_ephemeral": ("INT", generic("relationships", to="ref('int_orders')", field="order_id"), *KEYS),
    "size": ("INT", generic("dbt_utils.accepted_range", min_value=0, max_value=10), *SIZES),
    "size_strict": ("INT", generic("dbt_utils.accepted_range", min_value=0, inclusive=False), *SIZES),
    "size_warn": ("INT", generic("dbt_utils.accepted_range", WARN, max_value=10), *SIZES),
    "size_of_other": (
        "INT",
        generic("dbt_utils.accepted_range", max_value="size_strict + 1"),
        [1] * 4,
        [1] * 4,
        [9] * 4,
    ),
    "size_float": ("DOUBLE", generic("dbt_utils.accepted_range", min_value=0), *FLOATS),
    "size_float_capped": ("DOUBLE", generic("dbt_utils.accepted_range", max_value=3.5), *FLOATS),
    "claim": ("INT", generic("dbt_utils.expression_is_true", expression="% 5 <> 4"), [1] * 4, [N] * 4, [9] * 4),
    "claim_cast": (
        "TEXT",
        generic("dbt_utils.expression_is_true", KEPT, expression="::int > 0"),
        list("1234"),
        list("123x"),
        list("023x"),
    ),
    "claim_nested": (
        "STRUCT(a INT)",
        generic("dbt_utils.expression_is_true", expression=".a > 0"),
        [{"a": 1}] * 4,
        [N] * 4,
        [{"a": 0}] * 4,
    ),
    "filled": ("TEXT", "dbt_utils.not_empty_string", list("abcd"), [N] * 4, ["a", "  ", "b", "c"]),
    "mostly_filled": ("INT", generic("dbt_utils.not_null_proportion", at_least=0.75), *NULLS),
    "once_filled": ("INT", "dbt_utils.at_least_one", *NULLS[:2], [N] * 4),
    "expected": ("INT", expect("values_to_not_be_null"), *NULLS),
    "expected_if": ("INT", expect("values_to_not_be_null", row_condition="keep"), *NULLS),
    "expected_distinct": ("INT", expect("values_to_be_unique"), [1, 2, 3, 4], [1, N, N, N], REPEATS[2]),
    "expected_size": ("INT", expect("values_to_be_between", min_value=0, max_value=10, strictly=True), *SIZES),
    "expected_length": (
        "TEXT",
        expect("value_lengths_to_be_between", min_value=1, max_value=1),
        ["é"] * 4,
        *LABELS[1:],
    ),
    "expected_pattern": ("TEXT", expect("values_to_match_regex", regex="^[a-z]{1}$"), *LABELS),
    "expected_mean": ("INT", expect("mean_to_be_between", min_value=5), [5] * 4, [N] * 4, [1, 9, 9, 0]),
}
_OTHER_COLUMNS = {
    "keep": ("BOOLEAN", *[[True, True, True, False]] * 3),
    "loaded_at": ("TIMESTAMP", *([hours_ago(hours), N, hours_ago(999), hours_ago(9999)] for hours in (1, 12, 100))),
    "left_part": ("INT", [1, 1, 2, 2], [1, 2, N, N], [1, 1, 2, 2]),
    "right_part": ("INT", [1, 2, 1, 2], [N] * 4, [1, 1, N, N]),
    "whole_part": ("INT", *[[1] * 4] * 3),
}
# The tests of a whole table, by their names.
TABLE_TESTS = {
    "pairs": generic("dbt_utils.unique_combination_of_columns", combination_of_columns=["left_part", "right_part"]),
    "whole_pairs": generic(
        "dbt_utils.unique_combination_of_columns", combination_of_columns=["whole_part", "required"]
    ),
    "recent": generic("dbt_utils.recency", field="loaded_at", datepart="day", interval=2),
    "as_many": generic("dbt_utils.equal_rowcount", compare_model="source('cases', 'clean')"),
    "some_rows": generic("dbt_expectations.expect_table_row_count_to_be_between", min_value=4, max_value=4),
}


def case_tables():
    columns = {name: (kind, *values) for name, (kind, _, *values) in COLUMNS.items()} | _OTHER_COLUMNS
    definition = ", ".join(f"{name} {kind}" for name, (kind, *_) in columns.items())
    rows = [list(zip(*(column[index] for column in columns.values()), strict=True)) for index in (1, 2, 3)]
    return {name: (definition, table) for name, table in zip(DATASETS, [*rows, []], strict=True)}


def case_files():
    def describe(dataset):
        # Few tests can fail without rows, and each takes dbt some time.
        names = ["required", "required_between", "distinct_levels", "once_filled"] if dataset == "empty" else COLUMNS
        columns = [{"name": name, "data_tests": [COLUMNS[name][1]]} for name in names]
        columns.append({"name": "whole_part", "data_tests": ["not_null"]})
        tests = [
            {kind: settings | {"name": f"{name}_{dataset}"} for kind, settings in test.items()}
            for name, test in TABLE_TESTS.items()
        ]
        freshness = {"warn_after": {"count": 6, "period": "hour"}, "error_after": {"count": 2, "period": "day"}}
        config = {"loaded_at_field": "loaded_at", "freshness": freshness, "event_time": "loaded_at"}
        return {"name": dataset, "config": config, "columns": columns, "data_tests": tests}

    source = {"name": "cases", "schema": "raw", "tables": [describe(dataset) for dataset in DATASETS]}
    return {"models/cases.yml": {"sources": [source]}}
