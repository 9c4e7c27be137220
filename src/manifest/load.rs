//! From named texts to an input: split into documents, parse, check, and merge duplicates.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use super::builder::Builder;
use super::document::{self, Document, Root};
use super::duplicates::merge_duplicates;
use super::hooks::HookHandling;
use super::input::{Input, Stage};
use super::limits::{self, Budget};
use super::model::Manifest;
use super::object::{ObjectCollector, Objects};
use super::overlays::Overlays;
use super::overrides::{Overrides, Variables};
use super::text::Text;
use crate::error::{Problem, Source};

/// Below twice this much input, starting a thread costs more than it saves.
const BYTES_PER_THREAD: usize = 64 << 10;
/// Each thread holds a parsed document, so the number of threads bounds memory.
const MOST_THREADS: usize = 4;

/// The texts that one PATH, or one source of a stage, gave.
#[derive(Clone)]
pub(crate) struct Batch {
    pub name: Source,
    /// Among all sources of the input.
    pub position: usize,
    pub stage: usize,
    /// A program printed the texts.
    pub is_rendered: bool,
    /// Whether `${...}` is replaced.
    pub has_variables: bool,
    pub hooks: HookHandling,
    pub texts: Vec<Text>,
}

/// What applies to every text of one input.
#[derive(Default)]
pub(crate) struct Loader {
    pub stages: Vec<Stage>,
    /// That of objects which name none, if it is known without a connection.
    pub namespace: Option<String>,
    /// Some stage is disabled or left out. It may be what uses a variable or an override.
    pub has_unread_stages: bool,
    /// The texts are a stored revision's. Helm has applied them, so they must open even if they lost a value.
    pub is_stored: bool,
    pub variables: Variables,
    pub overrides: Overrides,
}

/// One document, and where it belongs.
struct ParseTask<'a> {
    batch: &'a Batch,
    file: &'a Source,
    document: Result<Document<'a>, Problem>,
}

impl Loader {
    /// The batches must be in stage order, each at its position. The input is usable only if no problem was added.
    pub(crate) fn load(&self, batches: &[Batch], problems: &mut Vec<Problem>) -> Input {
        let mut input = Input { stages: self.stages.clone(), ..Input::default() };
        let mut by_stage = vec![Vec::new(); self.stages.len().max(1)];
        let mut has_objects = vec![false; batches.len()];
        for manifest in self.parse_batches(batches, problems, &mut input.warnings) {
            has_objects[manifest.batch] = true;
            by_stage[manifest.stage].push(Arc::new(manifest));
        }
        // Only the plan knows each object's namespace, so the plan merges duplicates across stages.
        for (stage, manifests) in by_stage.into_iter().enumerate() {
            let mut manifests = merge_duplicates(manifests, |manifest| (&manifest.id, manifest), problems);
            let of_stage = self.stages.get(stage).and_then(|stage| stage.namespace.as_deref());
            let namespace = of_stage.or(self.namespace.as_deref());
            Overlays::among(&manifests, |manifest| manifest.placed_in(namespace)).apply(&mut manifests, problems);
            input.manifests.extend(manifests);
        }
        input.path_without_objects = first_without_objects(batches, &has_objects);
        input
    }

    /// All that this loader does to a text, apart from the values of variables. None if it does nothing.
    pub(crate) fn digest(&self) -> Option<String> {
        let is_idle = !self.variables.are_in_use() && self.overrides.digest.is_none();
        (!is_idle).then(|| format!("{} {:?}", self.variables.is_strict(), self.overrides.digest))
    }

    /// The placeholders that were not replaced and may not stay, in all that was parsed so far.
    pub(crate) fn refused_leftovers(&self) -> Vec<Problem> {
        if self.variables.is_strict() { self.variables.leftovers() } else { Vec::new() }
    }

    /// The warnings that can be given only once every text is parsed that this run parses.
    pub(crate) fn final_warnings(&self, has_unparsed_texts: bool) -> Vec<Problem> {
        if self.has_unread_stages || has_unparsed_texts {
            return Vec::new();
        }
        self.variables.unused().chain(self.overrides.unused()).collect()
    }

    pub(crate) fn parse_batches(
        &self,
        batches: &[Batch],
        problems: &mut Vec<Problem>,
        warnings: &mut Vec<Problem>,
    ) -> Vec<Manifest> {
        let bytes = batches.iter().flat_map(|batch| &batch.texts).map(|text| text.content.len()).sum();
        let mut manifests = Vec::new();
        for objects in self.parse_all(&tasks(batches, problems), bytes) {
            manifests.extend(objects.manifests);
            problems.extend(objects.problems);
            warnings.extend(objects.warnings);
        }
        manifests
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
        let no_variables = Variables::default();
        let variables = if task.batch.has_variables { &self.variables } else { &no_variables };
        let mut collector = ObjectCollector {
            file: task.file,
            batch: task.batch,
            stage: self.stages.get(task.batch.stage),
            variables,
            overrides: &self.overrides,
            budget,
            found: Objects::default(),
            of_list: None,
        };
        let mut builder = Builder::new(task.file, variables, budget);
        (builder.is_rendered, builder.is_stored) = (task.batch.is_rendered, self.is_stored);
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
    for batch in batches {
        for Text { name, content } in &batch.texts {
            for document in document::documents(content, name) {
                if tasks.len() == limits::OBJECTS {
                    problems.push(limits::too_many_objects().at(name));
                    return Vec::new();
                }
                tasks.push(ParseTask { batch, file: name, document });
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
    let mut parsed_now = batches.iter().zip(has_objects).filter(|(batch, _)| batch.hooks != HookHandling::ByRelease);
    parsed_now.find_map(|(batch, has_objects)| {
        let blank = batch.texts.iter().find(|text| text.content.trim_start().is_empty());
        blank.map(|text| text.name.clone()).or_else(|| (!has_objects).then(|| batch.name.clone()))
    })
}
