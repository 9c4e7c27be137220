//! Writes an object as YAML for a diff, where each line of a value must be a line of the text.
//!
//! A YAML emitter puts a value with a trailing space or a tab into one quoted line, and a change to one line of a file
//! would then show the whole file twice. So each multi-line value is swapped for a token, and written as a block in
//! the token's place. The result is for reading, and need not parse back.

use serde_json::Value;

use crate::json::is_unsafe_in_yaml;
use crate::manifest::to_yaml;

pub(super) fn with_blocks(mut object: Value) -> String {
    // Random, so that no value in the object is taken for a token.
    let token = format!("block{:032x}n", fastrand::u128(..));
    let mut blocks = Vec::new();
    take_blocks(&mut object, &token, &mut blocks);
    let mut yaml = String::new();
    for line in to_yaml(&object).lines() {
        let block =
            line.split_once(&token).and_then(|(head, index)| Some((head, blocks.get(index.parse::<usize>().ok()?)?)));
        match block {
            Some((head, text)) => push_block(&mut yaml, head, text),
            None => yaml.extend([line, "\n"]),
        }
    }
    yaml
}

fn take_blocks(value: &mut Value, token: &str, blocks: &mut Vec<String>) {
    match value {
        Value::String(text) if text.contains('\n') => {
            let numbered = format!("{token}{}", blocks.len());
            blocks.push(std::mem::replace(text, numbered));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| take_blocks(item, token, blocks)),
        Value::Object(members) => members.values_mut().for_each(|member| take_blocks(member, token, blocks)),
        _ => {}
    }
}

/// `head` is the line up to the value: its indentation, any dashes, and any key.
fn push_block(yaml: &mut String, head: &str, text: &str) {
    let key = head.trim_start().trim_start_matches("- ");
    let indent = " ".repeat(head.len() - key.len() + if key.is_empty() { 0 } else { 2 });
    let indicator = if text == "\n" || text.ends_with("\n\n") {
        "|+"
    } else if text.ends_with('\n') {
        "|"
    } else {
        "|-"
    };
    yaml.extend([head, indicator, "\n"]);
    for line in text.split_terminator('\n') {
        if !line.is_empty() {
            yaml.push_str(&indent);
        }
        for c in line.chars() {
            if c.is_control() && c != '\t' || is_unsafe_in_yaml(c) {
                yaml.extend(c.escape_default())
            } else {
                yaml.push(c)
            }
        }
        yaml.push('\n');
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_ordinary_block_is_written_as_the_emitter_writes_it() {
        let object = json!({ "a": { "b": "1\n\n  2\n" }, "c": ["3\n4", { "-d": "5\n6\n", "e": "7" }] });
        assert_eq!(with_blocks(object.clone()), to_yaml(&object));
    }

    #[test]
    fn trailing_spaces_tabs_and_blank_lines_keep_a_value_on_its_lines() {
        assert_eq!(with_blocks(json!({ "a": "1 \n\t2\r\n\n" })), "a: |+\n  1 \n  \t2\\r\n\n");
    }
}
