//! Replaces `${NAME}`, for declared names only. Values never appear in a message.
//!
//! There is no template language: `${NAME:=default}` and a shell's other forms are not replaced. They are reported
//! with the leftovers when NAME is declared, since its value was then meant to go there.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::variable_file;
use crate::error::{Problem, Source};
use crate::manifest::limits::Budget;
use crate::manifest::text::Text;
use crate::sync::lock;

/// Shell scripts in ConfigMaps can hold hundreds of placeholders.
const MOST_LEFTOVERS_NAMED: usize = 20;

struct Variable {
    value: String,
    /// The line of a variable file that declares the variable.
    place: Option<Source>,
    used: AtomicBool,
}

impl Variable {
    /// `--var 'NAME=${NAME}'` says that the name belongs to a script.
    fn keeps_placeholder(&self, name: &str) -> bool {
        self.value == format!("${{{name}}}")
    }
}

#[derive(Default)]
pub(crate) struct Variables {
    declared: BTreeMap<String, Variable>,
    /// What `--strict-vars` says, if it is given.
    strict: Option<bool>,
    /// A variable file counts even when it is empty, as a failed export leaves it.
    are_given: bool,
    /// The names in placeholders that were not replaced, each with its first place.
    leftovers: Mutex<BTreeMap<String, Source>>,
}

impl Variables {
    /// The last value of a name wins, and `pairs` come after `files`.
    pub(crate) fn new(files: &[Text], pairs: Vec<(String, String)>, strict: Option<bool>) -> Result<Self, Problem> {
        let are_given = !files.is_empty() || !pairs.is_empty();
        let mut variables = Self { strict, are_given, ..Self::default() };
        for file in files {
            for assignment in variable_file::parse(file)? {
                let place = file.name.at_line(assignment.line);
                variables.declare(assignment.name, assignment.value, Some(place))?;
            }
        }
        for (name, value) in pairs {
            variables.declare(name, value, None)?;
        }
        Ok(variables)
    }

    fn declare(&mut self, name: String, value: String, place: Option<Source>) -> Result<(), Problem> {
        if !is_name(&name) {
            let remedy = "use letters, digits and '_', not a digit first; keep each value on one line";
            return Err(Problem { source: place, ..Problem::new("a variable's name is not valid").remedy(remedy) });
        }
        self.declared.insert(name, Variable { value, place, used: AtomicBool::new(false) });
        Ok(())
    }

    /// For masking. A variable that stands for its own placeholder has no value to hide.
    pub(crate) fn values(&self) -> Vec<Vec<u8>> {
        let with_values = self.declared.iter().filter(|(name, variable)| !variable.keeps_placeholder(name));
        with_values.map(|(_, variable)| variable.value.clone().into_bytes()).collect()
    }

    pub(crate) fn value_of(&self, name: &str) -> Option<&str> {
        self.declared.get(name).map(|variable| variable.value.as_str())
    }

    pub(in crate::manifest) fn is_strict(&self) -> bool {
        self.strict != Some(false)
    }

    /// The value, when the text is one placeholder and nothing else.
    pub(in crate::manifest) fn whole(&self, text: &str) -> Option<&str> {
        self.value_of(text.strip_prefix("${")?.strip_suffix('}')?)
    }

    /// Without variables, placeholders are plain text, as in the scripts and dashboards of published bundles.
    pub(in crate::manifest) fn are_in_use(&self) -> bool {
        self.are_given || self.strict == Some(true)
    }

    /// Whether the text needs `substitute`.
    pub(in crate::manifest) fn may_change(&self, text: &str) -> bool {
        self.are_in_use() && text.contains("${")
    }

