//! The order of work: tiers, and what each object needs first. No I/O.

mod order;
mod references;
mod tier;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::json;

pub(crate) use self::references::{claims, webhook_names};
pub use self::tier::Tier;
use crate::error::{Error, Problem};
use crate::id::{GroupKind, ObjectId, is_valid_name};
use crate::kinds::{self, API_SERVICE, NAMESPACE};
use crate::manifest::{Definition, Input, Manifest, merge_duplicates};

/// How to order what follows Namespaces and CRDs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// By [`Tier`], each tier concurrently.
    #[default]
    Tiers,
    /// In load order, one at a time.
    Files,
}

/// What decides a [`Plan`] besides the input.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PlanOptions {
    /// The order.
    pub order: Order,
    /// Create the namespaces that the input needs and does not hold.
    pub create_namespace: bool,
    /// A namespace that is needed though no object of the input is in it.
    pub(crate) also_needs: Option<String>,
}

/// Why one step follows another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Link {
    /// `depends-on`: the other must be ready.
    Declared,
    /// Its Namespace, CRD or APIService, without which it cannot exist.
    Container,
    /// Something that its spec names. This gives way to every other ordering.
    Reference,
}

/// One object's place in a [`Plan`].
#[derive(Clone, Debug)]
pub struct Step {
    pub(crate) id: ObjectId,
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) tier: Tier,
    /// Always earlier steps.
    pub(crate) needs: Vec<(usize, Link)>,
    pub(crate) depends_on: Vec<ObjectId>,
    /// A Namespace that is not in the input.
    pub(crate) implied: bool,
}

impl Step {
    /// The object, in the namespace that it will have.
    pub fn id(&self) -> &ObjectId {
        &self.id
    }

    /// The manifest that it comes from.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Its tier.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// What must be ready first, in the input or outside it.
    pub fn depends_on(&self) -> &[ObjectId] {
        &self.depends_on
    }

    /// The positions in [`Plan::steps`] of all that must be applied first.
    pub fn needs(&self) -> impl Iterator<Item = usize> {
        self.needs.iter().map(|&(index, _)| index)
    }

    pub(crate) fn locate(&self, problem: Problem) -> Problem {
        problem.at(&self.manifest.source).about(&self.id)
    }
}

/// The input in the order in which it is applied.
#[derive(Debug)]
pub struct Plan {
    pub(crate) steps: Vec<Step>,
    /// The input's CRDs by the kind that they define, each with its step.
    pub(crate) definitions: HashMap<GroupKind, (usize, Definition)>,
    /// Whether each kind was taken to be namespaced.
    pub(crate) scopes: HashMap<GroupKind, bool>,
}

impl Plan {
    /// Plans without a cluster. Objects without a namespace get `namespace`, unless their kind is a
    /// cluster-scoped one of Kubernetes or of the input's CRDs.
    ///
    /// # Errors
    /// [`Error::Input`] for a dependency cycle, or for manifests that turn out to be one object and differ.
    pub fn new(input: &Input, namespace: &str, options: &PlanOptions) -> Result<Self, Error> {
        Self::with_scopes(input, namespace, options, HashMap::new())
    }

    /// The steps, each after all that it needs.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub(crate) fn with_scopes(
        input: &Input,
        namespace: &str,
        options: &PlanOptions,
        mut scopes: HashMap<GroupKind, bool>,
    ) -> Result<Self, Error> {
        if !is_valid_name(namespace) {
            return Err(Error::input(
                Problem::new(format!("{namespace:?} is not a namespace's name")).remedy("check -n"),
            ));
        }
        let mut definitions = HashMap::new();
        for manifest in &input.manifests {
            if let Some(definition) = Definition::of(manifest) {
                // Of two CRDs that claim one kind, the server refuses the later.
                definitions.entry(definition.kind()).or_insert((manifest.id.name.clone(), definition));
            }
        }
        scopes.extend(definitions.iter().map(|(kind, (_, definition))| (kind.clone(), definition.namespaced())));

        let mut problems = Vec::new();
        let steps =
            input.manifests.iter().map(|manifest| step(manifest.clone(), namespace, options, &mut scopes)).collect();
        let mut steps = merge_duplicates(steps, |step: &Step| (&step.id, &step.manifest), &mut problems);
        if options.create_namespace {
            for manifest in implied_namespaces(&steps, options.also_needs.as_deref()) {
                steps.push(Step { implied: true, ..step(Arc::new(manifest), namespace, options, &mut scopes) });
            }
        }
        link(&mut steps, |kind| definitions.get(kind).map(|(name, _)| name.as_str()));
        let steps = order::sort(steps, &mut problems);
        Error::unless_empty(problems)?;

        let crds = steps.iter().enumerate().filter(|(_, step)| step.id.is(kinds::CRD));
        let positions: HashMap<_, _> = crds.map(|(index, step)| (step.id.name.clone(), index)).collect();
        let with_position = |(kind, (name, definition))| Some((kind, (*positions.get(&name)?, definition)));
        let definitions = definitions.into_iter().filter_map(with_position).collect();
        Ok(Self { steps, definitions, scopes })
    }

    pub(crate) fn definition(&self, kind: &GroupKind) -> Option<&Definition> {
        self.definitions.get(kind).map(|(_, definition)| definition)
    }
}

