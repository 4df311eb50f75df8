{# Names, hooks, flags and dates. #}

{% macro default__generate_database_name(custom_database_name=none, node=none) -%}
  {{ target.database if custom_database_name is none else custom_database_name }}
{%- endmacro %}

{% macro default__generate_schema_name(custom_schema_name=none, node=none) -%}
  {{ target.schema }}{{ '_' ~ custom_schema_name | trim if custom_schema_name is not none }}
{%- endmacro %}

{% macro generate_schema_name_for_env(custom_schema_name, node) -%}
  {{ custom_schema_name | trim if custom_schema_name is not none and target.name == 'prod' else target.schema }}
{%- endmacro %}

{% macro default__generate_alias_name(custom_alias_name=none, node=none) -%}
  {% if custom_alias_name %}{{ return(custom_alias_name | trim) }}{% endif -%}
  {{ node.name }}{{ '_v' ~ node.version | replace('.', '_') if node.version }}
{%- endmacro %}

{% macro make_hook_config(sql, inside_transaction) -%}
  {{ tojson(dict(sql=sql, transaction=inside_transaction)) }}
{%- endmacro %}
{% macro before_begin(sql) %}{{ make_hook_config(sql, false) }}{% endmacro %}
{% macro in_transaction(sql) %}{{ make_hook_config(sql, true) }}{% endmacro %}
{% macro after_commit(sql) %}{{ make_hook_config(sql, false) }}{% endmacro %}

{% macro should_full_refresh() %}{{ return(_is_full_select or dbt._config_or('full_refresh', flags.FULL_REFRESH)) }}{% endmacro %}
{% macro is_core_v2() %}{{ return(false) }}{% endmacro %}

{% macro _config_or(name, flag) %}
  {% set configured = config.get(name) %}
  {{ return(flag if configured is none else configured) }}
{% endmacro %}

{% macro py_current_timestring() %}{{ modules.datetime.datetime.now().strftime('%Y%m%d%H%M%S%f') }}{% endmacro %}

{% macro convert_datetime(date_str, date_fmt) %}
  {{ return(modules.datetime.datetime.strptime(date_str | trim, date_fmt)) }}
{% endmacro %}

{# Every day from the start to the end, both included. #}
{% macro dates_in_range(start_date_str, end_date_str=none, in_fmt='%Y%m%d', out_fmt='%Y%m%d') %}
  {% set first, days = convert_datetime(start_date_str, in_fmt), [] %}
  {% set last = first if end_date_str is none else convert_datetime(end_date_str, in_fmt) %}
  {% if last < first %}{{ exceptions.raise_compiler_error('the range of dates ends before it starts') }}{% endif %}
  {% for offset in range((last - first).days + 1) %}
    {% set day = first + modules.datetime.timedelta(offset) %}
    {% do days.append(day.strftime(out_fmt) if out_fmt else day) %}
  {% endfor %}
  {{ return(days) }}
{% endmacro %}

{% macro partition_range(raw_partition_date, date_fmt='%Y%m%d') %}
  {% set ends = (raw_partition_date | string).split(',', 1) %}
  {{ return(dates_in_range(ends[0], ends[-1], date_fmt)) }}
{% endmacro %}
