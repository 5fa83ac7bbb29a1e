"""Small stand-ins for dbt_utils and dbt_expectations, with the arguments and meaning that they document."""

_BETWEEN = """
{% macro between(value, low, high, strictly) -%}
  (1 = 1 {% if low is not none %} and {{ value }} >{{ '' if strictly else '=' }} {{ low }} {% endif %}
  {% if high is not none %} and {{ value }} <{{ '' if strictly else '=' }} {{ high }} {% endif %})
{%- endmacro %}
"""

DBT_UTILS = (
    _BETWEEN
    + """
{% test accepted_range(model, column_name, min_value=none, max_value=none, inclusive=true) %}
  select * from {{ model }} where not {{ dbt_utils.between(column_name, min_value, max_value, not inclusive) }}
{% endtest %}

{% test expression_is_true(model, expression, column_name=none) %}
  select 1 from {{ model }} where not ({{ column_name or '' }} {{ expression }})
{% endtest %}

{% test unique_combination_of_columns(model, combination_of_columns) %}
  select count(*) as copies from {{ model }} group by {{ combination_of_columns | join(', ') }} having count(*) > 1
{% endtest %}

{% test not_empty_string(model, column_name) %}
  with trimmed as (select trim({{ column_name }}) as {{ column_name }} from {{ model }})
  select * from trimmed where {{ column_name }} = ''
{% endtest %}

{% test not_null_proportion(model, column_name, at_least) %}
  select 1 as too_few from {{ model }} having count({{ column_name }}) / count(*) < {{ at_least }}
{% endtest %}

{% test at_least_one(model, column_name) %}
  select 1 as has_none from {{ model }} having count({{ column_name }}) = 0
{% endtest %}

{% test equal_rowcount(model, compare_model) %}
  {{ config(fail_calc='sum(gap)') }}
  select abs((select count(*) from {{ model }}) - (select count(*) from {{ compare_model }})) as gap
{% endtest %}

{% test recency(model, field, datepart, interval) %}
  select 1 as is_old from {{ model }}
  having max({{ field }}) < {{ dbt.dateadd(datepart, -interval, dbt.current_timestamp()) }}
{% endtest %}
"""
)

DBT_EXPECTATIONS = (
    _BETWEEN
    + """
{% macro expect(model, claim, row_condition=none) -%}
  with claims as (
    select {{ claim }} as holds from {{ model }} {% if row_condition %} where {{ row_condition }} {% endif %}
  )
  -- a null is no failure
  select * from claims where not (holds = true)
{%- endmacro %}

{% test expect_column_values_to_not_be_null(model, column_name, row_condition=none) %}
  {{ dbt_expectations.expect(model, column_name ~ ' is not null', row_condition) }}
{% endtest %}

{% test expect_column_values_to_be_unique(model, column_name) %}
  select {{ column_name }} from {{ model }} group by 1 having count({{ column_name }}) > 1
{% endtest %}

{% test expect_column_values_to_be_between(
    model, column_name, min_value=none, max_value=none, strictly=false, row_condition=none) %}
  {% set claim = dbt_expectations.between(column_name, min_value, max_value, strictly) %}
  {{ dbt_expectations.expect(model, claim, row_condition) }}
{% endtest %}

{% test expect_column_value_lengths_to_be_between(model, column_name, min_value=none, max_value=none) %}
  {% set claim = dbt_expectations.between('length(' ~ column_name ~ ')', min_value, max_value, false) %}
  {{ dbt_expectations.expect(model, claim) }}
{% endtest %}

{% test expect_column_values_to_match_regex(model, column_name, regex) %}
  {{ dbt_expectations.expect(model, 'regexp_matches(' ~ column_name ~ ", '" ~ regex ~ "')") }}
{% endtest %}

{% test expect_column_mean_to_be_between(model, column_name, min_value=none, max_value=none) %}
  {% set claim = dbt_expectations.between('avg(' ~ column_name ~ ')', min_value, max_value, false) %}
  {{ dbt_expectations.expect(model, claim) }}
{% endtest %}

{% test expect_table_row_count_to_be_between(model, min_value=none, max_value=none) %}
  {{ dbt_expectations.expect(model, dbt_expectations.between('count(*)', min_value, max_value, false)) }}
{% endtest %}

{% test expect_column_to_exist(model, column_name) %}
  {% set names = adapter.get_columns_in_relation(model) | map(attribute='name') | list if execute else [] %}
  select 1 as is_missing where {{ column_name not in names }}
{% endtest %}
"""
)


def package_files():
    """The files of both packages, as `dbt deps` would leave them in a project."""
    files = {}
    for name, macros in (("dbt_utils", DBT_UTILS), ("dbt_expectations", DBT_EXPECTATIONS)):
        files[f"dbt_packages/{name}/dbt_project.yml"] = {"name": name, "version": "1.0.0", "config-version": 2}
        files[f"dbt_packages/{name}/macros/tests.sql"] = macros
    return files
