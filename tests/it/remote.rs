//! Models on a server, which the tests run on the loopback interface.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{LazyLock, mpsc};

use tenzr_tui::analysis::moments::moments;
use tenzr_tui::checkpoint::{Checkpoint, Options};
use tenzr_tui::compute::control::Control;
use tenzr_tui::error::Error;

use crate::support::explorer::Explorer;
use crate::support::server::{Reply, Request, Server, socks_proxy_to};
use crate::support::{names_in, samples, save, scratch, tenzr, wait_until};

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

/// Leaves in `cache` what a download of `owner/repo` would: one tensor with the value 4.
fn fill_cache(cache: &Path) {
    let repo = cache.join("models--owner--repo");
    for folder in ["refs", "snapshots/abc123"] {
        fs::create_dir_all(repo.join(folder)).unwrap();
    }
    fs::write(repo.join("refs/main"), "abc123").unwrap();
    save(&repo.join("snapshots/abc123/model.safetensors"), &[("w", &[1], &[4.0])]);
}

#[test]
fn a_cached_copy_is_used_online_and_offline() {
    let (home, hub) = (scratch(), Server::start(|_| listing(&["model.safetensors".into()])));
    let run = || tenzr!("export", "hf://owner/repo").env("HF_HOME", home.path()).env("HF_ENDPOINT", &hub.url);
    run().env("HF_HUB_OFFLINE", "1").refuses("HF_HUB_OFFLINE");
    run().env("TRANSFORMERS_OFFLINE", "YES").refuses("TRANSFORMERS_OFFLINE");
    fill_cache(&home.path().join("hub"));
    assert_eq!([run().env("HF_HUB_OFFLINE", "1").out(), run().out()], ["4.0\n"; 2]);
    assert_eq!(hub.requests().len(), 1);
}

#[test]
fn a_cached_copy_stands_in_for_a_hub_that_fails_but_not_for_a_deleted_revision() {
    let home = scratch();
    fill_cache(&home.path().join("hub"));
    let run = |status, code: &'static str| {
        let hub = Server::start(move |_| Reply::new(status, "<html>").with(format!("X-Error-Code: {code}")));
        tenzr!("export", "hf://owner/repo").env("HF_HOME", home.path()).env("HF_ENDPOINT", &hub.url)
    };
    for (status, code) in [(503, "Down"), (429, "Busy"), (401, "GatedRepo"), (404, "RepoNotFound")] {
        let printed = run(status, code).exits(0);
        assert!(printed.out == "4.0\n" && printed.err.contains("cached copy"), "{}", printed.err);
    }
    run(404, "RevisionNotFound").refuses("no such repository or revision");
    run(200, "None").refuses("not understood");
}

#[cfg(unix)]
#[test]
fn the_cache_is_found_through_a_tilde_a_variable_and_an_older_name() {
    let (home, hub) = (scratch(), Server::start(|_| Reply::new(404, "")));
    fill_cache(&home.path().join("kept/hub"));
    for (name, value) in
        [("HF_HOME", "~/kept"), ("HF_HUB_CACHE", "${HOME}/kept/hub"), ("HUGGINGFACE_HUB_CACHE", "~/kept/hub")]
    {
        let run = tenzr!("export", "hf://owner/repo").env("HF_ENDPOINT", &hub.url).env("HF_HUB_OFFLINE", "1");
        assert_eq!(run.env("HOME", home.path()).env(name, value).out(), "4.0\n");
    }
}

#[test]
fn the_token_goes_by_its_older_name_too_and_can_be_withheld() {
    let hub = Server::start(|_| Reply::new(401, ""));
    let run = || {
        tenzr!("ls", "hf://owner/repo").env("HF_ENDPOINT", &hub.url).env("HUGGING_FACE_HUB_TOKEN", "old\n")
    };
    run().refuses("HF_TOKEN");
    run().env("HF_TOKEN", "new").refuses("HF_TOKEN");
    run().env("HF_TOKEN", "new").env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "on").refuses("No token is sent");
    let sent = Vec::from_iter(hub.requests().into_iter().map(|request| request.authorization));
    assert_eq!(sent, [Some("Bearer old".into()), Some("Bearer new".into()), None]);
}

#[test]
fn the_rate_limit_header_says_how_long_to_wait() {
    let limited = |quota: &'static str| {
        serve(move |request| match request.number {
            0 => Reply::new(429, "").with(format!("RateLimit: {quota}")).with("Retry-After: 0"),
            _ => model(request),
        })
    };
    tenzr!("ls", limited("\"api\";r=0;t=7000").1).refuses("7001 s");
    assert_eq!(tenzr!("ls", limited("\"api\";r=5;t=7000").1).json(0)["parameters"], VALUES);
}

