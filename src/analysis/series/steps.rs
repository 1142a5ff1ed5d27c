//! Finds the checkpoints of a run, and puts them in order. No model is opened for it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use foldhash::HashSet;
use regex::Regex;

use super::log::{Logs, recorded_step};
use crate::checkpoint::{demo, distributed_checkpoint_of, models_in};
use crate::format::Format;
use crate::source::Locator;

/// Patterns for a step number in a name, and failing that an epoch number.
static NUMBERED: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    ["step|checkpoint|ckpt|iter|iteration|update", "epoch"].map(|words| {
        Regex::new(&format!(r"(?i)(?:{words})s?[-_=. ]?([0-9]+)(k?)(?:$|[^a-z0-9])"))
            .expect("a valid pattern")
    })
});
/// A last number that stands by itself, unlike those in `7B` and `v2`. The one in `Q4_0` is no step either.
static BARE_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(|.*[^0-9][-_.])([0-9]+)(\.[a-zA-Z]+)?$").expect("a valid pattern"));
static SHARD_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[0-9]+-of-[0-9]+").expect("a valid pattern"));

/// Words in the names of what is saved beside the weights, and of a folder that Trainer has not finished.
const NOT_WEIGHTS: [&str; 5] = ["optim", "scheduler", "rng_state", "training_args", "tmp-"];

/// One column of a series: a checkpoint of a run, or a variant of a model.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    /// A name that differs from those of the other steps.
    pub name: String,
    pub address: OsString,
    pub number: Option<u64>,
    pub loss: Option<f64>,
}

/// Returns whether `paths` are a run's folder, or checkpoints that all have a step in their names.
pub fn is_run(paths: &[OsString]) -> bool {
    match paths {
        [folder] => saved_in(folder).len() >= 2,
        _ => {
            paths.len() > 2
                && distinct_models(paths).len() > 2
                && paths.iter().all(|path| named_step(path).is_some())
        }
    }
}

/// Returns the steps at `paths`. Numbered steps are sorted, and the others keep their places.
pub fn find(paths: &[OsString]) -> Vec<Step> {
    let addresses = addresses(paths);
    let numbers = numbers(&addresses);
    let names = distinct_names(&addresses);
    let mut steps = Vec::new();
    for ((address, name), number) in addresses.into_iter().zip(names).zip(numbers) {
        steps.push(Step { name, address, number, loss: None });
    }
    for step in steps.iter_mut().filter(|step| step.number.is_none()) {
        step.number = recorded_step(&step.address);
    }
    sort_the_numbered(&mut steps);
    // The last checkpoint's log holds the whole run, so starting there spares reading the others.
    let mut logs = Logs::default();
    for step in steps.iter_mut().rev() {
        let address = Path::new(&step.address);
        step.loss = step.number.and_then(|number| logs.loss_at(address, &run_of(address), number));
    }
    steps
}

/// Returns a key that the steps of one run share. Sibling folders may be different runs, such as `small-lr` and
/// `large-lr`, so they share a key only if their names differ in the step alone.
fn run_of(address: &Path) -> PathBuf {
    if !address.is_dir() {
        return address.parent().unwrap_or(address).into();
    }
    let name = file_name(address.as_os_str());
    match NUMBERED.iter().find(|pattern| pattern.is_match(&name)) {
        Some(pattern) => address.with_file_name(&*pattern.replace(&name, "#")),
        None => address.into(),
    }
}

/// Returns the address of each step, in no particular order.
pub fn addresses(paths: &[OsString]) -> Vec<OsString> {
    let [folder] = paths else { return distinct_models(paths) };
    let mut saved = saved_in(folder);
    let children = Locator::Local(folder.into()).children().unwrap_or_default();
    let within = |name: &str| Path::new(folder).join(name).into_os_string();
    let loose: Vec<OsString> =
        models_in(&children).into_iter().map(within).filter(|model| !saved.contains(model)).collect();
    if saved.is_empty() {
        return if loose.len() > 1 { loose } else { vec![folder.clone()] };
    }
    // Trainer leaves the final model in the run's own folder.
    if loose.len() == 1 {
        saved.extend(loose);
    }
    saved
}

/// Returns the numbered checkpoints in `folder`.
fn saved_in(folder: &OsStr) -> Vec<OsString> {
    if folder == demo::RUN {
        return demo::run_addresses();
    }
    let mut candidates = Vec::new();
    for child in Locator::Local(folder.into()).children().unwrap_or_default() {
        let name = child.name.to_lowercase();
        let has_extension = Format::of_file_name(&name).is_some_and(|format| !format.is_dump());
        let is_aside = name.starts_with('.') || NOT_WEIGHTS.iter().any(|word| name.contains(word));
        if (child.is_folder || has_extension) && !is_aside {
            candidates.push(Path::new(folder).join(child.name).into_os_string());
        }
    }
    let candidates = distinct_models(&candidates);
    let has_own_step = |path: &&OsString| step_in(&file_name(path)).is_some();
    let named: Vec<OsString> = candidates.iter().filter(has_own_step).cloned().collect();
    if !named.is_empty() {
        return named;
    }
    // Shards count 0, 1, 2 as in `consolidated.00.pth`, and steps do not.
    let numbers = bare_numbers(&candidates).unwrap_or_default();
    let is_spread = numbers.iter().any(|&number| number > numbers.len() as u64);
    if is_spread { candidates } else { Vec::new() }
}

