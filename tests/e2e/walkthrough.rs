//! Runs the commands of docs/getting-started.md, and compares their output with the page.
//!
//! An `sh` block is one script, whose output the page does not show. In a `console` block, each line that starts
//! with `$ ` is a command, and the lines below that line are its output.

use std::fs;
use std::os::unix::fs::symlink;

use regex::Regex;

use crate::support::*;

struct Step {
    script: String,
    /// None when the page does not show the output.
    shown: Option<Vec<String>>,
}

fn steps_of(page: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    // Every second piece between fences is a code block.
    for block in page.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        match language {
            "sh" => steps.push(Step { script: text.to_owned(), shown: None }),
            "console" => steps.extend(console_steps(text)),
            other => panic!("a code block in {other:?} would not be tested"),
        }
    }
    steps
}

fn console_steps(block: &str) -> Vec<Step> {
    let commands = block.strip_prefix("$ ").expect("a console block starts with a command");
    let mut steps = Vec::new();
    for command in commands.split("\n$ ") {
        let (script, output) = command.split_once('\n').unwrap_or((command, ""));
        steps.push(Step { script: script.to_owned(), shown: Some(comparable_lines(output)) });
    }
    steps
}

/// The lines that are not blank, with each duration replaced by one placeholder.
fn comparable_lines(output: &str) -> Vec<String> {
    let duration = Regex::new(r" in [0-9][0-9.hms ]*s").unwrap();
    let lines = output.lines().map(str::trim_end).filter(|line| !line.is_empty());
    lines.map(|line| duration.replace_all(line, " in TIME").into_owned()).collect()
}

/// The page must show all of stdout, and nothing that was not printed. It may leave out stderr's progress lines,
/// which depend on the machine's load. The order is not compared, since objects are applied concurrently.
fn assert_shown(script: &str, shown: &[String], ran: &Ran) {
    let printed = comparable_lines(&ran.all());
    for line in shown {
        assert!(printed.contains(line), "`{script}` did not print {line:?}, but:\n{}", ran.all());
    }
    for line in comparable_lines(&ran.stdout) {
        assert!(shown.contains(&line), "the page lacks {line:?}, which `{script}` printed in:\n{}", ran.all());
    }
}

#[test]
fn the_walkthrough_prints_what_its_page_shows() {
    let steps = steps_of(&fs::read_to_string(project("docs/getting-started.md")).unwrap());
    assert!(steps.iter().any(|step| step.script.starts_with("bootapply release")), "the page was not read to its end");

    // The page uses fixed names, so it needs a cluster of its own.
    let case = Case::fresh();
    fs::create_dir(case.file("bin")).unwrap();
    symlink(BINARY, case.file("bin/bootapply")).unwrap();
    symlink(testbed::binaries::find("kubectl"), case.file("bin/kubectl")).unwrap();

    for step in &steps {
        // Where a command is to fail, the page prints its exit code with `echo`. So each script must succeed.
        let script = format!("PATH=\"$HOME/bin:$PATH\"\n{}", step.script);
        let options = if step.shown.is_some() { "-c" } else { "-e -c" };
        let ran = run(case.program("bash", options).arg(script)).exits(0);
        if let Some(shown) = &step.shown {
            assert_shown(&step.script, shown, &ran);
        }
    }
}
