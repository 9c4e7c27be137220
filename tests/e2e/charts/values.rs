//! What a chart is made from: its values, variables, and the download of its archive.

use std::sync::atomic::AtomicUsize;

use base64::prelude::*;
use testbed::http::Server;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

const ALL_VALUES: &str = "all: {{ toJson .Values | quote }}";

fn rendered_values(site: &Site, flags: &str) -> Value {
    let items = site.run(&format!("render p -o json {flags}")).items();
    serde_json::from_str(items[0]["data"]["all"].as_str().unwrap()).unwrap()
}

/// Serves the site's chart from a repository, whose first `faults` answers are 503.
fn publish(site: &Site, faults: usize) -> (Server, String) {
    let (root, asked) = (site.file("repo"), AtomicUsize::new(0));
    let server = Server::answering(0, None, move |path, _| match std::fs::read(root.join(&path[1..])) {
        _ if asked.fetch_add(1, Ordering::Relaxed) < faults => (503, Vec::new()),
        Ok(bytes) => (200, bytes),
        Err(_) => (404, Vec::new()),
    });
    let url = format!("http://127.0.0.1:{}", server.port);
    site.helm("package p/chart -d repo").exits(0);
    site.helm(&format!("repo index repo --url {url}")).exits(0);
    (server, url)
}

/// `answer` takes a request's head, and gives a status with any headers, and a body.
fn serve(answer: impl Fn(&str) -> (String, Vec<u8>) + Send + Sync + 'static) -> Server {
    let answer = Arc::new(answer);
    Server::tcp(("127.0.0.1", 0), move |mut stream| {
        let answer = answer.clone();
        async move {
            let mut request = [0; 8192];
            let length = stream.read(&mut request).await.unwrap_or(0);
            let (head, body) = answer(&String::from_utf8_lossy(&request[..length]));
            let head = format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(&[head.as_bytes(), &body].concat()).await;
        }
    })
}

#[test]
fn files_maps_and_commands_are_merged_in_order_with_their_variables_replaced() {
    let site = Site::of(Case::offline(), &[config_map("c", ALL_VALUES)]);
    site.write("p/chart/values.yaml", "dropped: default\n");
    site.write("p/values.yaml", "a: {text: '${TEXT}', kept: 1, b: file}\ncount: ${COUNT}\n");
    site.source("{chart: chart, values: [values.yaml, {a: {b: map, c: map}, dropped: null}, {command: [echo, 'a: {c: printed}']}]}");
    site.run("render p").exits(2).says("bootapply.yaml:3").says("--allow-commands");
    let values = rendered_values(&site, "--allow-commands --var TEXT=a:#b --var COUNT=2 --strict-vars");
    assert_eq!(values["a"], json!({ "text": "a:#b", "kept": 1, "b": "map", "c": "printed" }));
    assert_eq!((&values["count"], &values["dropped"]), (&json!(2), &Value::Null));
    site.run("render p --allow-commands --strict-vars").exits(2).says("values.yaml:1");
}

#[test]
fn values_whose_json_is_a_multiple_of_4096_bytes_reach_the_chart() {
    let optional = format!("{{{{ if .Values.pad }}}}\n{}{{{{ end }}}}\n", secret("optional", ""));
    let site = Site::new(&[config_map("c", "length: '{{ .Values.pad | default \"\" | len }}'"), optional]);
    for size in [4095, 4096, 8192] {
        let length = size - json!({ "pad": "" }).to_string().len();
        site.write("p/values.yaml", &format!("pad: {}\n", "x".repeat(length)));
        site.run(&format!("apply p {PRUNE}")).exits(0);
        assert!(site.has("secrets/optional"), "{size}");
        assert_eq!(site.data("configmaps/c")["length"], length.to_string());
    }
}

#[test]
fn values_that_are_encrypted_or_no_mapping_are_refused_with_their_line() {
    let site = Site::of(Case::offline(), &[config_map("c", "")]);
    for (values, message) in [
        (
            "a: 1\nb: ENC[AES256_GCM,data:bm8=,iv:AA,tag:AA,type:str]\n",
            "values.yaml:2: these values are encrypted with sops",
        ),
        ("- a\n", "values.yaml:1: the values are a list"),
    ] {
        site.write("p/values.yaml", values);
        site.run("plan p").exits(2).says(message);
    }
    site.source("{chart: chart, values: [{command: ['false']}]}")
        .run("plan p --allow-commands")
        .exits(2)
        .says("false failed");
    site.source("{chart: chart, values: [absent.yaml]}").run("plan p").exits(2).says("absent.yaml: cannot be read");
}

