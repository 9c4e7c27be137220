//! Any bytes either load or are refused with a place; what loads is planned, and reads back the same.

#![no_main]

use bootapply::{Error, Input, LoadOptions, Plan, PlanOptions};

fn load(bytes: &[u8], options: &LoadOptions) -> Result<Input, Error> {
    let path = std::env::temp_dir().join(format!("bootapply-fuzz-{}.yaml", std::process::id()));
    std::fs::write(&path, bytes).unwrap();
    bootapply::load(&[path], options)
}

fn bodies(input: &Input) -> Vec<&str> {
    input.manifests().map(|manifest| manifest.json()).collect()
}

/// libFuzzer's hook aborts on any panic, even one in the YAML parser, which the loader turns into an error.
fn spare_the_parser() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| place.file().contains("libyaml-safer")) {
            abort(panic);
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: spare_the_parser(), |bytes: &[u8]| {
    let mut plain = LoadOptions::default();
    plain.allow_empty = true;
    let mut adapted = plain.clone();
    adapted.variables = vec![("A".into(), "1".into())];
    adapted.images = vec![("docker.io/".into(), "mirror.test/".into())];
    adapted.image_pull_secrets = vec!["pull".into()];
    match load(bytes, &adapted) {
        Ok(input) => {
            let _ = Plan::new(&input, "default", &PlanOptions::default());
            let yaml: String = input.manifests().map(|manifest| format!("---\n{}", manifest.yaml())).collect();
            assert_eq!(bodies(&load(yaml.as_bytes(), &plain).unwrap()), bodies(&input));
        }
        Err(Error::Input(problems)) => assert!(problems.iter().all(|problem| problem.source.is_some()), "{problems:?}"),
        Err(other) => panic!("{other}"),
    }
});
