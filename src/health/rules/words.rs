//! What the words in phases and in the types of conditions usually mean.

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meaning {
    Bad,
    Busy,
    Good,
}

const BAD: &str = "aborted broken degraded denied down error errored errors fail failed failing failure invalid \
    lost missing non not partially red rejected stalled unavailable unhealthy unreachable unready violation";
const BUSY: &str = "init new progress queued rerun scheduled submitted unknown wait yellow";
const GOOD: &str = "accepted active admitted applied available bound complete completed compliant configured \
    connected created deployed done established exists finished green healthy initialized installed ok online \
    operational programmed provisioned ready reconciled running serving succeeded success successful synced \
    synchronized valid";
/// The types of conditions that are true while work is under way.
const UNDER_WAY: &str =
    "creating initializing installing pending progressing provisioning reconciling updating upgrading";
/// With [`UNDER_WAY`], the only states that count against a true summary condition.
const OVERRULING: &str = "aborted broken degraded deleting denied deploying down error errored failed failing failure \
    inprogress invalid lost notready red rejected restarting stalled starting stopping terminating unavailable \
    unhealthy unreachable unready waiting";

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// The lower-case words of `NotReady`, `HEALTH_OK` or `Waiting for pods`.
fn split(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for c in text.chars() {
        if c.is_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        follows_lower_case = c.is_lowercase();
        spaced.push(if c.is_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// The meaning of a phase or state is that of its worst word.
pub(super) fn of_state(state: &str) -> Option<Meaning> {
    let of_word = |word: &String| match word.as_str() {
        word if is_among(BAD, word) || word == "warning" => Some(Meaning::Bad),
        word if is_among(GOOD, word) => Some(Meaning::Good),
        word if is_among(BUSY, word) || word.ends_with("ing") => Some(Meaning::Busy),
        _ => None,
    };
    split(state).iter().filter_map(of_word).min()
}

/// The meaning of a state beside a true summary condition. The controller has said that the object works, so only a
/// listed state, or one that ends in a failure as `UpgradeFailed` does, says otherwise. Nothing is guessed.
pub(super) fn of_state_beside_summary(state: &str) -> Option<Meaning> {
    let words = split(state);
    let whole = words.concat();
    let ends_in_failure = words.last().is_some_and(|last| is_among("error failed failure", last))
        && !words.iter().any(|word| is_among("no not without", word));
    if is_among(OVERRULING, &whole) || ends_in_failure {
        Some(Meaning::Bad)
    } else {
        is_among(UNDER_WAY, &whole).then_some(Meaning::Busy)
    }
}

/// What a condition of this type means when it is true.
pub(super) fn of_condition(name: &str) -> Option<Meaning> {
    let words = split(name.rsplit('/').next().unwrap_or(name));
    let last = words.last()?;
    if words[0] == "no" {
        None
    } else if words.iter().any(|word| is_among(BAD, word) && word != "down") {
        // Scaling down is no failure.
        Some(Meaning::Bad)
    } else if is_among(UNDER_WAY, last) {
        Some(Meaning::Busy)
    } else {
        // An idle object is neither active, running nor serving, and is still healthy.
        (is_among(GOOD, last) && !is_among("active running serving", last)).then_some(Meaning::Good)
    }
}

/// Whether objects of this kind run to an end, so that `Running` is not yet success.
pub(super) fn runs_to_completion(kind: &str) -> bool {
    let words = split(kind);
    let is_recurring = words.iter().any(|word| is_among("cron scheduled", word));
    !is_recurring
        && words.last().is_some_and(|last| is_among("backup job migration restore run snapshot workflow", last))
}
