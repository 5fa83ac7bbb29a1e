"""The functions that a contract's SQL may call on each kind of server.

Each is built in, and computes its result from its arguments alone: none waits, locks, draws a random number, changes a
setting, or reads a file, a table or the network. A server takes a name that it lacks for a user's function, so a name
is listed only for the servers that have it.
"""

from __future__ import annotations

_EVERYWHERE = """abs acos asin atan atan2 avg cast ceil ceiling coalesce concat cos count cume_dist dense_rank exp
    first_value floor lag last_value lead length ln log lower ltrim max min mod nth_value ntile nullif percent_rank
    pow power rank replace round row_number rtrim sign sin sqrt substr substring sum tan trim upper"""
_ALL_BUT_SQLITE = """chr corr covar_pop covar_samp extract greatest least lpad md5 regexp_replace repeat reverse rpad
    stddev stddev_pop stddev_samp var_pop var_samp variance"""
_OWN = {
    "postgres": f"""{_ALL_BUT_SQLITE} age array array_agg array_length array_position array_to_string ascii bit_and
        bit_length bit_or bool_and bool_or btrim cardinality cbrt char_length character_length concat_ws date date_bin
        date_part date_trunc degrees div every format grouping initcap isfinite json_array_length
        json_extract_path_text json_typeof jsonb_array_length jsonb_exists jsonb_extract_path jsonb_extract_path_text
        jsonb_path_exists jsonb_typeof left log10 make_date make_interval make_time make_timestamp mode num_nonnulls
        num_nulls octet_length overlay percentile_cont percentile_disc pi position radians regexp_count regexp_like
        regexp_match regexp_substr regr_intercept regr_r2 regr_slope right row scale split_part starts_with string_agg
        string_to_array strpos timezone to_char to_date to_number to_timestamp translate trunc width_bucket""",
    "mysql": """adddate ascii binary bit_and bit_count bit_length bit_or bit_xor char_length character_length concat_ws
        convert convert_tz date date_add date_format date_sub datediff day dayname dayofmonth dayofweek dayofyear
        degrees extract field find_in_set from_unixtime greatest group_concat hex hour if ifnull instr isnull
        json_contains json_contains_path json_extract json_keys json_length json_type json_unquote json_valid
        json_value last_day lcase least left locate log10 log2 lpad makedate md5 microsecond mid minute month monthname
        octet_length pi position quarter radians regexp_instr regexp_like regexp_replace regexp_substr repeat reverse
        right row rpad second sha1 sha2 std stddev stddev_pop stddev_samp str_to_date strcmp subdate substring_index
        time time_to_sec timediff timestamp timestampadd timestampdiff to_days to_seconds truncate ucase
        unix_timestamp var_pop var_samp variance week weekday weekofyear year yearweek""",
    "sqlite": """char concat_ws date datetime degrees format glob group_concat hex ifnull iif instr json
        json_array_length json_extract json_type json_valid julianday log10 log2 octet_length pi printf quote radians
        strftime string_agg time timediff total trunc typeof unicode unixepoch""",
    "trino": f"""{_ALL_BUT_SQLITE} all_match any_match any_value approx_distinct approx_percentile arbitrary array_agg
        array_distinct array_join array_max array_min at_timezone bool_and bool_or cardinality cbrt concat_ws contains
        count_if date date_add date_diff date_format date_parse date_trunc day day_of_month day_of_week day_of_year
        element_at every filter format from_iso8601_date from_iso8601_timestamp from_unixtime grouping hour if
        is_finite is_infinite is_nan json_array_length json_extract json_extract_scalar json_parse json_size
        last_day_of_month listagg log10 log2 map_keys map_values max_by min_by minute month none_match pi position
        quarter reduce regexp_count regexp_extract regexp_like row second split split_part starts_with strpos
        to_unixtime transform translate truncate try try_cast typeof week width_bucket year""",
    "snowflake": f"""{_ALL_BUT_SQLITE} any_value approx_count_distinct approx_percentile array_agg array_contains
        array_size ascii booland_agg boolor_agg charindex concat_ws contains convert_timezone count_if date
        date_from_parts date_part date_trunc dateadd datediff day dayname dayofmonth dayofweek dayofyear decode div0
        div0null endswith equal_null get get_path grouping hour iff ifnull initcap is_null_value last_day left len
        listagg max_by median min_by minute mode month nullifzero nvl nvl2 parse_json percentile_cont percentile_disc
        pi position quarter ratio_to_report regexp_count regexp_instr regexp_like regexp_substr right rlike second sha2
        split split_part startswith timediff timestampadd timestampdiff to_boolean to_char to_date to_decimal
        to_double to_number to_time to_timestamp to_timestamp_ntz to_timestamp_tz to_varchar translate trunc truncate
        try_cast try_parse_json try_to_boolean try_to_date try_to_decimal try_to_double try_to_number try_to_timestamp
        typeof week width_bucket year zeroifnull""",
    "bigquery": f"""{_ALL_BUT_SQLITE} any_value approx_count_distinct approx_quantiles array array_agg array_length
        array_to_string ascii byte_length char_length character_length contains_substr countif date date_add date_diff
        date_sub date_trunc datetime datetime_add datetime_diff datetime_sub datetime_trunc div ends_with format
        format_date format_datetime format_timestamp grouping ieee_divide if ifnull initcap instr is_inf is_nan
        json_extract json_extract_scalar json_query json_type json_value last_day left log10 logical_and logical_or
        max_by min_by ordinal parse_date parse_datetime parse_timestamp percentile_cont percentile_disc
        regexp_contains regexp_extract regexp_instr right safe_add safe_cast safe_divide safe_multiply safe_offset
        safe_ordinal safe_subtract sha256 split starts_with string string_agg strpos struct time time_diff timestamp
        timestamp_add timestamp_diff timestamp_micros timestamp_millis timestamp_seconds timestamp_sub timestamp_trunc
        to_json_string translate trunc unix_date unix_micros unix_millis unix_seconds""",
    "databricks": f"""{_ALL_BUT_SQLITE} add_months any_value approx_count_distinct approx_percentile array array_agg
        array_contains array_distinct array_max array_min array_size ascii bool_and bool_or cardinality char_length
        collect_list collect_set concat_ws contains count_if date date_add date_diff date_format date_part date_sub
        date_trunc dateadd datediff day dayofmonth dayofweek dayofyear element_at endswith every filter forall
        from_unixtime from_utc_timestamp get_json_object grouping hour if iff ifnull initcap instr isnan isnotnull
        isnull last_day left len locate log10 log2 map_keys map_values max_by mean median min_by minute mode month
        months_between nanvl nvl nvl2 percentile percentile_approx percentile_cont percentile_disc pi position quarter
        regexp_count regexp_extract regexp_like right rlike second sha2 size split split_part startswith struct
        timestampadd timestampdiff to_date to_number to_timestamp to_utc_timestamp transform translate trunc try_add
        try_cast try_divide try_to_number try_to_timestamp typeof unix_timestamp weekday weekofyear width_bucket
        year""",
}
FUNCTIONS = {dialect: frozenset(f"{_EVERYWHERE} {own}".split()) for dialect, own in _OWN.items()}

# These are never sent. Each is replaced by the time of the evaluation, as the `Dialect` attribute that it names has it.
CLOCK_CALLS = {
    **dict.fromkeys(("now", "getdate", "transaction_timestamp", "statement_timestamp", "clock_timestamp"), "instant"),
    **dict.fromkeys(("sysdate", "utc_timestamp", "current_datetime"), "local_time"),
    **dict.fromkeys(("today", "curdate", "utc_date"), "date"),
}
CLOCK_WORDS = {"current_timestamp": "instant", "localtimestamp": "local_time", "current_date": "date"}  # need no ()
SQLITE_TIME_FUNCTIONS = ("date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff")  # take 'now'
# The functions that read the clock if they are given no argument.
CLOCK_BY_DEFAULT = {
    "sqlite": ("date", "time", "datetime", "julianday", "unixepoch"),
    "mysql": ("unix_timestamp",),
    "databricks": ("unix_timestamp",),
}
