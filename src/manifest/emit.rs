//! Writes YAML that reads back as the same value.

use libyaml_safer::{Emitter, Encoding, Event, MappingStyle, ScalarStyle, SequenceStyle};
use serde_json::Value;

use super::scalar::{Plain, resolve};
use crate::json::{encode, escape_unsafe, is_unsafe_in_yaml};

pub(crate) fn to_yaml(value: &Value) -> String {
    let mut events = vec![Event::stream_start(Encoding::Utf8), Event::document_start(None, &[], true)];
    push_events(value, &mut events);
    events.push(Event::document_end(true));

    let mut bytes = Vec::new();
    let mut emitter = Emitter::new();
    emitter.set_output(&mut bytes);
    emitter.set_unicode(true);
    emitter.set_width(-1);
    let written = events.into_iter().try_for_each(|event| emitter.emit(event)).and_then(|()| emitter.flush());
    drop(emitter);
    // JSON is YAML too, so there is always a faithful answer.
    written.ok().and_then(|()| String::from_utf8(bytes).ok()).map_or_else(|| encode(value) + "\n", escape_unsafe)
}

fn push_events(value: &Value, events: &mut Vec<Event>) {
    match value {
        Value::String(text) => events.push(string(text)),
        Value::Array(items) => {
            events.push(Event::sequence_start(None, None, true, SequenceStyle::Block));
            items.iter().for_each(|item| push_events(item, events));
            events.push(Event::sequence_end());
        }
        Value::Object(members) => {
            events.push(Event::mapping_start(None, None, true, MappingStyle::Block));
            for (key, member) in members {
                events.push(string(key));
                push_events(member, events);
            }
            events.push(Event::mapping_end());
        }
        other => events.push(Event::scalar(None, None, &other.to_string(), true, false, ScalarStyle::Plain)),
    }
}

/// The emitter adds quotes where the grammar needs them; this adds them where the meaning does.
fn string(text: &str) -> Event {
    let needs_escapes = text.contains(|c: char| c.is_control() && c != '\n' || is_unsafe_in_yaml(c));
    // Other YAML readers take these for dates or for base 60.
    let like_a_time = text.starts_with(|c: char| c.is_ascii_digit())
        && (text.contains(':') || text.chars().all(|c| c.is_ascii_digit() || c == '-'));
    // A block would have to keep its final blank lines, which is easily lost in editing.
    let ends_blank = text == "\n" || text.ends_with("\n\n");
    let style = if needs_escapes || ends_blank {
        ScalarStyle::DoubleQuoted
    } else if text.contains('\n') {
        ScalarStyle::Literal
    } else if like_a_time || matches!(text, "<<" | "=") || resolve(text) != Plain::Text {
        ScalarStyle::DoubleQuoted
    } else {
        ScalarStyle::Plain
    };
    Event::scalar(None, None, text, true, true, style)
}
