//! Durations as kubectl writes them.

use std::time::Duration;

const UNITS: [(&str, f64); 7] =
    [("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];

pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = if text == "0" { "0s" } else { text };
    let mut total = Duration::ZERO;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let seconds = number.parse::<f64>().ok().zip(UNITS.iter().find(|(name, _)| *name == unit));
        let part = seconds.and_then(|(number, (_, scale))| Duration::try_from_secs_f64(number * scale).ok());
        total = part.and_then(|part| total.checked_add(part)).ok_or("write it with units, as 90s or 2m30s")?;
        if tail.is_empty() {
            return Ok(total);
        }
        rest = tail;
    }
}

/// kubectl takes zero for "no limit" here and "look once" there. Guessing would mean a hang or a false failure.
pub fn parse_positive(text: &str) -> Result<Duration, &'static str> {
    parse(text).and_then(|duration| {
        if duration.is_zero() { Err("it must be above zero; for a long wait, write 24h") } else { Ok(duration) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_units_and_add_up() {
        let milliseconds = |text| parse(text).map(|duration| duration.as_millis()).ok();
        assert_eq!(["2m30s", "1.5h", "250ms", "0"].map(milliseconds), [150_000, 5_400_000, 250, 0].map(Some));
        assert_eq!(["", "5", "-1s", "1d", "s", "1s2", "99999999999999999999999h"].map(milliseconds), [None; 7]);
    }
}
