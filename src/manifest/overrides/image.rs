//! Rewrites image repositories, knowing Docker Hub's short names.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::Problem;

pub(super) struct ImageRule {
    /// In full form. A prefix ends in `/`.
    old: String,
    new: String,
    used: AtomicBool,
}

impl ImageRule {
    pub(super) fn new(old: &str, new: &str) -> Result<Self, Problem> {
        let is_prefix = old.ends_with('/');
        let remedy = if old.trim_matches('/').is_empty() || new.trim_matches('/').is_empty() {
            Some("write it as OLD=NEW, such as nginx=registry.example/nginx")
        } else if !is_prefix && new.ends_with('/') {
            Some("end both sides with '/' to rewrite a prefix, or neither to rewrite one repository")
        } else if !split_version(old).1.is_empty() {
            Some("name a repository on the left, without a tag or digest")
        } else {
            None
        };
        if let Some(remedy) = remedy {
            return Err(Problem::new(format!("the image rule {old}={new} is not valid")).remedy(remedy));
        }
        let new = if is_prefix && !new.ends_with('/') { format!("{new}/") } else { new.to_owned() };
        Ok(Self { old: full_name(old), new, used: AtomicBool::new(false) })
    }

    pub(super) fn unused(&self) -> Option<Problem> {
        let problem =
            || Problem::new(format!("no image matches {}", self.old)).remedy("check the image rule's spelling");
        (!self.used.load(Ordering::Relaxed)).then(problem)
    }
}

/// Applies the most specific rule, once.
pub(super) fn rewrite(rules: &[ImageRule], image: &str) -> Option<String> {
    if image.is_empty() {
        return None;
    }
    let (repository, version) = split_version(image);
    let repository = full_name(repository);
    let matches =
        |rule: &&ImageRule| rule.old == repository || rule.old.ends_with('/') && repository.starts_with(&rule.old);
    let rule = rules.iter().filter(matches).max_by_key(|rule| rule.old.len())?;
    rule.used.store(true, Ordering::Relaxed);
    let version = if split_version(&rule.new).1.is_empty() { version } else { "" };
    Some(format!("{}{}{version}", rule.new, &repository[rule.old.len()..]))
}

/// Splits off `:tag`, `@digest` or both. A colon before the last `/` belongs to a port.
fn split_version(image: &str) -> (&str, &str) {
    let last_part = image.rfind('/').map_or(0, |slash| slash + 1);
    image.split_at(image[last_part..].find([':', '@']).map_or(image.len(), |index| last_part + index))
}

fn full_name(repository: &str) -> String {
    let (registry, path) = match repository.split_once('/') {
        Some(("index.docker.io", path)) => ("docker.io", path),
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
        _ => ("docker.io", repository),
    };
    let official = registry == "docker.io" && !path.is_empty() && !path.contains('/');
    format!("{registry}/{}{path}", if official { "library/" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_match_whole_repositories_and_prefixes() {
        let cases = [
            ("nginx=m.example/web", "nginx:1", Some("m.example/web:1")),
            ("nginx=m.example/web", "docker.io/library/nginx@sha256:ab", Some("m.example/web@sha256:ab")),
            ("docker.io/library/nginx=m/web", "index.docker.io/nginx:1@sha256:ab", Some("m/web:1@sha256:ab")),
            ("nginx=m.example/web:2", "nginx:1", Some("m.example/web:2")),
            ("nginx=m.example/web", "nginx-exporter:1", None),
            ("nginx=m.example/web", "quay.io/nginx:1", None),
            ("docker.io/=m.example:5000/hub/", "redis", Some("m.example:5000/hub/library/redis")),
            ("docker.io/=m.example/hub", "grafana/loki:3", Some("m.example/hub/grafana/loki:3")),
            ("grafana/=m.example/g/", "docker.io/grafana/loki:3", Some("m.example/g/loki:3")),
            ("quay.io/a/=m/", "quay.io/ab/c", None),
            ("localhost:5000/a=m/a", "localhost:5000/a:1", Some("m/a:1")),
            ("quay.io/=m/all/ quay.io/a/b=m/b m/=again/", "quay.io/a/b:1", Some("m/b:1")),
        ];
        for (rules, image, expected) in cases {
            let pairs = rules.split(' ').map(|rule| rule.split_once('=').unwrap());
            let rules: Vec<_> = pairs.map(|(old, new)| ImageRule::new(old, new).unwrap()).collect();
            assert_eq!(rewrite(&rules, image).as_deref(), expected, "{image}");
        }
    }

    #[test]
    fn ambiguous_rules_are_refused() {
        for (old, new) in [("nginx:1", "web"), ("nginx", "mirror/"), ("", "web"), ("nginx", "")] {
            assert!(ImageRule::new(old, new).is_err(), "{old}={new}");
        }
    }
}
