//! `diff --stat`: a line for each changed object, under its stage.
//!
//! An upgrade changes a version label on most objects, so all that change in nothing else share one line.

use bootapply::{ObjectResult, Outcome, Report};

use super::words::{CauseDisplay, PLAIN, Palette, counted};

/// `results` are in stage order, each with whether its line gives the cause.
pub(super) fn text(palette: Palette, report: &Report, results: &[(ObjectResult, CauseDisplay)]) -> String {
    let mut text = String::new();
    let mut only_labels = 0;
    let mut current_stage = None;
    for (result, cause) in results.iter().filter(|(result, _)| result.outcome != Outcome::Unchanged) {
        let stat = result.diff_stat();
        if result.outcome == Outcome::Configured && stat.is_some_and(|stat| stat.only_labels) {
            only_labels += 1;
            continue;
        }
        let stage = report.stage_of(&result.object);
        if stage != current_stage {
            let heading = stage.map_or_else(|| "no longer in the input".to_owned(), |name| format!("stage {name}"));
            text += &palette.line(PLAIN.bold(), &heading);
            current_stage = stage;
        }
        let size = stat.map(|stat| format!("+{} -{}", stat.added, stat.removed)).unwrap_or_default();
        text += &format!("{size:>10}  {}", palette.result(result, true, *cause));
    }
    if only_labels > 0 {
        text += &palette.line(PLAIN, &format!("{} would change only in labels", counted(only_labels, "object")));
    }
    text
}
