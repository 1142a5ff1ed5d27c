//! Models on a server, which the tests run on the loopback interface.

use std::fs;
use std::sync::LazyLock;

use crate::support::explorer::Explorer;
use crate::support::server::{Reply, Request, Server};
use crate::support::{names_in, samples, save, scratch, tenzr};

const VALUES: usize = 1_500_000;

/// One tensor `w` that counts up from 0.
static MODEL: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = scratch();
    let path = folder.path().join("m");
    save(&path, &[("w", &[VALUES], &Vec::from_iter((0..VALUES).map(|at| at as f32)))]);
    fs::read(path).unwrap()
});

fn serve(answer: impl Fn(&Request) -> Reply + Send + 'static) -> (Server, String) {
    let server = Server::start(answer);
    let url = format!("{}/m.safetensors", server.url);
    (server, url)
}

fn model(request: &Request) -> Reply {
    if request.path.ends_with("m.safetensors") { Reply::ranged(request, &MODEL) } else { Reply::new(404, "") }
}

fn listing(files: &[String]) -> Reply {
    let siblings = Vec::from_iter(files.iter().map(|name| serde_json::json!({ "rfilename": name })));
    Reply::new(200, serde_json::json!({ "sha": "abc123", "siblings": siblings }).to_string())
}

#[test]
fn only_what_is_asked_for_is_fetched() {
    let (server, url) = serve(model);
    assert_eq!(tenzr!("export", url, "--slice", "1000000:1000002").out(), "1000000.0\n1000001.0\n");
    assert!(server.bytes_sent() < 300_000);
    assert_eq!(tenzr!("stats", url).json(0)["tensors"][0]["mean"].as_f64().unwrap().round(), 750_000.0);
    assert!(server.bytes_sent() < MODEL.len() + 400_000 && server.requests().len() < 30);
}

#[test]
fn the_explorer_asks_before_it_fetches_a_large_tensor() {
    let (server, url) = serve(model);
    let mut explorer = Explorer::open(&[url], 140, 40);
    explorer.settle().shows("Press F to download 5.7 MiB").shows("fetched");
    assert!(server.bytes_sent() < 300_000);
    explorer.press("F").shows("max 1.5e6");
}

#[test]
fn passing_faults_are_retried() {
    let (_server, url) = serve(|request| match request.number {
        0 => Reply::new(429, "").with("Retry-After: 0"),
        1 => Reply::new(503, ""),
        _ => model(request),
    });
    assert_eq!(tenzr!("ls", url).json(0)["parameters"], VALUES);
    let (_server, url) = serve(|_| Reply::new(429, "").with("Retry-After: 86400"));
    tenzr!("ls", url).refuses("86400 s");
}

#[test]
fn each_lasting_fault_has_its_own_error_and_no_values() {
    type Fault = fn(&Request) -> Reply;
    let faults: [(Fault, &str); 5] = [
        (|_| Reply::new(403, ""), "gated"),
        (|_| Reply::new(404, ""), "no such file"),
        (|_| Reply::new(200, MODEL.clone()), "ignores range requests"),
        (|request| Reply { body: vec![0; 100], ..model(request) }, "short"),
        (|request| model(request).with(format!("ETag: \"{}\"", request.number)), "changed"),
    ];
    for (fault, saying) in faults {
        let (_server, url) = serve(fault);
        let printed = tenzr!("export", url, "--slice", "-2:").exits(2);
        assert!(printed.err.contains(saying) && printed.out.is_empty(), "{}", printed.err);
    }
}

#[test]
fn a_sharded_repository_opens_and_its_token_stays_with_the_hub() {
    let folder = samples().join("files/shards");
    let (files, local) = (names_in(&folder), tenzr!("stats", folder).json(0));
    let storage = Server::start(move |request| {
        Reply::ranged(request, &fs::read(folder.join(&request.path[1..])).unwrap())
    });
    let elsewhere = storage.url.clone();
    let hub = Server::start(move |request| match request.path.strip_prefix("/owner/repo/resolve/abc123") {
        Some(file) => Reply::new(302, "").with(format!("Location: {elsewhere}{file}")),
        None => listing(&files),
    });
    let remote =
        tenzr!("stats", "hf://owner/repo@v2").env("HF_ENDPOINT", &hub.url).env("HF_TOKEN", "secret").json(0);
    assert_eq!(remote, local);
    assert_eq!(hub.requests()[0].path, "/api/models/owner/repo/revision/v2");
    assert!(hub.requests().iter().all(|request| request.authorization.as_deref() == Some("Bearer secret")));
    tenzr!("ls", format!("{}/model-00001-of-00003.safetensors", storage.url))
        .env("HF_ENDPOINT", &hub.url)
        .env("HF_TOKEN", "secret")
        .out();
    assert!(storage.requests().iter().all(|request| request.authorization.is_none()));
}

#[test]
fn a_cached_copy_is_used_online_and_offline() {
    let (home, hub) = (scratch(), Server::start(|_| listing(&["model.safetensors".into()])));
    let run = || tenzr!("export", "hf://owner/repo").env("HF_HOME", home.path()).env("HF_ENDPOINT", &hub.url);
    run().env("HF_HUB_OFFLINE", "1").refuses("HF_HUB_OFFLINE");
    let repo = home.path().join("hub/models--owner--repo");
    ["refs", "snapshots/abc123"].iter().for_each(|folder| fs::create_dir_all(repo.join(folder)).unwrap());
    fs::write(repo.join("refs/main"), "abc123").unwrap();
    save(&repo.join("snapshots/abc123/model.safetensors"), &[("w", &[1], &[4.0])]);
    assert_eq!([run().env("HF_HUB_OFFLINE", "1").out(), run().out()], ["4.0\n"; 2]);
    assert_eq!(hub.requests().len(), 1);
}
