//! The files of a chart's directory that Helm leaves out. Its rules only look like Git's: any rule that objects to a
//! path leaves it out, and `!x` objects to all but `x`.

use std::path::Path;

use regex::Regex;

use crate::error::Problem;
use crate::source::file::{self, ByteCount};

pub(super) struct Helmignore(Vec<Rule>);

struct Rule {
    pattern: Regex,
    is_negated: bool,
    wants_directory: bool,
}

impl Helmignore {
    /// Helm reads only the file at the chart's top.
    pub(super) fn of(directory: &Path) -> Result<Self, Problem> {
        let path = directory.join(".helmignore");
        let bytes = if path.exists() { file::read(&path, &ByteCount::default())? } else { Vec::new() };
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).chain(["templates/.?*"]);
        let mut rules = Vec::new();
        for (line, number) in lines.zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
            if line.contains("**") {
                let problem = Problem::new("Helm does not support '**'").remedy("use '*', or name the directory");
                return Err(problem.at(&file::source_of(&path).at_line(number)));
            }
            let (is_negated, wants_directory) = (line.starts_with('!'), line.ends_with('/'));
            let glob = line.strip_prefix('!').unwrap_or(line);
            // A malformed pattern is Helm's to refuse.
            let pattern = pattern(glob.strip_suffix('/').unwrap_or(glob));
            rules.extend(pattern.map(|pattern| Rule { pattern, is_negated, wants_directory }));
        }
        Ok(Self(rules))
    }

    pub(super) fn ignores(&self, path: &Path, is_directory: bool) -> bool {
        let path = path.to_string_lossy();
        let matches = |rule: &Rule| (is_directory || !rule.wants_directory) && rule.pattern.is_match(&path);
        self.0.iter().any(|rule| matches(rule) != rule.is_negated)
    }
}

/// As Go's `filepath.Match` reads it. Without a slash, it is for a name at any depth.
fn pattern(glob: &str) -> Option<Regex> {
    let mut pattern = String::from(if glob.contains('/') { "^" } else { "(^|/)" });
    let (mut characters, mut is_in_class) = (glob.strip_prefix('/').unwrap_or(glob).chars(), false);
    while let Some(character) = characters.next() {
        match (character, is_in_class) {
            ('*', false) => pattern.push_str("[^/]*"),
            ('?', false) => pattern.push_str("[^/]"),
            ('[', false) | (']' | '^' | '-', true) => {
                is_in_class = character != ']';
                pattern.push(character);
            }
            ('\\', _) => pattern.push_str(&regex::escape(&characters.next()?.to_string())),
            _ => pattern.push_str(&regex::escape(&character.to_string())),
        }
    }
    Regex::new(&format!("{pattern}$")).ok()
}