/// Returns `paths` with only one shard or rank for each model, since a shell glob lists all of them.
fn distinct_models(paths: &[OsString]) -> Vec<OsString> {
    let mut seen = HashSet::default();
    let mut distinct = Vec::new();
    for path in paths {
        let model = match distributed_checkpoint_of(&file_name(path)) {
            Some(checkpoint) => format!("{:?} {checkpoint:?}", Path::new(path).parent()),
            None => SHARD_NUMBER.replace(&path.to_string_lossy(), "#").into_owned(),
        };
        if seen.insert(model) {
            distinct.push(path.clone());
        }
    }
    distinct
}

fn file_name(path: &OsStr) -> String {
    Path::new(path).file_name().unwrap_or(path).to_string_lossy().into()
}

fn step_in(name: &str) -> Option<u64> {
    let found = NUMBERED.iter().find_map(|pattern| pattern.captures(name))?;
    let unit = if found[2].is_empty() { 1 } else { 1000 };
    found[1].parse::<u64>().ok()?.checked_mul(unit)
}

/// Returns the step in the name of a file, or else of the folder that it is in.
fn named_step(path: &OsStr) -> Option<u64> {
    step_in(&file_name(path)).or_else(|| step_in(&file_name(Path::new(path).parent()?.as_os_str())))
}

/// Returns the numbers of two or more names that differ in nothing else, such as `model_100.pt` and `model_20.pt`.
fn bare_numbers(addresses: &[OsString]) -> Option<Vec<u64>> {
    let mut stems = HashSet::default();
    let mut numbers = Vec::new();
    for address in addresses {
        let name = file_name(address);
        let found = BARE_NUMBER.captures(&name)?;
        stems.insert(found[1].to_owned());
        numbers.push(found[2].parse().ok()?);
    }
    (stems.len() == 1 && numbers.len() > 1).then_some(numbers)
}

fn numbers(addresses: &[OsString]) -> Vec<Option<u64>> {
    let named: Vec<_> = addresses.iter().map(|address| named_step(address)).collect();
    if named.iter().any(Option::is_some) {
        return named;
    }
    bare_numbers(addresses).map_or(named, |numbers| numbers.into_iter().map(Some).collect())
}

/// Returns the last part of each path, with as many folders before it as it takes to tell them all apart.
fn distinct_names(addresses: &[OsString]) -> Vec<String> {
    let parts: Vec<Vec<_>> = addresses
        .iter()
        .map(|address| Path::new(address).iter().map(OsStr::to_string_lossy).collect())
        .collect();
    let deepest = parts.iter().map(Vec::len).max().unwrap_or(0);
    let mut names: Vec<String> = Vec::new();
    for depth in 1..=deepest.max(1) {
        names = parts.iter().map(|parts| parts[parts.len().saturating_sub(depth)..].join("/")).collect();
        if names.iter().collect::<HashSet<_>>().len() == names.len() {
            break;
        }
    }
    names
}

fn sort_the_numbered(steps: &mut [Step]) {
    let mut numbered: Vec<Step> = steps.iter().filter(|step| step.number.is_some()).cloned().collect();
    numbered.sort_by_key(|step| step.number);
    for (slot, step) in steps.iter_mut().filter(|step| step.number.is_some()).zip(numbered) {
        *slot = step;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(paths: &[&str]) -> Vec<(String, Option<u64>)> {
        let paths: Vec<OsString> = paths.iter().map(Into::into).collect();
        find(&paths).into_iter().map(|step| (step.name, step.number)).collect()
    }

    #[test]
    fn steps_are_read_as_trainers_write_them() {
        for (name, step) in [
            ("checkpoint-120", Some(120)),
            ("epoch=3-step=900.ckpt", Some(900)),
            ("iter_0005000", Some(5000)),
            ("TinyLlama-step-50K-105b", Some(50_000)),
            ("epoch_7.pt", Some(7)),
            ("model-Q4_0.gguf", None),
            ("checkpoint-7b", None),
        ] {
            assert_eq!(step_in(name), step, "{name}");
        }
    }

    #[test]
    fn numbered_steps_are_sorted_and_the_others_keep_their_places() {
        let steps = found(&["base", "r/checkpoint-100", "r/checkpoint-20", "final"]);
        assert_eq!(
            steps.iter().map(|step| &step.0).collect::<Vec<_>>(),
            ["base", "checkpoint-20", "checkpoint-100", "final"]
        );
        assert_eq!(found(&["m_100.pt", "m_20.pt"])[0], ("m_20.pt".into(), Some(20)));
        assert_eq!(found(&["m-Q4_1.gguf", "m-Q4_0.gguf"])[0], ("m-Q4_1.gguf".into(), None));
    }

    #[test]
    fn namesakes_get_their_folders_and_shards_count_once() {
        let steps =
            found(&["step2/m-1-of-2.pt", "step2/m-2-of-2.pt", "step1/m-1-of-2.pt", "step1/m-2-of-2.pt"]);
        assert_eq!(steps, [("step1/m-1-of-2.pt".into(), Some(1)), ("step2/m-1-of-2.pt".into(), Some(2))]);
    }
}