fn step(
    manifest: Arc<Manifest>,
    namespace: &str,
    options: &PlanOptions,
    scopes: &mut HashMap<GroupKind, bool>,
) -> Step {
    let mut place = |id: &ObjectId, fallback: &str| {
        let namespaced = *scopes.entry(id.kind.clone()).or_insert_with(|| !kinds::is_cluster_scoped(&id.kind));
        id.kind.named(namespaced.then(|| id.namespace.as_deref().unwrap_or(fallback)), &id.name)
    };
    let id = place(&manifest.id, namespace);
    let beside = id.namespace.as_deref().unwrap_or(namespace);
    let depends_on = manifest.directives.depends_on.iter().map(|dependency| place(dependency, beside)).collect();
    let tier = match Tier::of(&manifest) {
        tier if tier > Tier::Definitions && options.order == Order::Files => Tier::Files,
        tier => tier,
    };
    Step { id, manifest, tier, needs: Vec::new(), depends_on, implied: false }
}

fn implied_namespaces(steps: &[Step], also: Option<&str>) -> Vec<Manifest> {
    let mut needed: BTreeSet<&str> = steps.iter().filter_map(|step| step.id.namespace.as_deref()).chain(also).collect();
    let held = steps.iter().filter(|step| step.id.is(NAMESPACE)).map(|step| step.id.name.as_str());
    for name in held.chain(kinds::SYSTEM_NAMESPACES) {
        needed.remove(name);
    }
    let namespace = |name: &str| {
        let body = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
        let mut manifest = Manifest::synthetic(ObjectId::new(NAMESPACE, None, name), "v1", "--create-namespace", &body);
        manifest.directives.create_only = true;
        manifest
    };
    needed.into_iter().map(namespace).collect()
}

fn link<'a>(steps: &mut [Step], crd_name: impl Fn(&GroupKind) -> Option<&'a str>) {
    let positions: HashMap<&ObjectId, usize> = steps.iter().map(|step| &step.id).zip(0..).collect();
    let needs_of = |(index, step): (usize, &Step)| {
        let kind = &step.id.kind;
        let containers = [
            step.id.namespace.as_deref().map(|name| ObjectId::new(NAMESPACE, None, name)),
            crd_name(kind).map(|name| ObjectId::new(kinds::CRD, None, name)),
            (!kinds::is_built_in(&kind.group) && crd_name(kind).is_none())
                .then(|| ObjectId::new(API_SERVICE, None, &format!("{}.{}", step.manifest.version, kind.group))),
        ];
        let references = references::of(step, steps, &positions);
        let linked = (step.depends_on.iter().map(|id| (id, Link::Declared)))
            .chain(containers.iter().flatten().map(|id| (id, Link::Container)))
            .chain(references.iter().map(|id| (id, Link::Reference)));
        // In file order, a reference to a later file must not move anything.
        let in_order =
            |&(other, link): &(usize, Link)| link != Link::Reference || (steps[other].tier, other) < (step.tier, index);
        let mut needs: Vec<_> =
            linked.filter_map(|(id, link)| Some((*positions.get(id)?, link))).filter(in_order).collect();
        needs.sort_unstable();
        needs.dedup_by_key(|&mut (other, _)| other);
        needs
    };
    let needs: Vec<_> = steps.iter().enumerate().map(needs_of).collect();
    for (step, needs) in steps.iter_mut().zip(needs) {
        step.needs = needs;
    }
}
