//! Which of a chart's files are read, and what is refused before any render.

use super::*;

fn offline() -> Site {
    Site::of(Case::offline(), &[config_map("c", "")])
}

/// What the frozen copy says of the chart's release.
fn frozen_release(site: &Site) -> Value {
    let _ = std::fs::remove_dir_all(site.file("frozen"));
    site.run("render p --output-dir frozen --namespace own").exits(0);
    let files = std::fs::read_dir(site.file("frozen")).unwrap().map(|entry| std::fs::read(entry.unwrap().path()));
    let mut descriptions = files.filter_map(|bytes| serde_json::from_slice::<Value>(&bytes.unwrap()).ok());
    descriptions.find_map(|description| description.get("release").cloned()).unwrap()
}

#[test]
fn the_files_that_count_are_those_that_helm_loads() {
    const FILES: [&str; 12] = [
        "a.txt",
        "b.txt",
        "é.txt",
        "!.txt",
        "{a,b}.txt",
        "sub/a.txt",
        "sub/deep/a.txt",
        "deep",
        "docs/sub/b.md",
        "templates/.all.yaml.swp",
        "templates/.hidden/a.yaml",
        "charts/_old/a.txt",
    ];
    let site = offline();
    let listing = "files: '{{ range $name, $_ := .Files }} {{ $name }} {{ end }}'";
    site.templates(&[config_map("c", listing)]);
    for rules in [
        "# **\n\n  a.txt  \r\n",
        "\u{feff}/a.txt\ndeep/\n",
        "sub/*.txt\n{a,b}.txt\n",
        "?.txt\n",
        "[!a].txt\ndocs/sub\n",
        "[^a-b].txt\n\\deep\n",
        "![Cta]*\n",
    ] {
        site.write("p/chart/.helmignore", rules);
        FILES.iter().for_each(|name| site.write(&format!("p/chart/{name}"), "1"));
        let (loaded, digest) = (site.helm("template p/chart").exits(0).all(), frozen_release(&site)["digest"].clone());
        let read = FILES.into_iter().filter(|name| loaded.contains(&format!(" {name} ")));
        // Clusters and frozen copies store the digest, so its form is fixed too.
        let checksum = |name: &str| testbed::binaries::sha256(&std::fs::read(site.file("p/chart").join(name)).unwrap());
        let own = ["Chart.yaml", "templates/all.yaml"]
            .into_iter()
            .chain(loaded.contains(" .helmignore ").then_some(".helmignore"));
        let mut names: Vec<_> = read.chain(own).collect();
        names.sort();
        let lines: String = names.iter().map(|name| format!("{} {name}\n", checksum(name))).collect();
        let input = json!([testbed::binaries::sha256(lines.as_bytes()), { "tag": 1 }]);
        assert_eq!(digest, testbed::binaries::sha256(input.to_string().as_bytes()), "{rules:?}");
    }
    site.write("p/chart/.helmignore", "a\n**/b\n");
    site.run("render p").exits(2).says(".helmignore:2: Helm does not support '**'");
}

#[test]
fn what_helm_passes_over_may_be_broken() {
    let site = offline();
    site.write("p/chart/.helmignore", ".venv/\n");
    site.write("p/chart/charts/_old.tgz", "no archive");
    site.write("p/chart/charts/.#db-1.0.0.tgz", "no archive");
    site.shell("mkdir p/chart/.venv && ln -s gone p/chart/.venv/python").exits(0);
    site.run("render p").exits(0);
}

#[test]
fn a_chart_yaml_is_read_as_leniently_as_helm_reads_it() {
    let site = offline();
    for text in [
        "apiVersion: v2\nname: old\nname: web\nversion: 1.2.3\n",
        "---\napiVersion: v2\nname: web\nversion: 1.2.3\n---\nname: [other\n",
        "\u{feff}apiVersion: v2\r\nName: web\r\nVERSION: 1.2.3\r\n",
    ] {
        site.write("p/chart/Chart.yaml", text);
        let release = frozen_release(&site);
        assert_eq!((&release["chart"], &release["version"]), (&json!("web"), &json!("1.2.3")), "{text}");
    }
}

#[test]
fn a_huge_name_in_an_archive_meets_the_limit() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut encoder, bytes).unwrap();
        encoder.finish().unwrap()
    };
    let header = |kind, size| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        gzip(header.as_bytes())
    };
    let site = offline();
    for (mebibytes, message) in [(4096, "256 MiB in all"), (1, "invalid filename")] {
        let name = gzip(&b"a/".repeat(1 << 19)).repeat(mebibytes);
        let archive =
            [header(tar::EntryType::GNULongName, (mebibytes as u64) << 20), name, header(tar::EntryType::Regular, 0)];
        std::fs::write(site.file("p/web.tgz"), archive.concat()).unwrap();
        site.source("{chart: web.tgz}").run("plan p").exits(2).says("web.tgz").says(message);
    }
}

#[test]
fn two_charts_cannot_be_one_release() {
    let site = Site::of(Case::offline(), &[config_map("'{{ .Values.name }}'", "")]);
    let chart = |name| format!("{{chart: chart, release: demo, values: [{{name: {name}}}]}}");
    site.source(&format!("{},\n  {{chart: chart}}", chart("a")));
    site.run("plan p").exits(2).says("bootapply.yaml:4").says("bootapply.yaml:3").says("'release:'");
    let with = |keys| {
        site.stages(&format!("{{name: a, sources: [{}]}}, {{name: b, {keys}, sources: [{}]}}", chart("a"), chart("b")))
    };
    with("enabled: false").run("plan p").exits(0);
    with("namespace: own").run("plan p").exits(0);
    with("namespace: own").run("plan p --namespace own").exits(2).says("'release:'");
}
