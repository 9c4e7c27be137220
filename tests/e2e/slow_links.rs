//! Links that are narrow or long.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use testbed::Lag;
use testbed::http::Server;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::*;

fn large_config_maps(count: usize, bytes: usize) -> Vec<String> {
    let data = format!("key: {}", "a".repeat(bytes));
    (0..count).map(|index| object("v1", "ConfigMap", &format!("c{index}"), &format!("data: {{{data}}}"))).collect()
}

/// Sent all at once, each of these uploads would take 16 seconds, which is longer than a server may be silent.
#[test]
fn uploads_that_share_a_narrow_link_all_arrive_at_the_first_attempt() {
    let case = Case::shared();
    let link = Lag::limited(case.plane().port, 3_000_000, Duration::ZERO);
    case.apply(&large_config_maps(20, 300_000), &format!("--server https://127.0.0.1:{} -o json", link.port))
        .exits(0)
        .counts("20 created")
        .never_says("silent");
}

#[test]
fn compressed_replies_from_a_distant_server_are_read() {
    let case = Case::shared();
    case.apply(&large_config_maps(3, 300_000), "").exits(0);
    let link = Lag::start("127.0.0.1", case.plane().port, Duration::from_millis(30));
    case.run(&format!("apply in.yaml --server https://127.0.0.1:{} -o json", link.port)).exits(0).counts("3 unchanged");
}

#[test]
fn a_distant_server_is_asked_to_compress_unless_the_kubeconfig_forbids_it() {
    for disabled in [false, true] {
        let asked = Arc::new(Mutex::new(false));
        let noted = asked.clone();
        let server = Server::tcp(("127.0.0.1", 0), move |stream| {
            let noted = noted.clone();
            async move {
                let mut lines = BufReader::new(stream).lines();
                while let Ok(Some(line)) = lines.next_line().await {
                    *noted.lock().unwrap() |= line == "accept-encoding: gzip";
                    if line.is_empty() {
                        let reply = b"HTTP/1.1 503 Unavailable\r\ncontent-length: 8\r\n\r\nstarting";
                        let _ = lines.get_mut().write_all(reply).await;
                    }
                }
            }
        });
        let link = Lag::start("127.0.0.1", server.port, Duration::from_millis(30));
        let case = Case::shared();
        case.edit_kubeconfig(|config| config["clusters"][0]["cluster"]["disable-compression"] = disabled.into());
        case.spawn(&format!("wait --server http://127.0.0.1:{}", link.port)).awaits("starting");
        assert_eq!(*asked.lock().unwrap(), !disabled);
    }
}
