//! kubectl's rules for what an unquoted scalar means.

use serde_json::Number;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Plain {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text,
}

impl Plain {
    /// Whether nothing of `text` is lost in this meaning of it, as the last digit of `1.30` is.
    pub(super) fn prints_as(self, text: &str) -> bool {
        match self {
            Self::Null => text == "null",
            Self::Bool(value) => text == value.to_string(),
            Self::Integer(value) => integer_number(value).is_some_and(|number| text == number.to_string()),
            Self::Float(value) => float_number(value).is_some_and(|number| text == number.to_string()),
            Self::Text => true,
        }
    }
}

pub(super) fn resolve(text: &str) -> Plain {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Plain::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Plain::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Plain::Bool(false),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Plain::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Plain::Float(f64::NEG_INFINITY),
        ".nan" | ".NaN" | ".NAN" => Plain::Float(f64::NAN),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-') => {
            let digits = text.replace('_', "");
            integer(&digits).map(Plain::Integer).or_else(|| float(&digits)).unwrap_or(Plain::Text)
        }
        _ if text.starts_with('.') && underscores_join_digits(text) => {
            float(&text.replace('_', "")).unwrap_or(Plain::Text)
        }
        _ => Plain::Text,
    }
}

fn underscores_join_digits(text: &str) -> bool {
    let is_digit = |index: usize| text.as_bytes().get(index).is_some_and(u8::is_ascii_digit);
    text.match_indices('_').all(|(index, _)| is_digit(index - 1) && is_digit(index + 1))
}

fn integer(text: &str) -> Option<i128> {
    // kubectl takes a sign after this one prefix.
    if let Some(signed) = text.strip_prefix("0b").filter(|rest| rest.starts_with(['+', '-'])) {
        return i64::from_str_radix(signed, 2).ok().map(i128::from);
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', _, ..] => (8, &unsigned[1..]),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let value = if text.starts_with('-') { -magnitude } else { magnitude };
    // Only a number without a sign may use the 64th bit.
    (unsigned.len() == text.len() || i64::try_from(value).is_ok()).then_some(value)
}

fn float(text: &str) -> Option<Plain> {
    // Rust also reads "inf" and "nan", and gives infinity on overflow; those are all strings here.
    text.parse().ok().filter(|value: &f64| value.is_finite()).map(Plain::Float)
}

pub(super) fn integer_number(value: i128) -> Option<Number> {
    i64::try_from(value).ok().map(Number::from).or_else(|| Number::from_f64(value as f64))
}

/// Whole floats become integers by way of their shortest decimal form. Infinity and NaN have no number.
pub(super) fn float_number(value: f64) -> Option<Number> {
    let whole = (value.fract() == 0.0 && value.abs() < 1e19).then(|| value.to_string().parse::<i64>().ok());
    whole.flatten().map(Number::from).or_else(|| Number::from_f64(value))
}

/// A float used as a key is written with 32-bit precision, in Go's `%g` form.
pub(super) fn float_key(value: f64) -> String {
    let value = value as f32;
    let scientific = format!("{value:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((_, -4..6)) => value.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None if value.is_nan() => ".nan".to_owned(),
        None if value > 0.0 => ".inf".to_owned(),
        None => "-.inf".to_owned(),
    }
}