#[test]
fn values_reach_helm_through_neither_its_arguments_nor_a_file() {
    let site = Site::new(&[config_map("c", ALL_VALUES)]);
    let helm = testbed::binaries::find("helm");
    let spy = format!(
        "#!/bin/sh\n{{ echo \"$@\"; env; grep -r '' \"$TMPDIR\"; stat -c 'mode %a' \"$TMPDIR\"/*; }} >> seen\nexec {} \"$@\"\n",
        helm.display()
    );
    site.write("bin/helm", &spy);
    site.source("{chart: chart, values: [{password: not-for-others}]}");
    site.0
        .shell("chmod +x bin/helm && mkdir tmp && TMPDIR=$PWD/tmp PATH=$PWD/bin:$PATH $0 apply p && rmdir tmp")
        .exits(0);
    let seen = std::fs::read_to_string(site.file("seen")).unwrap();
    assert!(site.data("configmaps/c")["all"].as_str().unwrap().contains("not-for-others"));
    assert!(
        seen.contains("--values=-")
            && !seen.contains("not-for-others")
            && !seen.contains(site.plane().token(User::Admin))
    );
    assert_eq!(seen.lines().filter(|line| line.starts_with("mode ")).collect::<HashSet<_>>(), ["mode 700"].into());
}

#[test]
fn only_a_chart_in_a_directory_has_variables_replaced_in_its_own_text() {
    let site = Site::of(Case::offline(), &[config_map("c", "own: '${PW}', given: '{{ .Values.given }}'")]);
    site.write("p/values.yaml", "given: ${PW}\n");
    site.write("p/plain.yaml", &config_map("c", "own: '${PW}', given: x"));
    site.helm("package p/chart -d p").exits(0);
    for (source, own) in [
        ("chart: chart, values: [values.yaml]", "x"),
        ("chart: chart, values: [values.yaml], variables: false", "${PW}"),
        ("chart: web-1.2.3.tgz, values: [values.yaml]", "${PW}"),
        ("path: plain.yaml, variables: false", "${PW}"),
    ] {
        site.source(&format!("{{{source}}}"));
        let _ = std::fs::remove_dir_all(site.file("frozen"));
        site.run("render p --output-dir frozen --var PW=x --strict-vars").exits(0);
        for path in ["p", "frozen"] {
            let items = site.run(&format!("render {path} -o json --var PW=x --strict-vars")).items();
            assert_eq!(items[0]["data"], json!({ "own": own, "given": "x" }), "{path}, {source}");
        }
    }
}

#[test]
fn a_download_is_retried_and_pinned_by_its_checksum() {
    let site = Site::of(Case::offline(), &[config_map("c", "")]);
    let (_server, url) = publish(&site, 2);
    let checksum = testbed::binaries::sha256(&std::fs::read(site.file("repo/web-1.2.3.tgz")).unwrap());
    let plan = |keys: &str| site.source(&format!("{{chart: web, repo: '{url}', {keys}}}")).run("plan p");
    plan(&format!("version: 1.2.3, sha256: {checksum}")).exits(0).never_says("has no version");
    plan(&format!("version: 1.2.3, sha256: {}", "f".repeat(64))).exits(2).says("the checksum is wrong").says(&checksum);
    plan("version: 9.9.9").exits(2).says("9.9.9").never_says("waiting for <chart web>: its repository");
    plan("").exits(0).says("this chart has no version");
    site.source(&format!("{{chart: chart, sha256: {checksum}}}")).run("plan p").exits(2).says("is a directory");
}

#[test]
fn a_repositorys_password_is_not_among_helms_arguments() {
    let site = Site::of(Case::offline(), &[config_map("c", "")]);
    let (_server, url) = publish(&site, 0);
    let helm = testbed::binaries::find("helm");
    site.write("bin/helm", &format!("#!/bin/sh\necho \"$@\" >> seen\nexec {} \"$@\"\n", helm.display()));
    site.source(&format!("{{chart: web, version: 1.2.3, repo: '{}'}}", url.replace("://", "://user:pa55word@")));
    site.0
        .shell("chmod +x bin/helm && PATH=$PWD/bin:$PATH $0 plan p && cat seen")
        .exits(0)
        .says("pull")
        .never_says("pa55word");
}

