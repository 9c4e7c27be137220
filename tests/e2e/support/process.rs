use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use serde_json::Value;
use testbed::eventually;

/// A command that has ended.
pub struct Ran {
    /// None when a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn all(&self) -> String {
        format!("{}{}", self.stderr, self.stdout)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}", self.all());
        self.never_says("panicked")
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.all().contains(text), "no {text:?} in:\n{}", self.all());
        self
    }

    #[track_caller]
    pub fn says_once(self, text: &str) -> Self {
        assert_eq!(self.all().matches(text).count(), 1, "{text:?} in:\n{}", self.all());
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.all().contains(text), "{text:?} in:\n{}", self.all());
        self
    }

    /// It failed for a reason of its own, and not because a wait ran out.
    #[track_caller]
    pub fn fails_at_once(self) -> Self {
        self.exits(1).never_says("timed out").never_says("(waited")
    }

    pub fn events(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Compares numbers with the summary event of `-o json`. They are written as in the text total, such as
    /// `2 created, 0 failed` or `partial: 1 of 3 ready, 2 missing`. After `ready`, the words name healths.
    #[track_caller]
    pub fn counts(self, expected: &str) -> Self {
        let summary = self.events().pop().unwrap_or_default();
        assert_eq!(summary["event"], "summary", "\n{}", self.all());
        let (mut actual, parts) = match expected.split_once(": ") {
            Some((_, parts)) => (format!("{}: ", summary["verdict"].as_str().unwrap()), parts),
            None => (String::new(), expected),
        };
        let mut numbers = &summary;
        for part in parts.split(", ") {
            let word = part.rsplit(' ').next().unwrap();
            if word == "ready" {
                numbers = &summary["health"];
                let total: u64 = numbers.as_object().unwrap().values().filter_map(Value::as_u64).sum();
                actual += &format!("{} of {total} ready, ", numbers[word]);
            } else {
                actual += &format!("{} {word}, ", numbers[word]);
            }
        }
        assert_eq!(actual.trim_end_matches(", "), expected, "\n{}", self.all());
        self
    }

    /// Compares the outcome of the one object of this name, from `-o json`.
    #[track_caller]
    pub fn outcome(self, name: &str, expected: &str) -> Self {
        let mut events = self.events();
        events.retain(|event| event["event"] == "object" && event["object"]["name"] == name);
        let outcomes: Vec<_> = events.iter().map(|event| &event["outcome"]).collect();
        assert_eq!(outcomes, [expected], "{name} in:\n{}", self.all());
        self
    }

    /// Compares the text total, which is the last line of stdout, without its duration.
    #[track_caller]
    pub fn total(self, expected: &str) -> Self {
        let total = self.stdout.lines().last().and_then(|line| line.rsplit_once(" in "));
        assert_eq!(total.map(|(counts, _)| counts), Some(expected), "\n{}", self.all());
        self
    }

    /// Of `render -o json`.
    #[track_caller]
    pub fn items(self) -> Vec<Value> {
        serde_json::from_str::<Value>(&self.exits(0).stdout).unwrap()["items"].as_array().unwrap().clone()
    }
}

pub fn run(command: &mut Command) -> Ran {
    Running::start(command).finish()
}

/// For a test of what happens at the deadline. `run` gets a value for `--timeout`, and `sign` is what the command says
/// once it is in the state under test. On a busy machine the deadline may come before that state, so such a run is
/// repeated with more time. In the result, `after TIMEOUT` stands for the value that was used.
#[track_caller]
pub fn at_deadline(sign: &str, mut run: impl FnMut(&str) -> Ran) -> Ran {
    let mut said = String::new();
    for timeout in ["4s", "12s", "45s"] {
        let ran = run(timeout);
        said = ran.all();
        if said.contains(sign) {
            let [stdout, stderr] =
                [ran.stdout, ran.stderr].map(|text| text.replace(&format!("after {timeout}"), "after TIMEOUT"));
            return Ran { code: ran.code, stdout, stderr };
        }
    }
    panic!("no {sign:?} in:\n{said}");
}

/// It is killed if its test ends first.
pub struct Running {
    child: Child,
    streams: [Arc<Mutex<Vec<u8>>>; 2],
    readers: Vec<JoinHandle<()>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let streams: [Arc<Mutex<Vec<u8>>>; 2] = Default::default();
        let pipes: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        let copy = |(mut pipe, stream): (Box<dyn Read + Send>, Arc<Mutex<Vec<u8>>>)| {
            std::thread::spawn(move || {
                let mut buffer = [0; 8192];
                while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                    stream.lock().unwrap().extend(&buffer[..length]);
                }
            })
        };
        Self { readers: pipes.into_iter().zip(streams.clone()).map(copy).collect(), child, streams }
    }

    fn so_far(&self, code: Option<i32>) -> Ran {
        let [stdout, stderr] =
            self.streams.each_ref().map(|stream| String::from_utf8_lossy(&stream.lock().unwrap()).into_owned());
        Ran { code, stdout, stderr }
    }

    /// Waits until it has said this, and checks that it goes on running.
    #[track_caller]
    pub fn awaits(&mut self, text: &str) -> &mut Self {
        eventually(text, || {
            (self.child.try_wait().unwrap().is_some() || self.so_far(None).all().contains(text)).then_some(())
        });
        assert!(
            self.child.try_wait().unwrap().is_none(),
            "it ended, and was to say {text:?}:\n{}",
            self.so_far(None).all()
        );
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn input(&mut self) -> &mut std::process::ChildStdin {
        self.child.stdin.as_mut().unwrap()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn finish(mut self) -> Ran {
        // Waiting would close it, which some tests must not let happen.
        let _input = self.child.stdin.take();
        let code = self.child.wait().unwrap().code();
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        self.so_far(code)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
