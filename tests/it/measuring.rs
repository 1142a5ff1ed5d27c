//! Measured quality and calibration, with a stand-in for llama.cpp that prints what the real one printed.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::json;

use crate::support::{Run, copy_folder, items, names_in, row, samples, save, scratch, tenzr, wait_until};

/// What the stand-in does unless a test says otherwise. It keeps the last model that it was given.
const AS_RECORDED: &str = r#"
cp "$2" "$HERE/seen.gguf"
case "$*" in
  *--process-output*) while [ "$1" != -o ]; do shift; done; cp "$SAMPLES/quantizing/imatrix.gguf" "$2" ;;
  *--kl-divergence) play divergence ;;
  *) play reference ;;
esac"#;

/// A folder with the two programs, a text, and a folder for temporary files.
struct StandIn(tempfile::TempDir);

impl StandIn {
    fn new(script: &str) -> Self {
        let stand_in = Self(scratch());
        let (here, samples) = (stand_in.0.path().display(), samples());
        let start = format!(
            r#"#!/bin/sh
HERE='{here}' SAMPLES='{}'
play() {{ cat "$SAMPLES/llama_cpp/$1.err" >&2; cat "$SAMPLES/llama_cpp/$1.out" 2>/dev/null; }}
echo "$*" >> "$HERE/runs""#,
            samples.display()
        );
        for name in ["llama-perplexity", "llama-imatrix"] {
            // A shell writes the file. One that this process had open could be busy for a child of another test.
            let status = std::process::Command::new("sh")
                .args(["-c", r#"printf '%s\n' "$1" > "$0""#])
                .arg(stand_in.path(name))
                .arg(format!("{start}\n{script}"))
                .status();
            assert!(status.unwrap().success());
            fs::set_permissions(stand_in.path(name), PermissionsExt::from_mode(0o755)).unwrap();
        }
        fs::write(stand_in.text(), "word ".repeat(5000)).unwrap();
        fs::create_dir(stand_in.path("tmp")).unwrap();
        stand_in
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Its name would do harm in a shell.
    fn text(&self) -> PathBuf {
        self.path("a text; $(exit 9).txt")
    }

    fn with(&self, run: Run) -> Run {
        run.env("TENZR_LLAMA_CPP", self.0.path()).env("TMPDIR", self.path("tmp"))
    }

    fn diff(&self, a: &Path, b: &Path) -> Run {
        self.with(tenzr!("diff", a, b, "--rounding", "--measure", self.text(), "--chunks", "1"))
    }

    /// The arguments of each run so far.
    fn runs(&self) -> Vec<String> {
        fs::read_to_string(self.path("runs")).unwrap_or_default().lines().map(Into::into).collect()
    }

    fn has_left_nothing(&self) -> bool {
        names_in(&self.path("tmp")).is_empty()
    }
}

fn qwen() -> [PathBuf; 2] {
    ["hf", "converted.gguf"].map(|name| samples().join("models/qwen2").join(name))
}

#[test]
fn a_diff_gains_the_figures_that_llama_perplexity_printed() {
    let (llama, [folder, gguf]) = (StandIn::new(AS_RECORDED), qwen());
    let wanted = json!({
        "kl": 0.001431, "kl_uncertainty": 0.000052, "same_top": 98.039 / 100.0,
        "perplexity_a": 20.4108, "perplexity_b": 20.349571, "tokens": 127,
    });
    assert_eq!(llama.diff(&gguf, &folder).json(0)["behaviour"], wanted);
    // The folder was run as a GGUF with its very values.
    tenzr!("diff", folder, llama.path("seen.gguf")).exits(0);
    let printed = llama.diff(&folder, &gguf).exits(0);
    assert!(printed.out.contains("KL divergence 0.00143 ± 5.2e-5; same top token 98.0 %"), "{}", printed.out);
    assert!(printed.err.contains("of GGUF and") && llama.has_left_nothing());
}

#[test]
fn a_series_runs_its_reference_once_and_a_misfit_spoils_only_itself() {
    let (llama, [folder, gguf]) = (StandIn::new(AS_RECORDED), qwen());
    let [half, other, card] = ["half.gguf", "other.gguf", "card.md"].map(|name| llama.path(name));
    tenzr!("cast", gguf, "--to", "F16", "-o", half).out();
    let tokens = json!(Vec::from_iter((0..16).map(|id| id.to_string())));
    tenzr!("edit", gguf, "--set", format!("tokenizer.ggml.tokens={tokens}"), "-o", other).out();
    let series =
        tenzr!("series", gguf, half, other, "--against", folder, "--measure", llama.text(), "-o", card);
    let report = llama.with(series).json(2);
    let steps = items(&report["steps"]);
    assert!(steps[..2].iter().all(|step| step["behaviour"]["kl"] == 0.001431));
    assert!(
        steps[2]["problem"].to_string().contains("token 0 is `0`, not `a`")
            && steps[2]["behaviour"].is_null()
    );
    assert_eq!(
        llama.runs().iter().map(|run| run.ends_with("--kl-divergence")).collect::<Vec<_>>(),
        [false, true, true]
    );
    let card = fs::read_to_string(card).unwrap();
    assert!(card.contains("| KL divergence | 0.00143") && card.contains("| overall |"), "{card}");
}

#[test]
fn each_failure_is_named_and_gives_no_figure() {
    let [folder, gguf] = qwen();
    for (script, saying) in [
        ("play short; exit 0", "it has 10 tokens, and llama.cpp needs at least 1024"),
        ("play refused; exit 1", "error loading model"),
        ("echo Something new", "no result that can be read here: it ends with `Something new`"),
        ("play divergence | sed 's/0.001431/-nan/'", "NaN or infinity"),
    ] {
        let llama = StandIn::new(script);
        let report = llama.diff(&folder, &gguf).json(2);
        assert!(report["error"]["message"].to_string().contains(saying), "{report}");
        assert!(llama.has_left_nothing());
    }
    let llama = StandIn::new(AS_RECORDED);
    llama.diff(&folder, &gguf).env("TENZR_LLAMA_CPP", "").env("PATH", "/nowhere").refuses("TENZR_LLAMA_CPP");
    let bare = samples().join("comparing/rows.gguf");
    llama.diff(&bare, &bare).refuses("no language model");
    assert!(llama.runs().is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn the_child_ends_with_us_and_its_files_go() {
    use rustix::process::{Pid, Signal, kill_process};

    let [folder, gguf] = qwen();
    let llama =
        StandIn::new(r#"[ -e "$HERE/go" ] || { echo $$ > "$HERE/pid"; exec sleep 600; }; play divergence"#);
    for signal in [Signal::TERM, Signal::KILL] {
        fs::write(llama.path("pid"), "").unwrap();
        let mut ours = llama.diff(&folder, &gguf).0.stderr(Stdio::null()).spawn().unwrap();
        let child = || fs::read_to_string(llama.path("pid")).unwrap();
        wait_until(|| child().ends_with('\n'));
        kill_process(Pid::from_child(&ours), signal).unwrap();
        ours.wait().unwrap();
        wait_until(|| fs::read(format!("/proc/{}/cmdline", child().trim())).unwrap_or_default().is_empty());
        assert_eq!(llama.has_left_nothing(), signal == Signal::TERM);
    }
    // The next run clears away what SIGKILL left.
    fs::write(llama.path("go"), "").unwrap();
    llama.diff(&folder, &gguf).exits(0);
    assert!(llama.has_left_nothing());
}

/// The model that the sample matrix is for, with a vocabulary.
fn model_with_tokens(llama: &StandIn) -> PathBuf {
    let (path, tokens) = (llama.path("model.gguf"), json!(Vec::from_iter((0..16).map(|id| id.to_string()))));
    let setting = format!("tokenizer.ggml.tokens:string[]={tokens}");
    tenzr!("edit", samples().join("quantizing/model.gguf"), "--set", setting, "-o", path).out();
    path
}

#[test]
fn calibrating_gives_what_its_kept_matrix_gives() {
    let llama = StandIn::new(AS_RECORDED);
    let model = model_with_tokens(&llama);
    let [direct, kept, later] = ["direct.gguf", "kept.gguf", "later.gguf"].map(|name| llama.path(name));
    let cast = |out: &Path| {
        llama.with(tenzr!(
            "cast",
            model,
            "--to=Q4_K_M",
            "--calibrate",
            llama.text(),
            "--keep-imatrix",
            kept,
            "-o",
            out
        ))
    };
    cast(&direct).out();
    tenzr!("cast", model, "--to=Q4_K_M", "--imatrix", kept, "-o", later).out();
    assert!(fs::read(&direct).unwrap() == fs::read(later).unwrap());
    // What is in the way is found before llama.cpp runs.
    cast(&direct).refuses("already exists");
    assert!(llama.runs().len() == 1 && llama.has_left_nothing());
}

#[test]
fn a_size_gives_its_bytes_to_what_the_trials_found_costly() {
    let types_if_costly = |costly: &str| {
        // Only a trial in which that weight is quantized diverges much.
        let script = format!(
            r#"case "$*" in *--kl-divergence)
              if '{}' ls "$2" -t {costly} | grep -q ' F16'; then kl=0.0001; else kl=0.9; fi
              play divergence | sed "s/0.001431/$kl/"; exit;; esac{AS_RECORDED}"#,
            crate::support::PROGRAM
        );
        let llama = StandIn::new(&script);
        let cast =
            tenzr!("cast", model_with_tokens(&llama), "--size=22K", "--calibrate", llama.text(), "--dry-run");
        let report = llama.with(cast).json(0);
        assert!(llama.has_left_nothing());
        ["attn_q", "attn_v"]
            .map(|role| row(&report, "name", &format!("blk.0.{role}.weight"))["bytes"].as_u64().unwrap())
    };
    let ([costly_query, value], [query, costly_value]) =
        (types_if_costly("attn_q"), types_if_costly("attn_v"));
    assert!(costly_query > value && costly_value > query, "{costly_query} {value} {query} {costly_value}");
}

#[test]
fn a_size_keeps_a_tensor_with_a_nan_as_it_is() {
    let folder = scratch();
    let [path, out] = ["m.safetensors", "m.gguf"].map(|name| folder.path().join(name));
    let sound = Vec::from_iter((0..1 << 16).map(|at| (at as f32).sin()));
    let mut spoiled = sound.clone();
    spoiled[40_000] = f32::NAN;
    save(&path, &[("a.weight", &[256, 256], &sound), ("b.weight", &[256, 256], &spoiled)]);
    let report = tenzr!("cast", path, "--size", "310K", "-o", out).json(0);
    assert_eq!(row(&report, "name", "b.weight")["to"], "F32");
    assert!(fs::metadata(out).unwrap().len() <= 310_000);
}

/// The explorer finds the programs through its own environment, so this test runs itself again with that set.
#[test]
fn the_explorer_measures_a_comparison_and_a_series() {
    use crate::support::explorer::Explorer;

    const TEXT: &str = "TENZR_TEST_TEXT";
    let Some(text) = std::env::var_os(TEXT).map(PathBuf::from) else {
        let llama = StandIn::new(AS_RECORDED);
        fs::copy(llama.text(), llama.path("text.txt")).unwrap();
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", "measuring::the_explorer_measures_a_comparison_and_a_series"]);
        let printed = llama.with(Run(again)).env(TEXT, llama.path("text.txt")).0.output().unwrap();
        assert!(printed.status.success(), "{}", String::from_utf8_lossy(&printed.stdout));
        return assert!(llama.runs().len() == 5 && llama.has_left_nothing());
    };
    let [original, gguf] = qwen();
    let [folder, half] = ["hf", "half.gguf"].map(|name| text.with_file_name(name));
    copy_folder(&original, &folder);
    tenzr!("cast", gguf, "--to", "F16", "-o", half).out();
    let ask = format!("Q {}", text.display());
    let mut explorer = Explorer::open(&[&folder, &gguf], 120, 40);
    explorer.press(&ask).shows("2 runs of llama-perplexity").shows("KiB of GGUF");
    explorer.press("Enter").shows("KL divergence 0.00143").shows("same top token 98.0 %");

    let mut explorer = Explorer::open(&[&folder, &gguf, &half], 120, 40);
    explorer.settle().shows("not measured; press Q").shows("overall error");
    explorer.press(&ask).press("Enter").shows("KL divergence against size").shows("98.0 %");
    explorer.press("P").hides("against size").shows("0.00143");
}
