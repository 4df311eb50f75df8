//! Listing and preview, on generated projects.

use crate::Args;
use crate::trial::{Call, Project, header, ratio, row};

/// dbt needs minutes for more.
const MAX_MODELS_FOR_DBT: usize = 5_000;

const MACROS: &str = "{% macro since(column, days) %}
  {% if is_incremental() %} where {{ column }} >= (select max({{ column }}) - interval '{{ days }} days' from {{ this }}) {% endif %}
{% endmacro %}
{% macro row_key(columns) %}
  {% set parts = [] %}{% for column in columns %}{% do parts.append('cast(' ~ column ~ ' as text)') %}{% endfor %}
  {{ return(dbt.hash(dbt.concat(parts))) }}
{% endmacro %}";

/// A quarter of the models are incremental. Each reads two earlier ones, and has two tests.
fn generate(models: usize) -> Project {
    let project = Project::new();
    project.write("macros/all.sql", MACROS);
    for folder in 0..models.div_ceil(25) {
        let mut properties = "models:\n".to_owned();
        for number in (folder * 25..models).take(25) {
            let parent = |step: usize| {
                number
                    .checked_sub(step)
                    .map_or("raw.orders".into(), |parent| {
                        format!("{{{{ ref('m{parent}') }}}}")
                    })
            };
            let config = [
                "materialized='incremental', unique_key='order_key'",
                "materialized='view'",
                "materialized='table'",
                "tags=['daily']",
            ][number % 4];
            let select = format!(
                "{{{{ config({config}) }}}}\nwith recent as (select * from {} {{{{ since('loaded_at', {}) }}}})\n\
                 select {{{{ row_key(['shop', 'order_id']) }}}} as order_key, shop, order_id, loaded_at\n\
                 {{% for state in ['paid', 'sent', 'returned'] %}}, (other.state = '{{{{ state }}}}') as is_{{{{ state }}}}\n{{% endfor %}}\
                 from recent join {} as other using (shop, order_id)\n",
                parent(1 + number % 7),
                1 + number % 5,
                parent(40),
            );
            project.write(&format!("models/team{folder}/m{number}.sql"), &select);
            properties += &format!(
                "  - name: m{number}\n    description: Orders.\n    columns: [{{name: order_key, data_tests: [unique, not_null]}}]\n"
            );
        }
        project.write(&format!("models/team{folder}/models.yml"), &properties);
    }
    project
}

pub fn time(args: &Args) {
    header(&[
        "models",
        "command",
        "time",
        "memory",
        "dbt",
        "dbt's memory",
        "ratio",
    ]);
    for &models in &args.models {
        let project = generate(models);
        let model = format!("m{}", models / 8 * 4);
        let listing = "ls -s config.materialized:incremental";
        let jobs = [
            ("ls --offline".to_owned(), Some((listing.to_owned(), true))),
            ("ls".to_owned(), Some((listing.to_owned(), false))),
            (
                format!("sql {model}"),
                Some((format!("compile -s {model}"), false)),
            ),
            (format!("config {model}"), None),
            ("doctor --offline".to_owned(), None),
        ];
        for (line, theirs) in jobs {
            let ours = project.time(args.runs, |project| project.call(&args.highwater, &line));
            let theirs = if models <= MAX_MODELS_FOR_DBT {
                theirs
            } else {
                None
            };
            let dbt = args.dbt.as_ref().zip(theirs).map(|(dbt, (line, is_cold))| {
                project.time(args.runs, |project| {
                    if is_cold {
                        project.forget();
                    }
                    project.call(dbt, &line)
                })
            });
            let or_dash = |figure: fn(&Call) -> String| dbt.as_ref().map_or("-".into(), figure);
            let speed = ratio(dbt.map(|dbt| dbt.seconds), ours.seconds);
            row(&[
                models.to_string(),
                format!("`{line}`"),
                ours.time(),
                ours.memory(),
                or_dash(Call::time),
                or_dash(Call::memory),
                speed,
            ]);
        }
    }
}
