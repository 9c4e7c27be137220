//! The plan, and the passes that build it.
//!
//! [`Plan::with_scopes`] tells the whole story: merge overlays, place each manifest, merge duplicates, add
//! namespaces, link each step to what it needs, divide the stages into phases, and sort.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use index_vec::IndexVec;

use super::phase::{self, Op, Phase, PhaseGate};
use super::step::{PhaseId, Placer, StageId, Step, StepId, Steps};
use super::{built_in, links, namespaces, overlays, sort};
use crate::error::{Error, Problem};
use crate::id::{GroupKind, ObjectId, is_valid_name};
use crate::kinds::CRD;
use crate::manifest::{Definition, Input, Manifest, Overlays, Role, Stage, merge_duplicates};

/// How to order what follows Namespaces and CRDs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// By [`Tier`](crate::Tier), each tier concurrently.
    #[default]
    Tiers,
    /// In load order, one at a time.
    Files,
}

/// What decides a [`Plan`](crate::Plan) besides the input.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PlanOptions {
    /// The order.
    pub order: Order,
    /// Create the namespaces that the input needs and does not hold.
    pub create_namespace: bool,
    /// No object that exists is changed.
    pub(crate) create_only: bool,
    /// The run waits for readiness.
    pub(crate) wait: bool,
    /// The stages whose writes lie between [`Op::Open`] and [`Op::Close`].
    pub(crate) bracketed: Vec<usize>,
    /// Namespaces that are needed though no object of the input may be in them, each with the stage that needs it.
    pub(crate) also_needs: Vec<(String, usize)>,
    /// Leaves out the namespaces of a stage's `createNamespace`, for commands that create nothing.
    pub(crate) without_stage_namespaces: bool,
}

/// The input in the order in which it is applied.
#[derive(Debug)]
pub struct Plan {
    pub(crate) steps: Steps,
    /// Empty for an input without stages.
    pub(crate) stages: IndexVec<StageId, Stage>,
    /// Never empty. The phases of one stage are adjacent.
    pub(crate) phases: IndexVec<PhaseId, Phase>,
    /// The input's CRDs by the kind that they define, each with its step.
    pub(crate) definitions: HashMap<GroupKind, (StepId, Definition)>,
    /// Whether each kind was taken to be namespaced.
    pub(crate) scopes: HashMap<GroupKind, bool>,
    /// That of objects which name none, unless their stage has one.
    namespace: String,
    /// Its stages were chosen by name, out of a larger input.
    pub(crate) is_selection: bool,
}

impl Plan {
    /// Plans without a cluster. Objects without a namespace get their stage's, or else `namespace`, unless their
    /// kind is a cluster-scoped one of Kubernetes or of the input's CRDs.
    ///
    /// # Errors
    /// [`Error::Input`] for a dependency cycle, for an object that needs one of a later stage, or for manifests that
    /// turn out to be one object and differ.
    pub fn new(input: &Input, namespace: &str, options: &PlanOptions) -> Result<Self, Error> {
        Self::with_scopes(input, namespace, options, HashMap::new())
    }

    /// The steps, each after all that it needs.
    pub fn steps(&self) -> &[Step] {
        &self.steps.raw
    }

    /// The stages, each after those that it needs. Empty for an input without stages.
    pub fn stages(&self) -> &[Stage] {
        &self.stages.raw
    }

    /// The steps that must be applied before this one, apart from those that only tiers and stages put first.
    pub fn needs_of(&self, step: &Step) -> impl Iterator<Item = &Step> {
        step.needs().map(|need| &self.steps[need])
    }

    /// What a server would refuse, as far as that can be told without one: misspelt built-in kinds and removed API
    /// versions.
    pub fn warnings(&self) -> Vec<Problem> {
        let warning = |step: &Step| Some(step.locate(built_in::check(&step.id.kind, &step.manifest.version)?));
        self.steps.iter().filter_map(warning).collect()
    }

