//! Works out the input's stages and origins, before any manifest is read or any program runs.
//!
//! Every stage is laid out first, also one that is disabled or left out by name, so that its charts and
//! kustomizations stay out of the other stages' directories. Those stages are then removed. A stage that needed one
//! of them needs what that one needed, which keeps the order among the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::fetch::{Download, is_url};
use super::file;
use super::origin::Origin;
use super::sources::{SourceEntry, Sources};
use super::walk::{Exclusions, Walk, has_manifest_extension};
use crate::chart::read::ChartOrigin;
use crate::error::{Error, Problem, Source};
use crate::manifest::bootstrap::{
    Bootstrap, CommandLine, DeclaredChart, DeclaredSource, DeclaredStage, DeclaredValues, SourceKind,
};
use crate::manifest::{AnnotationRule, LoadOptions, Stage, Variables};

/// A larger file is taken for manifests, and is not read a second time to see whether it is a bootstrap file.
const LARGEST_BOOTSTRAP_FILE: u64 = 4 << 20;

pub(super) struct PlacedOrigin {
    pub origin: Origin,
    pub stage: usize,
    /// Whether `${...}` is replaced in its objects.
    pub has_variables: bool,
}

pub(super) struct Layout {
    pub stages: Vec<Stage>,
    /// In stage order.
    pub origins: Vec<PlacedOrigin>,
    pub overrides: Vec<AnnotationRule>,
    pub exclusions: Exclusions,
    pub skipped: Vec<PathBuf>,
    pub has_unread_stages: bool,
    /// Stages were chosen by name, in this run or in the one that froze the input.
    pub is_selection: bool,
    pub warnings: Vec<Problem>,
    /// The names of the stages with `enabled: false`.
    pub disabled: BTreeSet<String>,
    /// Sources that cannot be used, each with the index of its stage. They matter only if the stage is read.
    refused: Vec<(usize, Problem)>,
    problems: Vec<Problem>,
}

impl Layout {
    pub(super) fn new(sources: Sources, options: &LoadOptions, variables: &Variables) -> Result<Self, Error> {
        let mut layout = Self {
            stages: Vec::new(),
            origins: Vec::new(),
            overrides: Vec::new(),
            exclusions: Exclusions::new(&options.exclude).map_err(Error::input)?,
            skipped: Vec::new(),
            has_unread_stages: false,
            is_selection: options.has_selection(),
            warnings: Vec::new(),
            disabled: BTreeSet::new(),
            refused: Vec::new(),
            problems: Vec::new(),
        };
        let is_alone = sources.entries.len() == 1;
        for entry in sources.entries {
            let bootstrap =
                if let SourceEntry::Path(path) = &entry { find_bootstrap(path, variables, options)? } else { None };
            match (bootstrap, entry) {
                (Some((path, bootstrap)), _) if is_alone => layout.add_bootstrap(&path, bootstrap, options),
                (Some((path, _)), _) => return Err(not_alone(file::source_of(&path))),
                (None, SourceEntry::StageDirectory(directory)) if is_alone => layout.add_stage_directory(&directory)?,
                (None, entry) => layout.add_plain(entry)?,
            }
        }
        layout.check_selection(options);
        layout.remove_unread_stages(options);
        layout.check_releases();
        layout.problems.extend(layout.refused.drain(..).map(|(_, problem)| problem));
        Error::unless_empty(std::mem::take(&mut layout.problems))?;
        Ok(layout)
    }

    fn check_selection(&mut self, options: &LoadOptions) {
        let known: Vec<&str> = self.stages.iter().map(|stage| stage.name.as_str()).collect();
        self.problems.extend(options.unknown_stages(&known));
        for name in options.only_stages.iter().filter(|&name| self.disabled.contains(name)) {
            self.warnings.push(Problem::new(format!("the stage {name:?} has 'enabled: false', so it is not read")));
        }
    }

    fn remove_unread_stages(&mut self, options: &LoadOptions) {
        let is_read = |stage: &Stage| options.selects(&stage.name) && !self.disabled.contains(&stage.name);
        self.has_unread_stages = !self.stages.iter().all(is_read);
        if !self.has_unread_stages {
            return;
        }
        // By a stage's old index: its new one, and the new indices that a need of it becomes.
        let mut new_indices = Vec::new();
        let mut replacements: Vec<BTreeSet<usize>> = Vec::new();
        for mut stage in std::mem::take(&mut self.stages) {
            let needs = stage.needs.iter().filter_map(|&need| replacements.get(need));
            let needs: BTreeSet<usize> = needs.flatten().copied().collect();
            if is_read(&stage) {
                new_indices.push(Some(self.stages.len()));
                replacements.push(BTreeSet::from([self.stages.len()]));
                stage.needs = needs.into_iter().collect();
                self.stages.push(stage);
            } else {
                new_indices.push(None);
                replacements.push(needs);
            }
        }
        let origins = std::mem::take(&mut self.origins).into_iter();
        self.origins =
            origins.filter_map(|placed| Some(PlacedOrigin { stage: new_indices[placed.stage]?, ..placed })).collect();
        self.refused.retain(|&(stage, _)| new_indices[stage].is_some());
        if self.stages.is_empty() && !options.allow_empty && self.problems.is_empty() {
            let problem = Problem::new("no stage is left to read: each is disabled, or left out by --only or --skip");
            self.problems.push(problem.remedy("choose a stage that is enabled, or pass --allow-empty"));
        }
    }

