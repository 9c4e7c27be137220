//! What is worth saying about progress: counts go on a terminal's live line, and only news gets a line of its own.

use std::collections::HashSet;

use bootapply::{Event, ObjectHealth, ObjectId};

#[derive(Default)]
pub(super) struct ProgressLine {
    done: usize,
    total: usize,
    /// Each object's states so far, in words without their numbers.
    told: HashSet<(ObjectId, String)>,
}

impl ProgressLine {
    /// The live line after an event, if the event changes it.
    pub(super) fn live_line(&mut self, event: &Event) -> Option<String> {
        match event {
            Event::Started { objects, .. } => self.total = *objects,
            Event::Object(_) => self.done += 1,
            Event::Readiness { ready, total, .. } => return Some(format!("{ready} of {total} ready")),
            Event::Waiting { reason, .. } if self.total == 0 => return Some(reason.clone()),
            _ => return None,
        }
        Some(format!("{} of {} objects", self.done, self.total.max(self.done)))
    }

    /// False if the same was said of the object before, apart from the counts.
    pub(super) fn is_news(&mut self, entry: &ObjectHealth) -> bool {
        let words = entry.detail.replace(|c: char| c.is_ascii_digit(), "");
        self.told.insert((entry.object.clone(), format!("{} {words}", entry.health)))
    }
}
