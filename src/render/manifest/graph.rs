//! Jinja's `graph`. Macros mostly read a key or two of a few nodes, so each field is made when it
//! is first read.

use std::sync::{Arc, OnceLock};

use super::ManifestNode;
use crate::diagnostic::Result;
use crate::jinja::{Args, Dict, Object, Value};
use crate::project::{NodeId, NodeKind, Project};

const SECTIONS: [&str; 8] = [
    "nodes",
    "sources",
    "exposures",
    "functions",
    "groups",
    "metrics",
    "semantic_models",
    "saved_queries",
];

pub fn graph(project: &Arc<Project>) -> Value {
    let sections = SECTIONS.map(|name| (name, Dict::default()));
    for id in project
        .ids()
        .filter(|&id| project[id].kind != NodeKind::UnitTest)
    {
        let (_, section) = sections
            .iter()
            .find(|(name, _)| *name == project[id].kind.plural())
            .unwrap_or(&sections[0]);
        let member = GraphNode {
            project: project.clone(),
            id,
            read: Dict::default(),
            whole: OnceLock::new(),
        };
        section.insert(&project[id].unique_id, Value::object(member));
    }
    Value::dict(sections)
}

struct GraphNode {
    project: Arc<Project>,
    id: NodeId,
    /// The fields read so far, kept since a macro may change them in place.
    read: Dict,
    /// All fields as one dict, built when the node is first iterated or printed. It then replaces
    /// `read`.
    whole: OnceLock<Value>,
}

impl GraphNode {
    fn described(&self) -> ManifestNode<'_> {
        ManifestNode::linked(&self.project, &self.project[self.id])
    }

    fn field(&self, key: &str) -> Option<Value> {
        self.read.get_str(key).or_else(|| {
            let field = self
                .described()
                .keys()
                .any(|known| known == key)
                .then(|| self.described().field(key))?;
            self.read.insert(key, field.clone());
            Some(field)
        })
    }

    fn whole(&self) -> &Value {
        self.whole
            .get_or_init(|| Value::dict(self.described().keys().map(|key| (key, self.field(key)))))
    }
}

impl Object for GraphNode {
    fn type_name(&self) -> &'static str {
        "dict"
    }

    fn item(&self, key: &Value) -> Option<Value> {
        match self.whole.get() {
            Some(whole) => whole.as_dict()?.get(key),
            None => self.field(key.as_str()?),
        }
    }

    fn is_mapping(&self) -> bool {
        true
    }

    fn is_true(&self) -> bool {
        true
    }

    fn iterate(&self) -> Option<Vec<Value>> {
        self.whole().iterate().ok()
    }

    fn method(&self, name: &str, args: &Args) -> Result<Option<Value>> {
        (name != "get")
            .then(|| self.whole().call_method(name, args))
            .transpose()
    }

    fn equals(&self, other: &Value) -> bool {
        other
            .downcast::<Self>()
            .map_or_else(|| self.whole() == other, |other| other.id == self.id)
    }

    fn text(&self) -> String {
        self.whole().repr()
    }

    fn to_json(&self) -> serde_json::Value {
        self.whole().to_json().unwrap_or_default()
    }
}