    /// An unset namespace may yet turn out to be one that is named, which only the connection can tell.
    fn check_releases(&mut self) {
        let mut places = BTreeMap::new();
        for placed in &self.origins {
            let Origin::Chart(chart) = &placed.origin else { continue };
            let release = &chart.declared.release;
            if let Some(other) = places.insert((release, &chart.namespace), &chart.place) {
                let cause = format!("the chart at {other} is also the release {release:?}, in the same namespace");
                self.problems
                    .push(Problem::new(cause).remedy("give each its own name with 'release:'").at(&chart.place));
            }
        }
    }

    /// Notes that a source of the last stage cannot be used.
    fn refuse(&mut self, problem: Problem) {
        self.refused.push((self.stages.len().saturating_sub(1), problem));
    }

    /// Adds an origin to the last stage.
    fn add(&mut self, origin: Origin) {
        // A packaged chart is someone else's text, whose placeholders belong to its scripts.
        let has_variables = !matches!(&origin, Origin::Chart(chart) if !chart.is_directory());
        self.origins.push(PlacedOrigin { origin, stage: self.stages.len().saturating_sub(1), has_variables });
    }

    fn add_plain(&mut self, entry: SourceEntry) -> Result<(), Error> {
        match entry {
            SourceEntry::Path(path) => match path.to_str().filter(|text| is_url(text)) {
                Some(url) => self.add_url(url, None, None),
                None if path.is_dir() => self.add(Origin::Path { root: path.clone(), path }),
                None => self.add_path(path, Path::new("")),
            },
            SourceEntry::Kustomization(directory) => self.add_kustomization(directory),
            SourceEntry::Text(text) => self.add(Origin::Text(text)),
            SourceEntry::StageDirectory(directory) => return Err(not_alone(file::source_of(&directory))),
        }
        Ok(())
    }

    fn add_path(&mut self, path: PathBuf, root: &Path) {
        if file::is_pipe(&path) || !self.exclusions.matches(root, &path, path.is_dir()) {
            self.add(Origin::Path { path, root: root.to_owned() });
        }
    }

    fn add_url(&mut self, url: &str, sha256: Option<&str>, place: Option<Source>) {
        match Download::new(url, sha256) {
            Ok(download) => self.add(Origin::Url(download)),
            Err(problem) => self.refuse(Problem { source: place.or(problem.source), ..problem }),
        }
    }

    fn add_kustomization(&mut self, directory: PathBuf) {
        self.exclusions.note_use(&directory);
        self.add(Origin::Kustomization(directory.into()));
    }

    fn add_stage_directory(&mut self, directory: &Path) -> Result<(), Error> {
        let entries = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = entries.map_err(|error| Error::input(file::unreadable(directory, &error)))?;
        paths.sort();
        for path in paths {
            let walk = Walk { path: &path, root: directory, exclusions: &self.exclusions };
            if walk.leaves_out(&path, path.is_dir()) {
                continue;
            }
            // A dangling link is kept for the walk to report, since it may have led to a stage.
            if path.exists() && !path.is_dir() && !has_manifest_extension(&path) {
                self.skipped.push(path);
                continue;
            }
            let is_kustomization = walk.is_kustomization(&path);
            let mut stage = Stage::new(self.stage_name(&path));
            stage.needs.extend(self.stages.len().checked_sub(1));
            self.stages.push(stage);
            if is_kustomization {
                self.add(Origin::Kustomization(path.into()));
            } else {
                self.add(Origin::Path { path, root: directory.to_owned() });
            }
        }
        Ok(())
    }

    /// A file's stage is named without the extension, unless an earlier stage has that name.
    fn stage_name(&self, entry: &Path) -> String {
        let stem = entry.file_stem().unwrap_or_default().to_string_lossy();
        let keeps_extension = entry.is_dir() || self.stages.iter().any(|stage| stage.name == stem);
        if keeps_extension { entry.file_name().unwrap_or_default().to_string_lossy() } else { stem }.into_owned()
    }

