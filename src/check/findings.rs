//! The result of a check, and the wording that several checks share.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::description::Place;
use crate::display::human;
use crate::format::{Code, Problem};

/// Leads from the fault of one tensor to the names of the others that have it.
const LIKEWISE: &str = ". Likewise ";

#[derive(Default)]
pub struct Findings {
    pub problems: Vec<Problem>,
    /// What could not be checked, each in words that can follow "not checked:".
    pub unchecked: Vec<String>,
}

pub fn mismatch(message: String) -> Problem {
    Problem::error(Code::ModelMismatch, message)
}

pub fn unloadable(message: String) -> Problem {
    Problem::warning(Code::Unloadable, message)
}

/// Returns `problems` in one sentence: the first, and whether more follow.
pub fn summary(problems: &[Problem]) -> Option<String> {
    let (first, others) = problems.split_first()?;
    let text = first.to_string();
    let sentence = text.split_once(LIKEWISE).map_or(&*text, |(sentence, _)| sentence);
    if others.is_empty() && sentence.len() == text.len() {
        return Some(text);
    }
    Some(format!("{sentence} (and more, which `check` lists)"))
}

/// Makes one error of all `faults` that concern one role, such as the `up_proj` of each layer. A fault is the name of
/// a tensor with what is wrong with it.
pub fn by_role(faults: Vec<(String, String)>) -> Vec<Problem> {
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    let mut group_of = HashMap::default();
    for (name, fault) in faults {
        let place = Place::of(&name);
        let group = *group_of.entry((place.stack.to_owned(), place.role())).or_insert(groups.len());
        if group == groups.len() {
            groups.push((fault, Vec::new()));
        }
        groups[group].1.push(name);
    }
    let as_one = |(mut message, names): (String, Vec<String>)| {
        if names.len() > 1 {
            message += &format!("{LIKEWISE}{}", human::some_of(names[1..].iter(), 3));
        }
        Problem { count: Some(names.len() as u64), ..mismatch(message).of(&names[0]) }
    };
    groups.into_iter().map(as_one).collect()
}

/// Holds the numbers of the layers that have tensors to the `stated` count. Up to `spare` more may follow.
pub fn layer_problems(present: &BTreeSet<u64>, stated: u64, spare: u64) -> Vec<Problem> {
    const SHOWN: usize = 5;
    let mut problems = Vec::new();
    let given = format!("its settings give {}", human::counted(stated, "layer"));
    let absent = stated - present.range(..stated).count() as u64;
    if absent > 0 {
        let first = (0..stated).filter(|layer| !present.contains(layer)).take(SHOWN);
        let more = if absent > SHOWN as u64 { ", …" } else { "" };
        let message =
            format!("{given}, but it has no tensors for layer {}{more}", human::joined(first, ", "));
        problems.push(Problem { count: Some(absent), ..mismatch(message) });
    }
    let mut extra = present.range(stated.saturating_add(spare)..).peekable();
    if extra.peek().is_some() {
        problems.push(mismatch(format!("{given}, but it also has layer {}", human::some_of(extra, SHOWN))));
    }
    problems
}
