//! Applies one directory to a fresh control plane, and then again.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use testbed::{ControlPlane, Lag};

use crate::measure::{self, Measured, Phase, SETTLE, Sample};
use crate::tool::{CommandLine, Contender, Tool};
use crate::{floor, input};

#[derive(Clone)]
pub struct Directory {
    pub path: PathBuf,
    pub round_trip: Duration,
    pub bits_per_second: Option<u64>,
    /// Other people's ConfigMaps, in the same namespace.
    pub bystanders: usize,
    /// Threads that spin during the first run.
    pub busy_loops: usize,
    /// The runs that are measured. An unmeasured first run does not go through the slow link.
    pub phases: &'static [Phase],
    /// Whether bootapply keeps the objects in a set, and prunes it.
    pub prunes: bool,
}

impl Directory {
    pub fn on_loopback(path: PathBuf) -> Self {
        let phases = &[Phase::First, Phase::Again];
        Self {
            path,
            round_trip: Duration::ZERO,
            bits_per_second: None,
            bystanders: 0,
            busy_loops: 0,
            phases,
            prunes: false,
        }
    }

    pub fn measure(&self, contender: &Contender) -> Measured {
        let objects = input::objects(&self.path);
        let measures_first = self.phases.contains(&Phase::First);
        let is_bootapply = matches!(contender.tool, Tool::Bootapply | Tool::Before);
        if self.prunes && !is_bootapply {
            return Ok(Vec::new());
        }
        if contender.tool == Tool::Floor {
            if !measures_first {
                return Ok(Vec::new());
            }
            // On a narrow link, the floor is the time that the objects' JSON alone takes to cross it.
            if let Some(bits_per_second) = self.bits_per_second {
                let bytes: usize = objects.iter().map(|object| object.to_string().len()).sum();
                let transfer = Duration::from_secs_f64(bytes as f64 * 8.0 / bits_per_second as f64);
                return Ok(vec![(Phase::First, Sample::lasting(transfer))]);
            }
        }

        let plane = ControlPlane::up();
        let paths = testbed::paths_of(&plane.api, &objects, "default");
        let bystanders = input::config_maps("bystander", self.bystanders, 5);
        floor::apply(&plane.api, &bystanders, &testbed::paths_of(&plane.api, &bystanders, "default"));
        let link = self.link(&plane);
        let url = link.as_ref().map_or(plane.api.url.clone(), |link| format!("https://127.0.0.1:{}", link.port));
        let mut linked_api = plane.api.clone();
        linked_api.url.clone_from(&url);
        sleep(SETTLE);

        let first = measure::beside_busy_loops(self.busy_loops, || {
            if contender.tool == Tool::Floor {
                return measure::counting(&plane, || Ok(Sample::lasting(floor::apply(&linked_api, &objects, &paths))));
            }
            let url = if measures_first { &url } else { &plane.api.url };
            measure::commands(&plane, url, &self.recipe(contender, Phase::First, &plane))
        })?;
        if let absent @ [example, ..] = &testbed::absent(&plane.api, &paths)[..] {
            return Err(format!("{} objects are missing, such as {example}", absent.len()));
        }

        let mut samples = Vec::from_iter(measures_first.then_some((Phase::First, first)));
        if self.phases.contains(&Phase::Again) {
            sleep(SETTLE);
            let again = if contender.tool == Tool::Floor {
                let read = || Ok(Sample::lasting(floor::read(&linked_api, &objects, &paths, self.bystanders > 0)));
                measure::counting(&plane, read)?
            } else {
                measure::commands(&plane, &url, &self.recipe(contender, Phase::Again, &plane))?
            };
            samples.push((Phase::Again, again));
        }
        if self.phases.contains(&Phase::RoundTrips) && is_bootapply {
            samples.extend(measure::round_trips(&plane, &self.recipe(contender, Phase::Again, &plane))?);
        }
        Ok(samples)
    }

    fn link(&self, plane: &ControlPlane) -> Option<Lag> {
        match self.bits_per_second {
            Some(bits_per_second) => Some(Lag::limited(plane.port, bits_per_second, self.round_trip)),
            None if self.round_trip.is_zero() => None,
            None => Some(Lag::start("127.0.0.1", plane.port, self.round_trip)),
        }
    }

    /// The quickest commands with which a program does the job.
    fn recipe(&self, contender: &Contender, phase: Phase, plane: &ControlPlane) -> Vec<CommandLine> {
        const KUBECTL_APPLY: &str = "apply --server-side -R -f";
        if contender.tool == Tool::Kubectl && phase == Phase::First {
            let sorted = input::sort_for_kubectl(&self.path, &plane.file(""));
            if let Some(definitions) = &sorted.definitions {
                return vec![
                    contender.command_on(KUBECTL_APPLY, definitions),
                    contender.command_on("wait --for condition=Established -f", definitions),
                    contender.command_on(KUBECTL_APPLY, &sorted.rest),
                ];
            }
        }
        let words = match contender.tool {
            Tool::Kubectl => KUBECTL_APPLY,
            Tool::Kapp => "deploy --yes --app bench --wait=false -f",
            _ if self.prunes => "apply --applyset bench --prune",
            _ => "apply",
        };
        vec![contender.command_on(words, &self.path)]
    }
}