    pub(crate) fn with_scopes(
        input: &Input,
        namespace: &str,
        options: &PlanOptions,
        mut scopes: HashMap<GroupKind, bool>,
    ) -> Result<Self, Error> {
        if !is_valid_name(namespace) {
            let problem = Problem::new(format!("{namespace:?} is not a namespace's name"));
            return Err(Error::input(problem.remedy("check -n")));
        }
        let stages = &input.stages;
        let (mut problems, mut manifests) = (Vec::new(), input.manifests.clone());
        let (mut crd_names, mut definitions) = definitions_in(&manifests);
        scopes.extend(definitions.iter().map(|(kind, definition)| (kind.clone(), definition.namespaced())));

        let mut placer = Placer { default_namespace: namespace, stages, order: options.order, scopes };
        let overlays = Overlays::among(&manifests, |manifest| placer.id_of(manifest));
        if !overlays.apply(&mut manifests, &mut problems).is_empty() {
            (crd_names, definitions) = definitions_in(&manifests);
        }
        let mut steps: Steps = manifests.iter().map(|manifest| placer.step(manifest.clone(), manifest.stage)).collect();
        overlays::gather(&mut steps, &mut problems);
        note_other_stages(&mut steps, stages, &mut problems);
        let mut steps =
            Steps::from(merge_duplicates(steps.raw, |step: &Step| (&step.id, &step.manifest), &mut problems));
        for (manifest, stage) in namespaces::implied(&steps, stages, options) {
            steps.push(placer.step(Arc::new(manifest), stage));
        }
        steps.iter_mut().filter(|_| options.create_only).for_each(|step| step.role = step.role.creating_only());
        namespaces::move_to_first_use(&mut steps, stages);

        links::add(&mut steps, &crd_names);
        let mut phases = phase::assign(&mut steps, stages, options);
        links::drop_forward_references(&mut steps);
        links::add_policy_bindings(&mut steps);
        let steps = sort::sort(steps, &phases, stages, &mut problems);
        Error::unless_empty(problems)?;
        phase::add_deletions(&steps, &mut phases);

        let crds = steps.iter_enumerated().filter(|(_, step)| step.id.is(CRD));
        let positions: HashMap<&String, StepId> = crds.map(|(index, step)| (&step.id.name, index)).collect();
        let with_position = |(kind, definition)| {
            let position = *positions.get(crd_names.get(&kind)?)?;
            Some((kind, (position, definition)))
        };
        let definitions = definitions.into_iter().filter_map(with_position).collect();
        Ok(Self {
            steps,
            stages: stages.clone().into(),
            phases,
            definitions,
            scopes: placer.scopes,
            namespace: namespace.to_owned(),
            is_selection: input.is_selection,
        })
    }

    /// The plan for what a bracketed stage writes after it is opened. What it needs of other stages is outside it.
    pub(crate) fn rest_of_stage(
        &self,
        stage: usize,
        options: &PlanOptions,
        written: &[&ObjectId],
    ) -> Result<Self, Error> {
        let steps = self.steps.iter().filter(|step| step.stage == stage && !written.contains(&&step.id));
        let mut manifests = Vec::new();
        for step in steps {
            for manifest in [&step.manifest].into_iter().chain(&step.later_patches) {
                let mut manifest = Manifest::clone(manifest);
                (manifest.stage, manifest.id) = (stage, step.id.clone());
                manifests.push(Arc::new(manifest));
            }
        }
        let alone = |stage: &Stage| Stage { needs: Vec::new(), create_namespace: false, ..stage.clone() };
        let stages = self.stages.iter().map(alone).collect();
        let input = Input { manifests, stages, is_selection: self.is_selection, ..Input::default() };
        let options =
            PlanOptions { create_namespace: false, also_needs: Vec::new(), bracketed: vec![stage], ..*options };
        Self::with_scopes(&input, &self.namespace, &options, self.scopes.clone())
    }

    /// The identity that a manifest of the input has in this plan.
    pub(crate) fn id_of(&self, manifest: &Manifest) -> ObjectId {
        let of_stage = self.stages.get(manifest.stage).and_then(|stage| stage.namespace.as_deref());
        let namespace = manifest.id.namespace.as_deref().or(of_stage).unwrap_or(&self.namespace);
        let is_namespaced = self.scopes.get(&manifest.id.kind) != Some(&false);
        manifest.id.kind.named(is_namespaced.then_some(namespace), &manifest.id.name)
    }