#[test]
fn a_private_repository_is_retried_and_its_error_has_the_cause_but_no_credential() {
    let site = Site::of(Case::offline(), &[config_map("c", "")]);
    let (_server, url) = publish(&site, 2);
    let plan = |url: &str| {
        site.source(&format!("{{chart: web, version: 1.2.3, repo: '{url}'}}")).run("plan p --missing-timeout 0s")
    };
    site.source(&format!("{{chart: web, version: 1.2.3, repo: '{}'}}", url.replace("://", "://user:pa55word@")));
    site.run("plan p").exits(0).never_says("pa55word");

    let refusing = Server::answering(0, None, |_, _| (401, Vec::new()));
    for form in ["user:pa55word@HOST", "pa55word@HOST", "HOST?token=pa55word"] {
        for (port, cause) in [(refusing.port, "401"), (1, "connection refused")] {
            let url = format!("http://{}", form.replace("HOST", &format!("127.0.0.1:{port}")));
            plan(&url).exits(2).says(cause).never_says("pa55word");
        }
    }
    plan("http://user:pa55word/x@127.0.0.1:1").exits(2).says("malformed").never_says("pa55word");
}

#[test]
fn a_repositorys_index_is_fetched_once_for_all_its_charts() {
    let site = Site::of(Case::offline(), &[config_map("'{{ .Release.Name }}'", "")]);
    site.shell("helm package p/chart -d repo && helm repo index repo").exits(0);
    let (root, asked) = (site.file("repo"), Arc::new(AtomicUsize::new(0)));
    let count = asked.clone();
    let server = Server::answering(0, None, move |path, _| {
        count.fetch_add(usize::from(path == "/index.yaml"), Ordering::Relaxed);
        (200, std::fs::read(root.join(&path[1..])).unwrap())
    });
    let source =
        |(release, end)| format!("{{chart: web, release: {release}, repo: 'http://127.0.0.1:{}{end}'}}", server.port);
    site.source(&[("a", ""), ("b", ""), ("c", "/")].map(source).join(", "));
    assert_eq!((site.run("render p -o json").items().len(), asked.load(Ordering::Relaxed)), (3, 1));
}

