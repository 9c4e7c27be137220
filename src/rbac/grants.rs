//! A set of permissions, and the RBAC rules that say it. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::json::Json;

/// An API group and a plural.
pub(super) type Plural<'a> = (&'a str, &'a str);

/// Verbs by object name; None stands for every name.
type Verbs = BTreeMap<Option<String>, BTreeSet<&'static str>>;

/// By namespace; None stands for the whole cluster.
#[derive(Default)]
pub(super) struct Grants(BTreeMap<Option<String>, BTreeMap<(String, String), Verbs>>);

impl Grants {
    pub(super) fn allow(
        &mut self,
        namespace: Option<&str>,
        (group, plural): Plural<'_>,
        name: Option<&str>,
        verbs: &[&'static str],
    ) {
        let resources = self.0.entry(namespace.map(str::to_owned)).or_default();
        let names = resources.entry((group.to_owned(), plural.to_owned())).or_default();
        names.entry(name.map(str::to_owned)).or_default().extend(verbs);
    }

    pub(super) fn keep_only_reads(&mut self) {
        for resources in self.0.values_mut() {
            for names in resources.values_mut() {
                names.values_mut().for_each(|verbs| verbs.retain(|&verb| matches!(verb, "get" | "list")));
                names.retain(|_, verbs| !verbs.is_empty());
            }
            resources.retain(|_, names| !names.is_empty());
        }
        self.0.retain(|_, resources| !resources.is_empty());
    }

    fn allows(&self, namespace: Option<&str>, (group, plural): Plural<'_>, name: Option<&str>, verb: &str) -> bool {
        let scopes = [None, namespace].into_iter().filter_map(|scope| self.0.get(&scope.map(str::to_owned)));
        let names = scopes.filter_map(|resources| resources.get(&(group.to_owned(), plural.to_owned())));
        names
            .flat_map(|names| [None, name].map(|name| names.get(&name.map(str::to_owned))))
            .flatten()
            .any(|verbs| verbs.contains(verb))
    }

    /// Whether a holder of these grants may hand the role out in `namespace` without `escalate` or `bind`.
    pub(super) fn cover(&self, namespace: Option<&str>, role: &Value) -> bool {
        let covers = |rule: &Value| {
            let texts = |key: &str| rule[key].items().iter().map(Json::text);
            let names: Vec<_> = texts("resourceNames").map(Some).collect();
            let names = if names.is_empty() { vec![None] } else { names };
            let mut plurals =
                texts("apiGroups").flat_map(|group| texts("resources").map(move |plural| (group, plural)));
            texts("nonResourceURLs").count() == 0
                && plurals.all(|plural| {
                    names.iter().all(|&name| texts("verbs").all(|verb| self.allows(namespace, plural, name, verb)))
                })
        };
        !role["aggregationRule"].is_object() && role["rules"].items().iter().all(covers)
    }

    /// The namespaces in which every Secret can be listed.
    pub(super) fn namespaces_with_listed_secrets(&self) -> impl Iterator<Item = &str> {
        let kinds = [("", "secrets"), ("*", "*")];
        self.namespaces().filter(move |&name| kinds.iter().any(|&kind| self.allows(Some(name), kind, None, "list")))
    }

    pub(super) fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.0.keys().flatten().map(String::as_str)
    }

    /// The rules of each scope. Names with the same verbs share a rule.
    pub(super) fn rules(&self) -> impl Iterator<Item = (Option<&str>, Vec<Value>)> {
        self.0.iter().map(|(namespace, resources)| {
            let mut rules = Vec::new();
            for ((group, plural), names) in resources {
                let rule =
                    |verbs: &BTreeSet<&str>| json!({ "apiGroups": [group], "resources": [plural], "verbs": verbs });
                let general = names.get(&None).cloned().unwrap_or_default();
                let mut by_verbs = BTreeMap::<BTreeSet<&str>, Vec<&String>>::new();
                for (name, verbs) in names.iter().filter_map(|(name, verbs)| Some((name.as_ref()?, verbs))) {
                    by_verbs.entry(verbs - &general).or_default().push(name);
                }
                rules.extend((!general.is_empty()).then(|| rule(&general)));
                for (verbs, names) in by_verbs.into_iter().filter(|(verbs, _)| !verbs.is_empty()) {
                    let mut named = rule(&verbs);
                    named["resourceNames"] = json!(names);
                    rules.push(named);
                }
            }
            (namespace.as_deref(), rules)
        })
    }
}