    /// Values are not searched for placeholders again.
    pub(in crate::manifest) fn substitute(
        &self,
        text: &str,
        place: &Source,
        budget: &Budget,
    ) -> Result<String, Problem> {
        let mut pieces = text.split("${");
        let mut result = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_once('}').unwrap_or_default();
            if let Some(variable) = self.declared.get(name) {
                budget.expand(variable.value.len())?;
                variable.used.store(true, Ordering::Relaxed);
                result.extend([&variable.value, rest]);
                continue;
            }
            if is_name(name) {
                self.note_leftover(name, place);
            } else if let Some((name, variable)) = self.declared.get_key_value(name_before_operator(piece)) {
                variable.used.store(true, Ordering::Relaxed);
                if !variable.keeps_placeholder(name) {
                    self.note_leftover(name, place);
                }
            }
            result.extend(["${", piece]);
        }
        Ok(result)
    }

    /// Even without variables, a Secret's value that is just a placeholder is a password that someone forgot to give.
    pub(crate) fn note_secret_value(&self, value: &[u8], place: &Source) {
        let name = str::from_utf8(value).ok().and_then(|text| text.trim().strip_prefix("${")?.strip_suffix('}'));
        if let Some(name) = name.filter(|name| is_name(name) && !self.are_in_use()) {
            self.note_leftover(name, place);
        }
    }

    /// Keeps the lowest place, so that the message does not depend on which thread came first.
    fn note_leftover(&self, name: &str, place: &Source) {
        let mut leftovers = lock(&self.leftovers);
        let first = leftovers.entry(name.to_owned()).or_insert_with(|| place.clone());
        if (&place.file, place.line) < (&first.file, first.line) {
            *first = place.clone();
        }
    }

    pub(in crate::manifest) fn retain_leftovers(&self, keep: impl Fn(&str) -> bool) {
        lock(&self.leftovers).retain(|name, _| keep(name));
    }

    /// One problem for the placeholders without a value, and one for those in a form that is not replaced.
    pub(in crate::manifest) fn leftovers(&self) -> Vec<Problem> {
        let (mut without_value, mut with_operator) = (Vec::new(), Vec::new());
        for (name, place) in lock(&self.leftovers).iter() {
            if self.declared.contains_key(name) {
                with_operator.push(format!("${{{name}...}} ({place})"));
            } else {
                without_value.push(format!("${{{name}}} ({place})"));
            }
        }
        let mut problems = Vec::new();
        if !without_value.is_empty() {
            let cause = format!("placeholders without a value are left: {}", listed(without_value));
            let remedy = "give each a value with --var; keep one as text with --var 'NAME=${NAME}', \
                those of a source with 'variables: false' in the bootstrap file, or all with --strict-vars=false";
            problems.push(Problem::new(cause).remedy(remedy));
        }
        if !with_operator.is_empty() {
            let cause = format!("placeholders with a default or an operator are left: {}", listed(with_operator));
            let remedy = "write ${NAME}, which is the only form that is replaced; \
                if the name belongs to a script, give your variable another, or pass --strict-vars=false";
            problems.push(Problem::new(cause).remedy(remedy));
        }
        problems
    }

    pub(in crate::manifest) fn unused(&self) -> impl Iterator<Item = Problem> {
        let unused = self.declared.iter().filter(|(_, variable)| !variable.used.load(Ordering::Relaxed));
        unused.map(|(name, variable)| match &variable.place {
            // The last line of a wrapped base64 value reads as a name with an empty value.
            Some(place) if variable.value.is_empty() => Problem::new("the empty variable on this line is never used")
                .remedy("if the line continues the value above it, join the two")
                .at(place),
            _ => Problem::new(format!("the variable {name} is never used"))
                .remedy(format!("manifests refer to it as ${{{name}}}")),
        })
    }
}

fn listed(mut leftovers: Vec<String>) -> String {
    if leftovers.len() > MOST_LEFTOVERS_NAMED {
        let more = leftovers.split_off(MOST_LEFTOVERS_NAMED).len();
        leftovers.push(format!("and {more} more"));
    }
    leftovers.join(", ")
}

/// The NAME of `NAME:=default}`, `NAME%suffix}` and the other forms that a shell or Flux would expand.
fn name_before_operator(placeholder: &str) -> &str {
    let placeholder = placeholder.strip_prefix('#').unwrap_or(placeholder);
    placeholder.split([':', '=', '-', '+', '?', '#', '%', '/', '^', ',', '}']).next().unwrap_or_default()
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
