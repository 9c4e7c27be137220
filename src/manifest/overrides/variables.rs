//! Replaces `${NAME}`, for declared names only. Values never appear in a message.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::Problem;
use crate::manifest::limits::Budget;
use crate::manifest::{decode, walk};

struct Variable {
    value: String,
    used: AtomicBool,
}

pub(in crate::manifest) struct Variables(BTreeMap<String, Variable>);

impl Variables {
    pub fn new(files: &[PathBuf], pairs: &[(String, String)]) -> Result<Self, Problem> {
        let mut variables = Self(BTreeMap::new());
        for path in files {
            let file = walk::source_of(path);
            let text = decode::decode(walk::read(path)?, &file)?;
            for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
                variables.declare_line(line.trim()).map_err(|problem| problem.at(&file.at_line(number)))?;
            }
        }
        pairs.iter().try_for_each(|(name, value)| variables.declare(name, value))?;
        Ok(variables)
    }

    fn declare_line(&mut self, line: &str) -> Result<(), Problem> {
        if line.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        let Some((name, value)) = line.strip_prefix("export ").unwrap_or(line).split_once('=') else {
            return Err(Problem::new("this line is not NAME=VALUE").remedy("give each variable one line"));
        };
        let value = value.trim();
        let unquoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
        self.declare(name.trim(), unquoted.unwrap_or(value))
    }

    fn declare(&mut self, name: &str, value: &str) -> Result<(), Problem> {
        if !name.chars().all(is_name_character) || !name.starts_with(|c: char| !c.is_ascii_digit()) {
            return Err(
                Problem::new("a variable's name is not valid").remedy("use letters, digits and '_', not a digit first")
            );
        }
        self.0.insert(name.to_owned(), Variable { value: value.to_owned(), used: AtomicBool::new(false) });
        Ok(())
    }

    /// The value, when the text is one placeholder and nothing else.
    pub fn whole(&self, text: &str) -> Option<&str> {
        self.0.get(text.strip_prefix("${")?.strip_suffix('}')?).map(|variable| variable.value.as_str())
    }

    /// None when there is nothing to replace. Values are not searched again.
    pub fn substitute(&self, text: &str, budget: &Budget) -> Result<Option<String>, Problem> {
        if self.0.is_empty() || !text.contains("${") {
            return Ok(None);
        }
        let mut pieces = text.split("${");
        let mut result = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            match piece.split_once('}').and_then(|(name, rest)| Some((self.0.get(name)?, rest))) {
                Some((variable, rest)) => {
                    budget.expand(variable.value.len())?;
                    variable.used.store(true, Ordering::Relaxed);
                    result.extend([&variable.value, rest]);
                }
                None => result.extend(["${", piece]),
            }
        }
        Ok(Some(result))
    }

    pub fn unused(&self) -> impl Iterator<Item = Problem> {
        self.0.iter().filter(|(_, variable)| !variable.used.load(Ordering::Relaxed)).map(|(name, _)| {
            Problem::new(format!("the variable {name} is never used"))
                .remedy(format!("manifests refer to it as ${{{name}}}"))
        })
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