    fn add_bootstrap(&mut self, path: &Path, bootstrap: Bootstrap, options: &LoadOptions) {
        self.exclusions.note_use(path);
        self.overrides = bootstrap.overrides;
        self.is_selection |= bootstrap.is_selection;
        // With `.` for an empty parent, `path: -` is a file and not standard input.
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        for DeclaredStage { stage, enabled, sources, .. } in bootstrap.stages {
            if !enabled {
                self.disabled.insert(stage.name.clone());
            }
            let namespace = stage.namespace.clone().or_else(|| options.namespace.clone());
            self.stages.push(stage);
            for DeclaredSource { place, kind, variables } in sources {
                let first_origin = self.origins.len();
                match kind {
                    SourceKind::Path(path) if is_url(&path) => {
                        self.refuse(Problem::new("this path is a URL").remedy("give it as 'url:'").at(&place));
                    }
                    SourceKind::Path(path) => self.add_path(directory.join(path), directory),
                    SourceKind::Url { url, sha256 } => self.add_url(&url, sha256.as_deref(), Some(place)),
                    SourceKind::Kustomize(target) if is_remote(&target) => {
                        self.add(Origin::Kustomization(target.into()))
                    }
                    SourceKind::Kustomize(target) => self.add_kustomization(directory.join(target)),
                    SourceKind::Chart(chart) => self.add_chart(chart, &place, directory, namespace.clone(), options),
                    SourceKind::Command(command) => {
                        self.check_allowed(&command, options);
                        self.add(Origin::Command { command, directory: directory.to_owned() });
                    }
                    SourceKind::Frozen(files) => {
                        self.add(Origin::Frozen { files, directory: directory.to_owned(), place })
                    }
                }
                for placed in &mut self.origins[first_origin..] {
                    placed.has_variables = variables.unwrap_or(placed.has_variables);
                }
            }
        }
    }

    fn check_allowed(&mut self, command: &CommandLine, options: &LoadOptions) {
        if !options.allow_commands {
            let cause = format!("this source would run {:?}, and commands are not allowed", command.program);
            self.refuse(Problem::new(cause).remedy("pass --allow-commands if you trust the file").at(&command.place));
        }
    }

    /// A chart's name that is no local path is Helm's to resolve.
    fn add_chart(
        &mut self,
        declared: DeclaredChart,
        place: &Source,
        directory: &Path,
        namespace: Option<String>,
        options: &LoadOptions,
    ) {
        for values in &declared.values {
            match values {
                DeclaredValues::File(name) if !is_url(name) => self.exclusions.note_use(&directory.join(name)),
                DeclaredValues::Command(command) => self.check_allowed(command, options),
                _ => {}
            }
        }
        let path = directory.join(&declared.chart);
        let is_local = declared.repo.is_none() && (declared.chart.starts_with(['.', '/']) || path.exists());
        if is_local {
            self.exclusions.note_use(&path);
        }
        let (local, directory) = (is_local.then_some(path), directory.to_owned());
        let chart = ChartOrigin { declared, place: place.clone(), local, directory, namespace };
        if chart.is_directory() && chart.declared.sha256.is_some() {
            let problem = Problem::new("'sha256' pins an archive, and this chart is a directory");
            self.refuse(problem.remedy("remove it, or name the archive that 'helm package' makes").at(place));
        }
        self.add(Origin::Chart(Box::new(chart)));
    }
}

/// The bootstrap file that `path` is, or has at its top.
fn find_bootstrap(
    path: &Path,
    variables: &Variables,
    options: &LoadOptions,
) -> Result<Option<(PathBuf, Bootstrap)>, Error> {
    let candidate = if path.is_dir() { path.join(Bootstrap::FILE_NAME) } else { path.to_owned() };
    let is_small_file =
        fs::metadata(&candidate).is_ok_and(|found| found.is_file() && found.len() <= LARGEST_BOOTSTRAP_FILE);
    if file::is_stdin(path) || !is_small_file {
        return Ok(None);
    }
    // A file that cannot be read is reported when the manifests are read.
    let Ok(text) = file::read_text(&candidate) else { return Ok(None) };
    let bootstrap = Bootstrap::parse(&text, variables, options).map_err(Error::Input)?;
    let has_key = |key: &str| text.content.lines().any(|line| line.starts_with(key));
    if bootstrap.is_none() && candidate.ends_with(Bootstrap::FILE_NAME) && has_key("stages:") && !has_key("apiVersion:")
    {
        let problem = Problem::new("this has stages, but does not say that it is a bootstrap file")
            .remedy("start it with the lines 'apiVersion: bootapply/v1' and 'kind: Bootstrap'");
        return Err(Error::input(problem.at(&file::source_of(&candidate))));
    }
    Ok(bootstrap.map(|bootstrap| (candidate, bootstrap)))
}

/// The forms in which kustomize takes a Git repository.
fn is_remote(target: &str) -> bool {
    is_url(target) || target.starts_with("git@") || target.starts_with("github.com/")
}

fn not_alone(stages: Source) -> Error {
    let problem = Problem::new("this gives the input its stages, so no other source can be given beside it")
        .remedy("move the other sources into a stage");
    Error::input(problem.at(&stages))
}
