//! The checks of a custom resource against its CRD's schema.

use crate::support::*;

fn with_spec(properties: &str) -> String {
    crd(&format!("properties: {{spec: {{type: object, properties: {{{properties}}}}}}}"))
}

#[test]
fn a_dry_run_under_a_new_crd_judges_each_value_as_the_server_does() {
    let text = "{type: string}";
    let pair = format!("type: object, properties: {{a: {text}, b: {text}}}");
    let cases = [
        (r"type: string, pattern: '^[^\w]+$'".to_owned(), "é", "e"),
        (r"type: string, pattern: '^[a&&b]\d$'".to_owned(), "'&1'", "'&٣'"),
        (format!("type: object, maxProperties: 1, additionalProperties: {text}"), "{a: x}", "{a: x, b: x}"),
        (
            "type: object, minProperties: 2, properties: {a: {type: string, default: x}, b: {type: string}}".to_owned(),
            "{b: x}",
            "{}",
        ),
        (format!("{pair}, oneOf: [{{required: [a]}}, {{required: [b]}}]"), "{a: x}", "{a: x, b: x}"),
        (format!("{pair}, anyOf: [{{required: [a]}}, {{required: [b]}}]"), "{a: x, b: x}", "{}"),
        (format!("{pair}, not: {{required: [a, b]}}"), "{b: x}", "{a: x, b: x}"),
        ("type: integer, allOf: [{minimum: 1}, {multipleOf: 5}]".to_owned(), "10", "7"),
        ("type: number, enum: [1.0, 2.5]".to_owned(), "1", "2"),
        (format!("type: array, x-kubernetes-list-type: set, items: {text}"), "[a, b]", "[a, a]"),
    ];
    let (mut properties, mut widgets) = (Vec::new(), Vec::new());
    for (index, (schema, valid, invalid)) in cases.iter().enumerate() {
        properties.push(format!("f{index}: {{{schema}}}"));
        widgets.push(widget(&format!("valid-{index}"), &format!("f{index}: {valid}")));
        widgets.push(widget(&format!("invalid-{index}"), &format!("f{index}: {invalid}")));
    }
    let case = Case::shared();
    case.input(&[with_spec(&properties.join(", ")), widgets.concat()]);
    for command in ["apply in.yaml --dry-run -o json", "apply in.yaml -o json"] {
        let events = case.run(command).exits(1).events();
        let failed = events.iter().filter(|event| event["event"] == "object" && event["outcome"] == "failed");
        let mut failed: Vec<_> = failed.map(|event| event["object"]["name"].as_str().unwrap()).collect();
        failed.sort_unstable();
        assert_eq!(failed, (0..cases.len()).map(|index| format!("invalid-{index}")).collect::<Vec<_>>(), "{command}");
    }
}

#[test]
fn a_required_field_may_be_another_managers() {
    let case = Case::shared();
    let properties = "properties: {a: {type: string}, b: {type: string}}";
    case.apply(&[crd(&format!("properties: {{spec: {{type: object, required: [a], {properties}}}}}"))], "").exits(0);
    let metadata = json!({ "name": "w" });
    case.create("widgets", json!({ "apiVersion": case.expand("$NS.example.com/v1"), "kind": "Widget", "metadata": metadata, "spec": { "a": "x" } }));
    case.input(&[widget("w", "b: x")]).run("diff in.yaml --read-only").exits(1).says("+  b: x");
}

#[test]
fn a_crd_that_an_earlier_stage_upgraded_is_read_again() {
    let case = Case::shared();
    case.apply(&[with_spec("old: {type: string}")], "").exits(0);
    let (late, gate) = (widget("late", "new: x").depending_on("batch/namespaces/$NS/Job/upgrade"), job("upgrade", ""));
    let running = case.input(&[widget("early", "old: x"), gate, late]).spawn("apply in.yaml");
    eventually("the first Widget", || case.find("widgets/early"));
    case.write("crd.yaml", &with_spec("old: {type: string}, new: {type: string}"));
    case.write("probe.yaml", &widget("probe", "new: x"));
    case.shell("cat crd.yaml probe.yaml | $0 apply -").exits(0);
    let done = |name: &str| json!({ "type": name, "status": "True" });
    let (time, conditions) = ("2020-01-01T00:00:00Z", [done("SuccessCriteriaMet"), done("Complete")]);
    case.set_status(
        "jobs/upgrade",
        json!({ "startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions }),
    );
    running.finish().exits(0);
    assert_eq!(case.get("widgets/late")["spec"]["new"], "x");
}
