//! The text of each line. All that comes from manifests or the server passes through [`Palette::paint`].

use anstyle::{AnsiColor, Style};
use bootapply::{Finding, Health, ObjectHealth, ObjectResult, Outcome, Problem};

pub const PLAIN: Style = Style::new();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const QUIET: Style = Style::new().dimmed();

/// Characters that move a terminal's cursor, change its state, or reorder its text.
pub fn is_hazard(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether an object's line gives the cause, or leaves it to the closing list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CauseDisplay {
    Shown,
    LeftOut,
}

/// Whether one stream takes colour.
#[derive(Clone, Copy)]
pub struct Palette(pub bool);

impl Palette {
    pub fn paint(self, style: Style, text: &str) -> String {
        let mut safe = String::with_capacity(text.len());
        for c in text.chars() {
            if is_hazard(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
        }
        if self.0 && style != PLAIN { format!("{style}{safe}{style:#}") } else { safe }
    }

    pub fn line(self, style: Style, text: &str) -> String {
        self.paint(style, text) + "\n"
    }

    /// `deployment.apps/web configured (shop)`
    pub fn result(self, result: &ObjectResult, dry_run: bool, cause: CauseDisplay) -> String {
        let (style, is_change) = match result.outcome {
            Outcome::Created => (GOOD, true),
            Outcome::Configured | Outcome::Pruned | Outcome::Deleted | Outcome::Released => (NOTABLE, true),
            Outcome::Failed => (BAD, false),
            Outcome::Skipped | Outcome::Kept => (NOTABLE, false),
            _ => (QUIET, false),
        };
        let would = if dry_run && is_change { "would be " } else { "" };
        let place = result.object.namespace.as_ref().map(|namespace| format!(" ({namespace})")).unwrap_or_default();
        let rest = match (&result.cause, cause) {
            (Some(caveat), CauseDisplay::Shown) if is_change => format!(", {caveat}{place}"),
            (Some(cause), CauseDisplay::Shown) => format!("{place}: {cause}"),
            _ => place,
        };
        let outcome = self.paint(style, &format!("{would}{}", result.outcome));
        format!("{} {outcome}{}", self.paint(PLAIN, &result.object.reference()), self.line(PLAIN, &rest))
    }

    pub fn diff(self, diff: &str) -> String {
        let style = |line: &str| match line.as_bytes() {
            [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => PLAIN.bold(),
            [b'+', ..] => GOOD,
            [b'-', ..] => AnsiColor::Red.on_default(),
            [b'@', ..] => AnsiColor::Cyan.on_default(),
            _ => PLAIN,
        };
        diff.lines().map(|line| self.line(style(line), line)).collect()
    }

    /// The cause, then what was found, then the remedy.
    pub fn problem(self, (label, style): (&str, Style), problem: &Problem, findings: &[Finding]) -> String {
        let mut text =
            format!("{} {}", self.paint(style, &format!("{label}:")), self.line(PLAIN, &problem.to_string()));
        text += &self.findings(findings);
        text.extend(problem.remedy.as_ref().map(|remedy| self.line(PLAIN, &format!("  {remedy}"))));
        text
    }

    /// `deployment.apps/web progressing (shop): 3 desired, 3 updated, 1 ready`
    pub fn health(self, entry: &ObjectHealth, cause: CauseDisplay) -> String {
        let place = entry.object.namespace.as_ref().map(|namespace| format!(" ({namespace})")).unwrap_or_default();
        let health = self.paint(style_of(entry.health), &entry.health.to_string());
        let rest = if cause == CauseDisplay::Shown { format!("{place}: {}", entry.detail) } else { place };
        format!("{} {health}{}", self.paint(PLAIN, &entry.object.reference()), self.line(PLAIN, &rest))
    }

    pub fn findings(self, findings: &[Finding]) -> String {
        findings.iter().map(|finding| self.line(PLAIN, &format!("  {finding}"))).collect()
    }
}

pub fn style_of(health: Health) -> Style {
    match health {
        Health::Ready => GOOD,
        Health::Failed | Health::Missing => BAD,
        _ => NOTABLE,
    }
}

/// `1 object`, `2 objects`
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
