//! Which nodes a selector picks.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::project::Selection;

const PROPERTIES: &str = "
sources: [{name: gate, tables: [{name: ins}]}]
exposures: [{name: board, depends_on: [ref('c')]}]
models:
  - {name: b, config: {meta: {owner: ann}}, columns: [{name: id, tests: [{unique: {name: alone}}]}]}
  - {name: c, columns: [{name: id, tests: [{relationships: {name: joint, to: ref('d'), field: id}}]}]}
";
const SELECTORS: &str = "
selectors:
  - {name: careful, definition: {method: fqn, value: c, parents: true, parents_depth: 1, indirect_selection: cautious}}
  - name: usual
    default: true
    definition: {union: [{method: selector, value: careful}, {tag: x}, {exclude: [b]}]}
";

/// gate.ins → a → b → c → board, and d → e ← b.
fn park() -> Zoo {
    zoo(&[
        ("models/p.yml", PROPERTIES),
        ("selectors.yml", SELECTORS),
        (
            "models/in/a.sql",
            "{{ config(tags='x', materialized='table') }}{{ source('gate', 'ins') }}",
        ),
        ("models/in/deep/b.sql", "{{ ref('a') }}"),
        ("models/out/c.sql", "{{ ref('b') }}"),
        ("models/out/d.sql", "{{ config(tags='xy') }}"),
        ("models/e.sql", "{{ ref('b') }}{{ ref('d') }}"),
        ("models/off.sql", "{{ config(enabled=false) }}"),
        ("models/blank.sql", "\n"),
    ])
}

impl Zoo {
    fn picked(&self, selection: &Selection) -> Result<String> {
        let project = self.renderer.project();
        let names: BTreeSet<_> = project
            .select(selection)?
            .into_iter()
            .map(|id| project[id].name.as_str())
            .collect();
        Ok(Vec::from_iter(names).join(" "))
    }

    fn select(&self, words: &str) -> Result<String> {
        self.picked(&Selection {
            select: vec![words.into()],
            ..Selection::default()
        })
    }
}

#[test]
fn methods_and_operators_pick_what_dbt_picks() {
    let park = park();
    for (words, expected) in [
        ("a d", "a d joint"),
        ("in", "a alone b"),
        ("zoo.in.deep.*", "alone b"),
        ("1+b", "a alone b"),
        ("a+1", "a alone b"),
        ("@d", "a alone b c d e gate.ins joint"),
        ("+exposure:board", "a alone b board c gate.ins joint"),
        ("source:gate+1", "a gate.ins"),
        ("tag:x*,out", "d joint"),
        ("./models/in/", "a alone b"),
        ("models/*/deep", "alone b"),
        ("a.sql file:e", "a e"),
        ("config.materialized:table", "a"),
        ("config.meta.owner:ann", "alone b"),
        ("package:this,resource_type:test", "alone joint"),
        ("test_name:unique test_type:singular", "alone"),
        ("tag:unused off blank", ""),
    ] {
        assert_eq!(park.select(words).unwrap(), expected, "{words}");
    }
}

#[test]
fn named_selectors_build_on_each_other_and_one_is_the_default() {
    let park = park();
    assert_eq!(
        park.picked(&Selection {
            selector: Some("careful".into()),
            ..Selection::default()
        })
        .unwrap(),
        "alone b c"
    );
    assert_eq!(park.picked(&Selection::default()).unwrap(), "a c");
    let exclude = vec!["+c".into(), "nothing".into()];
    assert_eq!(
        park.picked(&Selection {
            exclude,
            ..Selection::default()
        })
        .unwrap(),
        "board d e"
    );
}

#[test]
fn a_mistake_is_refused_with_a_way_on() {
    let park = park();
    for (words, hint) in [
        ("bord", "did you mean `board`?"),
        ("tags:x", "did you mean `tag`?"),
        ("a, b", "no space"),
        ("state:new", "dbt -q ls"),
    ] {
        assert!(
            park.select(words)
                .unwrap_err()
                .hint
                .as_ref()
                .unwrap()
                .contains(hint),
            "{words}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_graph_loads_with_parents_first(refs in prop::collection::vec(prop::collection::vec(0..8usize, 0..3), 8)) {
        let text = |parents: &Vec<usize>| parents.iter().map(|n| format!("{{{{ ref('m{n}') }}}}")).collect::<String>();
        let files: Vec<_> = refs.iter().enumerate().map(|(n, parents)| (format!("models/m{n}.sql"), text(parents))).collect();
        let zoo = zoo(&files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect::<Vec<_>>());
        for (n, parents) in refs.iter().enumerate() {
            let name = format!("m{n}");
            let wanted: BTreeSet<_> = parents.iter().map(|n| format!("m{n}")).collect();
            prop_assert!(zoo.node(&name).parents.iter().all(|&parent| parent < zoo.id(&name)));
            prop_assert!(zoo.node(&name).error.is_some() || zoo.parents(&name) == Vec::from_iter(wanted));
        }
    }
}
