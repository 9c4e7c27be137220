//! Any bytes either load or are refused with a place; what loads is planned, and reads back the same.

#![no_main]

use bootapply::{Deadlines, Error, Input, LoadOptions, Plan, PlanOptions, Run, Sources};

fn load(bytes: &[u8], options: &LoadOptions) -> Result<Input, Error> {
    let sources = Sources::new().text("fuzz.yaml", String::from_utf8_lossy(bytes));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { bootapply::load_sources(sources, options, &Run::new(Deadlines::default(), drop)).await })
}

fn bodies(input: &Input) -> Vec<&str> {
    input.manifests().map(|manifest| manifest.json()).collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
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
