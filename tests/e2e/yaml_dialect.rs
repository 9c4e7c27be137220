//! Files are read as kubectl reads them, and what `render` prints reads back the same in both.

use std::fs;

use fastrand::Rng;

use crate::support::*;

/// A whole number is the same to the server however it is written.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Number(number) if !number.is_i64() => {
            let float = number.as_f64().unwrap();
            if float.fract() == 0.0 && float.abs() < 9e18 { json!(float as i64) } else { json!(float) }
        }
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(members) => members.iter().map(|(key, member)| (key.clone(), canonical(member))).collect(),
        other => other.clone(),
    }
}

#[test]
fn every_recorded_case_is_read_as_recorded_and_reads_back() {
    let case = Case::offline();
    let files = fs::read_dir(project("testdata/dialect")).unwrap().map(|entry| entry.unwrap().path());
    let inputs: Vec<_> = files.filter(|path| path.to_string_lossy().contains(".input.")).collect();
    assert!(inputs.len() > 100);
    for input in inputs {
        let name = input.file_name().unwrap().to_str().unwrap();
        let expected = |suffix| input.with_file_name(format!("{}.expected.{suffix}", name.split('.').next().unwrap()));
        let ran = run(case.command("render --allow-empty -o json").arg(&input));
        let is_located =
            ran.stderr.split_once(&format!("{name}:")).is_some_and(|(_, rest)| rest.starts_with(char::is_numeric));
        assert!(is_located || !expected("error").exists() && !expected("warning").exists(), "{name}: {}", ran.stderr);
        if expected("error").exists() {
            ran.exits(2);
            continue;
        }
        let (items, wanted) = (ran.items(), serde_json::from_slice(&fs::read(expected("json")).unwrap()).unwrap());
        assert_eq!(canonical(&json!(items)), canonical(&wanted), "{name}");
        fs::write(case.file("again.yaml"), run(case.command("render --allow-empty").arg(&input)).stdout).unwrap();
        assert_eq!(case.run("render again.yaml --allow-empty -o json").items(), items, "{name}");
    }
}

fn scalar(rng: &mut Rng) -> String {
    let pieces = "0 0 1 1 7 8 9 00 12 59 2001-02-03 . . _ - + e E e+ 0x 0X 0o 0b F a : T Z ~ = y N on Off yes NO true False null Null inf nan \
        9223372036854775807 18446744073709551615";
    let pieces: Vec<_> = pieces.split_whitespace().collect();
    let text: String = (0..rng.usize(1..5)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
    // Syntax, and the numbers that JSON lacks, are errors in both.
    let is_refused = text == "-" || text.ends_with(':') || text.ends_with(".inf") || text.ends_with(".nan");
    if is_refused { scalar(rng) } else { text }
}

fn text(rng: &mut Rng) -> String {
    let pieces = [
        " ", " ", "\n", "\n", "\t", "\r", "#", ": ", "- ", "---", "...", "'", "\"", "\\", "|", ">", "&a", "*a", "!",
        "%", "{", "]", ",", "? ", "<<", "é", "😀", "\u{85}", "\u{a0}", "\u{2028}", "\u{1b}", "\u{feff}",
    ];
    (0..rng.usize(..6))
        .map(|_| if rng.u8(..3) == 0 { scalar(rng) } else { pieces[rng.usize(..pieces.len())].to_owned() })
        .collect()
}

fn read_by_both(case: &Case, file: &str) -> [Value; 2] {
    let ours = case.run(&format!("render {file} -o json")).items().remove(0);
    let theirs = case.kubectl(&format!("annotate --local -f {file} a=b -o json")).exits(0).stdout;
    [&ours["values"], &serde_json::from_str::<Value>(&theirs).unwrap()["values"]].map(canonical)
}

#[test]
fn generated_scalars_are_read_as_kubectl_reads_them() {
    for mut rng in seeds() {
        let (case, scalars) = (Case::offline(), Vec::from_iter((0..5000).map(|_| scalar(&mut rng))));
        case.input(&[object("example.com/v1", "Sample", "s", &format!("values:\n- {}", scalars.join("\n- ")))]);
        let [ours, theirs] = read_by_both(&case, "in.yaml");
        for (index, scalar) in scalars.iter().enumerate() {
            assert_eq!(ours[index], theirs[index], "{scalar}");
        }
    }
}

#[test]
fn generated_strings_survive_render_here_and_in_kubectl() {
    for mut rng in seeds() {
        let (case, values) =
            (Case::offline(), Vec::from_iter((0..3000).map(|_| json!({ text(&mut rng): text(&mut rng) }))));
        case.write(
            "in.json",
            &json!({ "apiVersion": "example.com/v1", "kind": "Sample", "metadata": { "name": "s" }, "values": values })
                .to_string(),
        );
        case.shell("$0 render in.json > out.yaml").exits(0);
        for read in read_by_both(&case, "out.yaml") {
            values.iter().enumerate().for_each(|(index, value)| assert_eq!(read[index], *value));
        }
    }
}

#[test]
fn damaged_files_load_or_are_refused_with_a_place() {
    for mut rng in seeds() {
        let (case, original) = (Case::offline(), fs::read(project("examples/job.yaml")).unwrap());
        for index in 0..300 {
            let (mut bytes, at) = (original.clone(), rng.usize(..original.len() - 8));
            bytes.splice(
                at..at + rng.usize(..8),
                if rng.u8(..8) == 0 { vec![rng.u8(..)] } else { text(&mut rng).into() },
            );
            fs::write(case.file(&format!("{index}.yaml")), bytes).unwrap();
        }
        let events = case.run("plan . -o json").exits(2).events();
        assert!(
            events
                .iter()
                .filter(|event| event["event"] == "error")
                .all(|error| error["line"].is_u64() && error["remedy"].is_string()),
            "{events:?}"
        );
    }
}