#[test]
fn a_registry_is_a_repo_too_and_is_retried() {
    let site = Site::of(Case::offline(), &[config_map("c", "")]);
    site.helm("package p/chart").exits(0);
    let blobs = [br#"{"name":"web","version":"1.2.3"}"#.to_vec(), std::fs::read(site.file("web-1.2.3.tgz")).unwrap()];
    let digest = |blob: &[u8]| format!("sha256:{}", testbed::binaries::sha256(blob));
    let describe = |kind: &str, blob: &[u8]| json!({ "mediaType": format!("application/vnd.cncf.helm.{kind}"), "digest": digest(blob), "size": blob.len() });
    let (config, layer) = (describe("config.v1+json", &blobs[0]), describe("chart.content.v1.tar+gzip", &blobs[1]));
    let manifest = json!({ "schemaVersion": 2, "config": config, "layers": [layer] }).to_string().into_bytes();
    let is_up = Arc::new(AtomicBool::new(false));
    let own = is_up.clone();
    let server = serve(move |request| {
        let blob = blobs.iter().find(|blob| request.contains(&digest(blob)));
        let (status, body) = match blob {
            _ if !own.load(Ordering::Relaxed) => ("503 Service Unavailable\r\nretry-after: 0", Vec::new()),
            _ if !request.contains(&BASE64_STANDARD.encode("user:pa55/word")) => {
                ("401 Unauthorized\r\nwww-authenticate: Basic realm=\"charts\"", Vec::new())
            }
            Some(blob) => ("200 OK", blob.clone()),
            None if request.contains("/v2/charts/web/manifests/") => {
                ("200 OK\r\ncontent-type: application/vnd.oci.image.manifest.v1+json", manifest.clone())
            }
            None => ("404 Not Found", Vec::new()),
        };
        (format!("{status}\r\ndocker-content-digest: {}", digest(&body)), body)
    });
    let with = |login: &str, is_plain: bool| {
        let repo = format!("oci://{login}@127.0.0.1:{}/charts/", server.port);
        site.source(&format!("{{chart: web, repo: '{repo}', version: 1.2.3, plainHttp: {is_plain}}}"))
    };
    let mut running = Running::start(&mut with("user:pa55%2Fword", true).command("plan p"));
    running.awaits("its repository cannot be reached");
    is_up.store(true, Ordering::Relaxed);
    running.finish().exits(0).never_says("pa55");
    with("user:pa55", true).run("plan p").exits(2).says("401").never_says("pa55");
    with("pa55", true).run("plan p").exits(2).says("no password").never_says("pa55");
    // Helm 3.19 reaches this registry without the flag too, and Helm 4 does not.
    let pull = format!("pull oci://127.0.0.1:{}/charts/web:1.2.3 --username user --password pa55/word", server.port);
    let (code, message) = if site.helm(&pull).all().contains("HTTPS") { (2, "HTTPS") } else { (0, "1 object") };
    with("user:pa55%2Fword", false).run("plan p").exits(code).says(message).never_says("pa55");
}

#[test]
fn an_archive_that_is_labelled_as_encoded_with_gzip_stays_as_it_comes() {
    let site = Site::of(Case::offline(), &[config_map("c", "")]);
    site.helm("package p/chart").exits(0);
    let archive = std::fs::read(site.file("web-1.2.3.tgz")).unwrap();
    let checksum = testbed::binaries::sha256(&archive);
    let server = serve(move |_| ("200 OK\r\ncontent-encoding: gzip".to_owned(), archive.clone()));
    for query in ["", "?signature=abc"] {
        let url = format!("http://127.0.0.1:{}/web-1.2.3.tgz{query}", server.port);
        site.source(&format!("{{chart: '{url}', sha256: '{checksum}'}}")).run("plan p").exits(0);
    }
}

#[test]
fn a_range_of_versions_gets_the_warning_that_no_version_gets() {
    let site = Site::of(Case::offline(), &[config_map("c", "")]);
    let (_server, url) = publish(&site, 0);
    let plan =
        |version| site.source(&format!("{{chart: web, repo: '{url}', version: '{version}'}}")).run("plan p").exits(0);
    for range in ["^1.2.3", "1.2", "1.2.x", "1.0.0 - 2.0.0", "1.0.0-rc.1||1.2.3"] {
        plan(range).says("this chart has no version, only a range");
    }
    for exact in ["v1.2.3", "=1.2.3", "1.2.3+build"] {
        plan(exact).never_says("has no version");
    }
}

#[test]
fn a_forgotten_variable_in_the_values_does_not_become_a_packaged_charts_password() {
    let site = Site::of(Case::offline(), &[secret("s", "own: '${OWN}', given: '{{ .Values.given }}'")]);
    site.helm("package p/chart -d p").exits(0);
    site.source("{chart: web-1.2.3.tgz, values: [{given: '${PW}'}]}");
    site.run("render p").exits(2).says("${PW}").never_says("${OWN}");
    site.run("render p --var PW=x").exits(0).says("${OWN}");
}

#[test]
fn a_variable_keeps_its_digits_through_helm() {
    let site = Site::of(Case::offline(), &[config_map("c", "image: 'app:{{ .Values.tag }}'")]);
    site.write("p/values.yaml", "tag: ${TAG}\n");
    site.source("{chart: chart, values: [values.yaml]}");
    for tag in ["1.30", "999999", "20240101"] {
        let items = site.run(&format!("render p -o json --var TAG={tag}")).items();
        assert_eq!(items[0]["data"]["image"], format!("app:{tag}"));
    }
}

#[test]
fn a_value_that_is_read_as_a_tag_is_refused_and_helms_release_with_one_still_opens() {
    let site = Site::new(&[object("v1", "ConfigMap", "c", "data:\n  p: {{ .Values.p }}")]);
    site.write("p/chart/values.yaml", "p: '!Xy7pass'\n");
    site.source("{chart: chart, release: web}");
    site.run("apply p").exits(2).says("leaves no value").never_says("Xy7pass");
    site.helm("install web p/chart").exits(0);
    site.write("p/chart/values.yaml", "p: mended\n");
    site.run("apply p").exits(0);
    assert_eq!(site.get("configmaps/c")["data"]["p"], "mended");
}
