//! The example platform, with the commands of its recipe.

use super::*;

#[test]
fn the_recipe_applies_narrows_diffs_and_inspects_the_example_platform() {
    let site = Site(Case::shared());
    let stand_in = StandIn::start(site.api(), &["shop-staging", "shop-production"]);
    let page = std::fs::read_to_string(project("docs/charts.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Run a platform of charts")).unwrap();
    let blocks: Vec<_> = section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let [settings, install, review, narrow, inspect, production] = blocks[..] else { panic!("{blocks:?}") };
    site.shell(&format!("mkdir examples && cp -r {} examples/", project("examples/platform").display())).exits(0);
    let follow = |block: &str| site.shell(&format!("bootapply() {{ \"$0\" \"$@\"; }}\n{settings}{block}"));
    let get = |environment: &str, group: &str, short: &str| {
        site.find(&format!("{group}/v1/namespaces/shop-{environment}/{short}"))
    };
    let shop = |environment| get(environment, "/apis/apps", "deployments/shop").unwrap()["spec"].clone();
    let session_key = || get("staging", "/api", "secrets/sessions").unwrap()["data"].clone();

    follow(install).exits(0);
    let first_key = session_key();
    assert!(get("staging", "/api", "secrets/database").unwrap()["data"]["DB_PASSWORD"].is_string());
    assert!(get("staging", "/apis/batch", "cronjobs/backup").is_none());
    follow(install).exits(0);
    assert_eq!(stand_in.ran(), ["migrate"]);

    let password = settings.split("DB_PASSWORD=").nth(1).unwrap().split_whitespace().next().unwrap();
    follow(review).exits(1).says("deployment.apps/shop").says("job.batch/migrate").never_says(password);
    follow(narrow).exits(0).never_says("deployment.apps/database");
    assert_eq!(shop("staging")["template"]["spec"]["containers"][0]["image"], "registry.example.com/shop:1.5");
    assert_eq!((stand_in.ran().len(), session_key()), (1, first_key));
    follow(inspect).exits(0).says("chart database 2.1.0").says("release shop (shop-staging): upgraded");

    follow(production).exits(0);
    assert_eq!([&shop("staging")["replicas"], &shop("production")["replicas"]], [1, 3]);
    assert!(get("production", "/apis/batch", "cronjobs/backup").is_some());
}
