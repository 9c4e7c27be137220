//! Durations as kubectl writes them.

use std::time::Duration;

pub fn parse(text: &str) -> Result<Duration, &'static str> {
    // kube reads an empty text as zero, and takes a sign and a last `0` without a unit.
    let is_plain = text == "0" || !text.starts_with(['-', '+']) && text.ends_with(char::is_alphabetic);
    match text.parse::<kube::core::Duration>() {
        Ok(duration) if is_plain => Ok(duration.into()),
        _ => Err("write it with units, as 90s or 2m30s"),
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
