//! Settles repeated entries in a pod's keyed lists, which a create takes and an apply refuses.

use serde_json::Value;

use crate::client::{Failure, Reason};
use crate::json::Json;
use crate::kinds::CONTAINER_LISTS;
use crate::ports::port_key;

/// Leaves the pod as the kubelet would have run it. Returns a description of each repeat.
pub(super) fn settle(spec: &mut Value) -> Result<Vec<String>, Failure> {
    let mut found = Vec::new();
    for list in CONTAINER_LISTS {
        for container in spec.items_at(&format!("/{list}")) {
            if let Some(Value::Array(env)) = container.get_mut("env") {
                settle_env(env, &mut found)?;
            }
            fold(container, "ports", port_key, &mut found);
        }
    }
    fold(spec, "imagePullSecrets", |secret| format!("image pull secret {}", secret["name"]), &mut found);
    fold(spec, "hostAliases", |alias| format!("host alias {}", alias["ip"]), &mut found);
    Ok(found)
}

/// The last definition wins, but `$(NAME)` before it has already taken the earlier value.
fn settle_env(env: &mut Vec<Value>, found: &mut Vec<String>) -> Result<(), Failure> {
    let mut index = 0;
    while index < env.len() {
        let Some(distance) = env[index + 1..].iter().position(|later| later["name"] == env[index]["name"]) else {
            index += 1;
            continue;
        };
        let earlier = env.remove(index);
        let name = earlier["name"].text();
        for variable in &mut env[index..=index + distance] {
            let Some(expanded) = expand(variable["value"].text(), name, earlier["value"].text()) else { continue };
            if earlier["valueFrom"].is_object() {
                return Err(Failure::new(
                    Reason::Rejected,
                    format!("env {name} is defined twice, and both values are in use"),
                )
                .remedy("give the first another name"));
            }
            variable["value"] = expanded.into();
        }
        found.push(format!("env {name} is defined twice, and the last value is kept"));
    }
    Ok(())
}

/// None when the text does not refer to the name. `$$` is an escaped dollar.
fn expand(text: &str, name: &str, value: &str) -> Option<String> {
    let reference = format!("$({name})");
    let parts = || text.split("$$");
    let expanded = || parts().map(|part| part.replace(&reference, value)).collect::<Vec<_>>().join("$$");
    parts().any(|part| part.contains(&reference)).then(expanded)
}

/// Merges entries with one key where nothing is lost. Entries that disagree both stay.
fn fold(holder: &mut Value, member: &str, key: impl Fn(&Value) -> String, found: &mut Vec<String>) {
    let Some(Value::Array(items)) = holder.get_mut(member).filter(|items| items.items().len() > 1) else { return };
    let mut kept: Vec<Value> = Vec::new();
    for item in items.drain(..) {
        let agrees = |first: &Value| {
            item.entries().all(|(name, value)| first.get(name).is_none_or(|own| own == value || own.is_array()))
        };
        let Some(Value::Object(first)) = kept.iter_mut().find(|first| key(first) == key(&item) && agrees(first)) else {
            kept.push(item);
            continue;
        };
        for (name, value) in item.entries() {
            match first.get_mut(name) {
                Some(Value::Array(own)) => own.extend(value.items().iter().cloned()),
                _ => drop(first.insert(name.clone(), value.clone())),
            }
        }
        found.push(format!("{} is listed twice, and is merged", key(&item)));
    }
    *items = kept;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn env_after(env: Value) -> Result<Value, Failure> {
        let mut spec = json!({ "containers": [{ "env": env }] });
        settle(&mut spec).map(|_| spec["containers"][0]["env"].clone())
    }

    #[test]
    fn references_keep_the_value_that_they_saw() {
        let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "$(A) $$(A)"}, {"name": "A", "value": "$(A)2"}, {"name": "C", "value": "$(A)"}]);
        let settled =
            json!([{"name": "B", "value": "1 $$(A)"}, {"name": "A", "value": "12"}, {"name": "C", "value": "$(A)"}]);
        assert_eq!(env_after(env).unwrap(), settled);
    }

    #[test]
    fn a_value_that_only_the_kubelet_knows_is_not_guessed() {
        assert!(env_after(json!([{"name": "A", "valueFrom": {}}, {"name": "A", "value": "$(A)"}])).is_err());
    }

    #[test]
    fn ports_merge_only_where_no_name_is_lost() {
        let ports = json!([{"containerPort": 1}, {"containerPort": 1, "name": "a"}, {"containerPort": 1, "name": "b"}]);
        let mut spec = json!({ "containers": [{ "ports": ports }] });
        settle(&mut spec).unwrap();
        assert_eq!(
            spec["containers"][0]["ports"],
            json!([{"containerPort": 1, "name": "a"}, {"containerPort": 1, "name": "b"}])
        );
    }
}
