//! Gives an optimizer's state the names of its parameters, where those are certain.
//!
//! PyTorch saves the state by number: `state.20.exp_avg`. The numbers count the trained parameters, group by group,
//! in the order of `named_parameters()`. The model beside the file gives that order, and the shapes must confirm it.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use foldhash::HashMap;

use super::{Description, LayerKind, Parameter};
use crate::checkpoint::{Checkpoint, Options};
use crate::error::Result;
use crate::format::Entry;

/// The name of each parameter, by its number.
type ParameterNames = HashMap<u64, String>;

/// Ways to tell which parameters go into the second of two groups, the one without weight decay. Trainer goes by
/// names and by the class of the module, and which classes count has changed between its releases.
const EXEMPTIONS: [fn(&Parameter) -> bool; 2] =
    [is_exempt_by_name, |parameter| is_exempt_by_name(parameter) || parameter.kind == LayerKind::Norm];

/// As [`Checkpoint::open`], and then [`named`].
pub fn open(address: &OsStr, options: &Options) -> Result<Checkpoint> {
    Checkpoint::open(address, options).map(named)
}

/// Renames `state.20.exp_avg` to `state.NAME.exp_avg`, and keeps the old name as its alias.
/// Anything but an optimizer's state stays as it is.
pub fn named(checkpoint: Checkpoint) -> Checkpoint {
    let groups = groups_of(&checkpoint);
    if groups.is_empty() || checkpoint.options().raw {
        return checkpoint;
    }
    let names = stated_names(&checkpoint, &groups).or_else(|| names_by_model(&checkpoint, &groups));
    let Some(names) = names else { return checkpoint };
    let renamed = |entry: &Entry| {
        let (number, rest) = number_in(entry)?;
        let name = format!("state.{}.{rest}", names.get(&number)?).into();
        Some(Entry { name, alias: Some(entry.name.clone().into()), ..entry.clone() })
    };
    let entries =
        checkpoint.entries.iter().map(|entry| renamed(entry).unwrap_or_else(|| entry.clone())).collect();
    checkpoint.with_entries(entries)
}

/// Of `state.20.exp_avg`, returns 20 and `exp_avg`.
fn number_in(entry: &Entry) -> Option<(u64, &str)> {
    let (number, rest) = entry.name.strip_prefix("state.")?.split_once('.')?;
    Some((number.parse().ok()?, rest))
}

/// The numbers of the parameters in each group.
fn groups_of(optimizer: &Checkpoint) -> Vec<Vec<u64>> {
    const MOST_GROUPS: usize = 1000;
    let group = |number| {
        let listed = optimizer.metadata.array(&format!("param_groups.{number}.params"))?;
        listed.iter().map(|number| number.as_u64()).collect()
    };
    (0..MOST_GROUPS).map_while(group).collect()
}

/// An optimizer that was given `named_parameters()` saves the names itself.
fn stated_names(optimizer: &Checkpoint, groups: &[Vec<u64>]) -> Option<ParameterNames> {
    let mut names = ParameterNames::default();
    for (at, group) in groups.iter().enumerate() {
        let stated = optimizer.metadata.array(&format!("param_groups.{at}.param_names"))?;
        for (position, &number) in group.iter().enumerate() {
            names.insert(number, stated.text(position)?.into());
        }
    }
    Some(names)
}

/// The names on which every way of grouping agrees that fits the shapes.
fn names_by_model(optimizer: &Checkpoint, groups: &[Vec<u64>]) -> Option<ParameterNames> {
    if !optimizer.is_optimizer_state() {
        return None;
    }
    let model = Checkpoint::open(&folder_of(optimizer.address())?, &Options::default()).ok()?;
    let parameters = Description::of(&model).named_parameters()?;
    let groupings: Vec<Vec<Vec<&Parameter>>> = match groups.len() {
        1 => vec![vec![parameters.iter().collect()]],
        2 => EXEMPTIONS.iter().map(|is_exempt| split(&parameters, *is_exempt)).collect(),
        _ => return None,
    };
    let mut shapes: HashMap<u64, Vec<&[u64]>> = HashMap::default();
    for entry in &optimizer.entries {
        if let Some((number, _)) = number_in(entry) {
            shapes.entry(number).or_default().push(&entry.shape);
        }
    }
    // A parameter that never had a gradient has no state to contradict it.
    let fits = |number: u64, parameter: &Parameter| {
        shapes
            .get(&number)
            .is_none_or(|own| parameter.shape.as_ref().is_none_or(|shape| own.contains(&&shape[..])))
    };
    let names_under = |grouping: Vec<Vec<&Parameter>>| {
        let by_group =
            groups.iter().zip(grouping).map(|(group, candidates)| certain_names(group, &candidates, &fits));
        Some(
            by_group
                .collect::<Option<Vec<ParameterNames>>>()?
                .into_iter()
                .flatten()
                .collect::<ParameterNames>(),
        )
    };
    groupings.into_iter().filter_map(names_under).reduce(|mut agreed, other| {
        agreed.retain(|number, name| other.get(number) == Some(name));
        agreed
    })
}

/// With a slash at its end, which marks the folder of a URL.
fn folder_of(file: &OsStr) -> Option<OsString> {
    let parent = Path::new(file).parent()?;
    let mut folder = if parent.as_os_str().is_empty() { ".".into() } else { OsString::from(parent) };
    folder.push("/");
    Some(folder)
}

/// Those with weight decay, and those without.
fn split<'a>(
    parameters: &'a [Parameter<'a>],
    is_exempt: fn(&Parameter) -> bool,
) -> Vec<Vec<&'a Parameter<'a>>> {
    let (exempt, decayed) = parameters.iter().partition(|parameter| is_exempt(parameter));
    vec![decayed, exempt]
}

fn is_exempt_by_name(parameter: &Parameter) -> bool {
    let name = parameter.name.to_lowercase();
    ["bias", "layernorm", "rmsnorm"].iter().any(|word| name.contains(word))
        || name.split('.').any(|part| part == "norm" || part.ends_with("_norm"))
}

/// `group` is `candidates` without those that were frozen. A number's parameter is certain if it is the same whether
/// each number takes the earliest candidate that it can or the latest. `None` if the group does not fit at all.
fn certain_names(
    group: &[u64],
    candidates: &[&Parameter],
    fits: &impl Fn(u64, &Parameter) -> bool,
) -> Option<ParameterNames> {
    let mut left = 0..candidates.len();
    let earliest = group.iter().map(|&number| left.find(|&at| fits(number, candidates[at])));
    let earliest: Vec<usize> = earliest.collect::<Option<_>>()?;
    let mut left = 0..candidates.len();
    let mut names = ParameterNames::default();
    for (&number, &earliest) in group.iter().zip(&earliest).rev() {
        if left.rfind(|&at| fits(number, candidates[at])) == Some(earliest) {
            names.insert(number, candidates[earliest].name.into());
        }
    }
    Some(names)
}