    pub(crate) fn definition(&self, kind: &GroupKind) -> Option<&Definition> {
        self.definitions.get(kind).map(|(_, definition)| definition)
    }

    /// The last phase of the stage that a phase belongs to.
    pub(crate) fn last_phase_of_stage(&self, phase: PhaseId) -> PhaseId {
        phase::last_of(&self.phases, self.phases[phase].stage)
    }

    /// Whether a stage needs another, directly or through others.
    pub(crate) fn stage_follows(&self, later: StageId, earlier: StageId) -> bool {
        let (mut pending, mut seen) = (vec![later], HashSet::new());
        while let Some(stage) = pending.pop() {
            let needs = self.stages.get(stage).into_iter().flat_map(|stage| &stage.needs);
            pending.extend(needs.map(|&need| StageId::from(need)).filter(|&need| seen.insert(need)));
        }
        seen.contains(&earlier)
    }

    /// The phases that do not end without a step: its own, and the last one of each other stage that holds its object.
    pub(crate) fn phases_holding(&self, step: &Step) -> impl Iterator<Item = PhaseId> {
        std::iter::once(step.phase).chain(step.also_in.iter().map(|&stage| phase::last_of(&self.phases, stage)))
    }

    /// Whether the readiness of a step's object is awaited even without `--wait`, because other phases follow.
    pub(crate) fn awaits(&self, step: &Step) -> bool {
        let is_gated = |stage| self.phases[phase::last_of(&self.phases, stage)].gate == PhaseGate::Stage;
        step.stages().any(is_gated) || step.is_awaited
    }

    /// Whether an operation of a phase deletes the step's object again.
    pub(crate) fn may_delete(&self, step: &Step) -> bool {
        let mut ops = self.phases.iter().flat_map(|phase| phase.on_success.iter().chain(&phase.on_failure));
        ops.any(|op| matches!(*op, Op::Delete(own) if self.steps[own].id == step.id))
    }

    /// The name of each object's stage. Empty for an input without stages.
    pub(crate) fn stage_names(&self) -> HashMap<ObjectId, Arc<str>> {
        let names: IndexVec<StageId, Arc<str>> = self.stages.iter().map(|stage| stage.name.as_str().into()).collect();
        self.steps.iter().filter_map(|step| Some((step.id.clone(), names.get(step.stage)?.clone()))).collect()
    }
}

/// Of the steps for one object only the first is kept, so this tells the first about the stages of the others.
fn note_other_stages(steps: &mut Steps, stages: &[Stage], problems: &mut Vec<Problem>) {
    if stages.len() < 2 {
        return;
    }
    let mut firsts = HashMap::new();
    let mut repeats = Vec::new();
    for (index, step) in steps.iter_enumerated().filter(|(_, step)| matches!(step.role, Role::Whole | Role::CreateOnly))
    {
        let first = *firsts.entry((&step.id, step.manifest.timing())).or_insert(index);
        if steps[first].stage != step.stage {
            repeats.push((first, index));
        }
    }
    for (first, repeat) in repeats {
        let (kept, other) = (&steps[first], &steps[repeat]);
        let stage = other.stage;
        if kept.role.creates_only() != other.role.creates_only()
            && stages[kept.stage.index()].create_only != stages[stage.index()].create_only
        {
            let (one, another) = (&stages[kept.stage.index()].name, &stages[stage.index()].name);
            let problem = Problem::new(format!("it is in the stages {one} and {another}, which differ in createOnly"));
            problems.push(other.locate(problem.remedy("remove it from one of them, or give both the same setting")));
        }
        if !kept.also_in.contains(&stage) {
            steps[first].also_in.push(stage);
        }
    }
}

/// The name and the definition of the CRD of each kind that the input defines.
fn definitions_in(manifests: &[Arc<Manifest>]) -> (HashMap<GroupKind, String>, HashMap<GroupKind, Definition>) {
    let (mut names, mut definitions) = (HashMap::new(), HashMap::new());
    for manifest in manifests {
        if let Some(definition) = Definition::of(manifest) {
            // Of two CRDs that claim one kind, the server refuses the later.
            names.entry(definition.kind()).or_insert_with(|| manifest.id.name.clone());
            definitions.entry(definition.kind()).or_insert(definition);
        }
    }
    (names, definitions)
}
