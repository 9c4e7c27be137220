//! From named texts to an input: split into documents, parse, check, and merge duplicates.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use super::builder::Builder;
use super::document::{self, Document, Root};
use super::duplicates::merge_duplicates;
use super::input::{Input, Stage};
use super::limits::{self, Budget};
use super::object::{ObjectCollector, Objects};
use super::overrides::{Overrides, Variables};
use super::text::Text;
use crate::error::{Problem, Source};

/// Below twice this much input, starting a thread costs more than it saves.
const BYTES_PER_THREAD: usize = 64 << 10;
/// Each thread holds a parsed document, so the number of threads bounds memory.
const MOST_THREADS: usize = 4;

/// The texts that one PATH, or one source of a stage, gave.
pub(crate) struct Batch {
    pub name: Source,
    pub stage: usize,
    /// A program printed the texts.
    pub is_rendered: bool,
    pub texts: Vec<Text>,
}

/// What applies to every text of one input.
pub(crate) struct Loader {
    pub stages: Vec<Stage>,
    /// Some stage is disabled or left out. It may be what uses a variable or an override.
    pub has_unread_stages: bool,
    pub variables: Variables,
    pub overrides: Overrides,
}

/// One document, and where it belongs.
struct ParseTask<'a> {
    batch: usize,
    stage: usize,
    is_rendered: bool,
    file: &'a Source,
    document: Result<Document<'a>, Problem>,
}

impl Loader {
    /// The batches must be in stage order. The input is usable only if no problem was added.
    pub(crate) fn load(self, batches: &[Batch], problems: &mut Vec<Problem>) -> Input {
        let mut input = Input::default();
        let mut by_stage = vec![Vec::new(); self.stages.len().max(1)];
        let mut has_objects = vec![false; batches.len()];
        let tasks = tasks(batches, problems);
        let bytes = batches.iter().flat_map(|batch| &batch.texts).map(|text| text.content.len()).sum();
        for (task, objects) in tasks.iter().zip(self.parse_all(&tasks, bytes)) {
            has_objects[task.batch] |= !objects.manifests.is_empty();
            by_stage[task.stage].extend(objects.manifests.into_iter().map(Arc::new));
            problems.extend(objects.problems);
            input.warnings.extend(objects.warnings);
        }
        // Only the plan knows each object's namespace, so the plan merges duplicates across stages.
        for manifests in by_stage {
            input.manifests.extend(merge_duplicates(manifests, |manifest| (&manifest.id, manifest), problems));
        }
        input.path_without_objects = first_without_objects(batches, &has_objects);

        let leftovers = self.variables.leftovers();
        if self.variables.is_strict() {
            problems.extend(leftovers);
        } else {
            input.warnings.extend(leftovers);
        }
        if !self.has_unread_stages {
            input.warnings.extend(self.variables.unused().chain(self.overrides.unused()));
        }
        input.stages = self.stages;
        input
    }

    /// Parses on several threads, and returns the results in load order.
    fn parse_all(&self, tasks: &[ParseTask<'_>], bytes: usize) -> Vec<Objects> {
        let budget = Budget::default();
        let results: Vec<_> = tasks.iter().map(|_| OnceLock::new()).collect();
        let next = AtomicUsize::new(0);
        let work = || {
            while !budget.is_spent() {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(task) = tasks.get(index) else { break };
                results[index].get_or_init(|| self.parse(task, &budget));
            }
        };
        thread::scope(|scope| {
            for _ in 1..thread_count(bytes) {
                // If no thread can be started, the calling thread does all the work.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        results.into_iter().map(|result| result.into_inner().unwrap_or_default()).collect()
    }

    fn parse(&self, task: &ParseTask<'_>, budget: &Budget) -> Objects {
        let mut collector = ObjectCollector {
            file: task.file,
            stage: self.stages.get(task.stage).map(|stage| (task.stage, stage)),
            overrides: &self.overrides,
            budget,
            found: Objects::default(),
        };
        let mut builder = Builder::new(task.file, &self.variables, budget);
        builder.is_rendered = task.is_rendered;
        let parsed = task.document.clone().and_then(|document| {
            document::parse(document, &mut builder, |root| match root {
                Root::Value(node) => collector.add_document(&node),
                Root::StartOver => collector.found = Objects::default(),
            })
        });
        let mut objects = collector.found;
        objects.problems.extend(parsed.err());
        objects.warnings.append(&mut builder.warnings);
        objects
    }
}

fn tasks<'a>(batches: &'a [Batch], problems: &mut Vec<Problem>) -> Vec<ParseTask<'a>> {
    let mut tasks = Vec::new();
    for (index, batch) in batches.iter().enumerate() {
        for Text { name, content } in &batch.texts {
            for document in document::documents(content, name) {
                if tasks.len() == limits::OBJECTS {
                    problems.push(limits::too_many_objects().at(name));
                    return Vec::new();
                }
                tasks.push(ParseTask {
                    batch: index,
                    stage: batch.stage,
                    is_rendered: batch.is_rendered,
                    file: name,
                    document,
                });
            }
        }
    }
    tasks
}

fn thread_count(bytes: usize) -> usize {
    match bytes / BYTES_PER_THREAD {
        0 | 1 => 1,
        wanted => wanted.min(MOST_THREADS).min(thread::available_parallelism().map_or(1, usize::from)),
    }
}

/// A blank file is what a failed `helm template > file` leaves. A file with only comments is deliberate.
fn first_without_objects(batches: &[Batch], has_objects: &[bool]) -> Option<Source> {
    batches.iter().zip(has_objects).find_map(|(batch, has_objects)| {
        let blank = batch.texts.iter().find(|text| text.content.trim_start().is_empty());
        blank.map(|text| text.name.clone()).or_else(|| (!has_objects).then(|| batch.name.clone()))
    })
}