#[test]
fn no_proxy_is_ever_bypassed_unless_the_host_is_exempt() {
    let (server, url) = serve(model);
    let (socks, connections) = socks_proxy_to(&server);
    let run = || tenzr!("ls", url).env("all_proxy", &socks);
    run().env("no_proxy", "example.org, 127.0.0.1").out();
    assert_eq!(connections.load(Ordering::Relaxed), 0);
    let direct = server.requests().len();
    run().out();
    assert_eq!(connections.load(Ordering::Relaxed), direct);

    let (forwarder, _) = serve(model);
    run().env("HTTP_PROXY", &forwarder.url).out();
    assert!(forwarder.requests().iter().any(|request| request.path == url));
    let unusable = server.url.replace("http://", "gopher://user:password@");
    let said = tenzr!("ls", url).env("ALL_PROXY", unusable).exits(2).err;
    assert!(said.contains("ALL_PROXY") && !said.contains("password"), "{said}");
    assert_eq!(server.requests().len(), 2 * direct);
}

/// Starts a scan of the model at `url`, and cancels it once `is_stuck`. Returns what it was waiting for.
fn cancel_scan(url: &str, is_stuck: impl Fn(&Control) -> bool) -> Option<String> {
    let tensor = Checkpoint::open(url.as_ref(), &Options::default()).unwrap().tensor(0).unwrap();
    let control = Control::default();
    std::thread::scope(|scope| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        let (tensor, control) = (&tensor, &control);
        let scan = scope.spawn(move || pool.install(|| moments(tensor, control)));
        wait_until(|| is_stuck(control));
        let wait = control.wait().map(|wait| wait.to_string());
        control.cancel();
        assert_eq!(scan.join().unwrap(), Err(Error::Cancelled));
        wait
    })
}

fn is_past_header(request: &Request) -> bool {
    request.path.ends_with("m.safetensors") && request.range.is_some_and(|(first, _)| first > 0)
}

#[test]
fn a_cancel_ends_a_wait_that_the_server_asked_for() {
    let (_server, url) = serve(|request| {
        if is_past_header(request) { Reply::new(429, "").with("Retry-After: 290") } else { model(request) }
    });
    let is_paused = |control: &Control| control.wait().is_some_and(|wait| wait.cause.contains("429"));
    assert!(cancel_scan(&url, is_paused).unwrap().starts_with("waiting 2"));
}

#[test]
fn a_cancel_ends_a_read_that_gets_no_reply() {
    let (stalled, has_stalled) = mpsc::channel();
    let (_release, released) = mpsc::channel::<()>();
    let (server, url) = serve(move |request| {
        if is_past_header(request) {
            _ = stalled.send(());
            _ = released.recv();
        }
        model(request)
    });
    cancel_scan(&url, |_| has_stalled.try_recv().is_ok());
    assert!(!server.requests().iter().any(is_past_header));
}

#[test]
fn a_header_of_unknown_length_is_fetched_in_a_few_rounds_of_several_requests() {
    const TEXT: usize = 3 << 20;
    let text = |bytes: &[u8]| [&(bytes.len() as u64).to_le_bytes(), bytes].concat();
    let mut file = [&b"GGUF\x03\0\0\0"[..], &0u64.to_le_bytes(), &(TEXT as u64 >> 10).to_le_bytes()].concat();
    for key in 0..TEXT >> 10 {
        file.extend(
            [text(format!("key.{key}").as_bytes()), 8u32.to_le_bytes().into(), text(&[b'x'; 1000])].concat(),
        );
    }
    let size = file.len();
    let server = Server::start(move |request| Reply::ranged(request, &file));
    assert_eq!(tenzr!("meta", format!("{}/m.gguf", server.url), "key.3071").out().trim().len(), 1000);
    let longest =
        server.requests().iter().filter_map(|request| request.range).map(|(first, last)| last - first).max();
    assert!(server.bytes_sent() == size && server.requests().len() < 10 && longest < Some(512 << 10));
}

#[test]
fn a_scan_gets_through_when_the_server_refuses_a_burst() {
    let (server, url) = serve(|request| match request.number {
        3..8 if is_past_header(request) => Reply::new(429, "").with("Retry-After: 0"),
        _ => model(request),
    });
    assert_eq!(tenzr!("stats", url).json(0)["tensors"][0]["mean"].as_f64().unwrap().round(), 750_000.0);
    assert!(server.bytes_sent() < MODEL.len() + 400_000);
}

#[test]
fn a_distributed_checkpoint_is_read_in_place_on_a_server() {
    let folder = crate::support::samples().join("distributed");
    let whole = folder.join("whole");
    let server = Server::start(move |request| match fs::read(folder.join(&request.path[1..])) {
        Ok(file) => Reply::ranged(request, &file),
        Err(_) => Reply::new(404, ""),
    });
    for rank in ["dcp/__1_0.distcp", "mesh/model_world_size_4_rank_1.pt"] {
        tenzr!("diff", whole, format!("{}/{rank}", server.url), "--tensors-only", "-t", "layers").exits(0);
    }
}
