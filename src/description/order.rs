//! Sorts the tensors of a checkpoint into the order of execution. The tensors of one module stay together.

use foldhash::HashMap;

use super::facts::TensorFacts;
use super::gguf;
use super::loading::Loading;
use super::place::{DOT, number};
use crate::atlas::transformers::{LayerKind, word};
use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::format::Entry;

/// Names that nest deeper stay in their natural order from there on.
const DEEPEST: usize = 24;
const MIDDLE: f32 = 0.5;

/// Where the parts of a U-Net or an autoencoder run, by a word in their names. No model of the atlas is named so.
#[rustfmt::skip]
const STAGES: &[(&str, f32)] = &[
    ("time", 0.05), ("stem", 0.0), ("in", 0.1), ("input", 0.1), ("down", 0.3), ("mid", 0.5), ("middle", 0.5),
    ("up", 0.7), ("output", 0.8), ("final", 0.9), ("out", 0.95), ("resnets", 0.4), ("shortcut", 0.9),
    ("downsample", 0.9), ("downsamplers", 0.9), ("upsamplers", 0.9),
];

pub(super) struct Sorter<'a> {
    entries: &'a [Entry],
    facts: &'a [TensorFacts],
    loading: Option<&'a Loading>,
    has_gguf_names: bool,
    is_file_order_chosen: bool,
}

/// The tensors whose names go on with one word.
struct Module<'a> {
    word: &'a str,
    /// Each entry, with the rest of its name.
    members: Vec<(usize, &'a str)>,
}

/// A numbered module whose order is known.
struct SortedModule<'a> {
    module: Module<'a>,
    /// The positions of its members, in the order of execution.
    positions: Vec<usize>,
}

impl<'a> SortedModule<'a> {
    /// `order` has the entries of `module` in the order of execution.
    fn of(module: Module<'a>, order: &[usize]) -> Self {
        let position_of: HashMap<usize, usize> =
            module.members.iter().map(|(entry, _)| *entry).zip(0..).collect();
        Self { positions: order.iter().map(|entry| position_of[entry]).collect(), module }
    }

    /// Returns whether `other` is numbered too, and has tensors of the same names.
    fn is_like(&self, other: &Module) -> bool {
        let rests = self.module.members.iter().map(|(_, rest)| *rest);
        number(other.word).is_some() && rests.eq(other.members.iter().map(|(_, rest)| *rest))
    }
}

impl<'a> Sorter<'a> {
    pub fn new(checkpoint: &'a Checkpoint, facts: &'a [TensorFacts], loading: Option<&'a Loading>) -> Self {
        let entries = &checkpoint.entries[..];
        let has_gguf_names = gguf::has_gguf_names(checkpoint);
        Self { entries, facts, loading, has_gguf_names, is_file_order_chosen: is_unsorted(entries) }
    }

    /// `by_name` are all entries in the natural order of their names, which settles every tie.
    pub fn sort(&self, by_name: &[usize]) -> Vec<usize> {
        let mut order = Vec::with_capacity(by_name.len());
        self.add(by_name.iter().map(|&entry| (entry, &*self.entries[entry].name)).collect(), 0, &mut order);
        order
    }

    fn add(&self, members: Vec<(usize, &'a str)>, depth: usize, order: &mut Vec<usize>) {
        if members.len() == 1 || depth == DEEPEST {
            return order.extend(members.iter().map(|(entry, _)| entry));
        }
        let modules = modules_of(members);
        let guesses = self.guessed_places(&modules);
        let mut ranked: Vec<_> = modules
            .into_iter()
            .zip(guesses)
            .map(|(own, guess)| (self.known_rank(&own), guess, own))
            .collect();
        ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        // Layers and experts are mostly alike, so the order that is found for one serves its siblings.
        let mut previous: Option<SortedModule> = None;
        for (_, _, module) in ranked {
            if let Some(sorted) = previous.as_ref().filter(|sorted| sorted.is_like(&module)) {
                order.extend(sorted.positions.iter().map(|&position| module.members[position].0));
            } else if number(module.word).is_some() {
                let start = order.len();
                self.add(module.members.clone(), depth + 1, order);
                previous = Some(SortedModule::of(module, &order[start..]));
            } else {
                self.add(module.members, depth + 1, order);
            }
        }
    }

    /// Returns the first slot that the module fills, and which of that slot's sources it is.
    fn known_rank(&self, module: &Module) -> (usize, usize) {
        let Some(loading) = self.loading else { return (usize::MAX, 0) };
        let rank = |&(entry, _): &(usize, &str)| {
            let source = loading.placements[entry].fusion.map_or(1, |fusion| fusion.source + 1);
            loading
                .slot_of(entry)
                .map(|slot| (slot, source))
                .or_else(|| Some((loading.undescribed(entry)?, 0)))
        };
        module.members.iter().filter_map(rank).min().unwrap_or((usize::MAX, 0))
    }

    /// Returns where each of these siblings probably runs: the lower, the earlier.
    fn guessed_places(&self, modules: &[Module]) -> Vec<f32> {
        if modules.len() == 1 || modules.iter().all(|module| number(module.word).is_some()) {
            return vec![MIDDLE; modules.len()];
        }
        let known = |module: &Module| match module.word {
            "weight" => Some(0.0),
            "bias" => Some(0.01),
            name if self.has_gguf_names => gguf::place_of(name).or(Some(MIDDLE)),
            name => word(name)?.place,
        };
        if self.is_file_order_chosen && !modules.iter().all(|module| known(module).is_some()) {
            let first_in_file =
                |module: &Module| module.members.iter().map(|&(entry, _)| entry).min().unwrap_or(0);
            return modules.iter().map(|module| first_in_file(module) as f32).collect();
        }
        let has_stack = modules.iter().any(is_stack);
        let guess = |module: &Module| match self.has_gguf_names {
            true => known(module),
            // Stages such as `layer1` to `layer4` run in the order of their numbers, wherever each name usually is.
            false if is_stack(module) && module.word.ends_with(char::is_numeric) => Some(MIDDLE),
            false => self
                .place_by_shape(module, has_stack)
                .or_else(|| stage_of(module.word))
                .or_else(|| known(module)),
        };
        let mut places: Vec<f32> = modules.iter().map(|module| guess(module).unwrap_or(MIDDLE)).collect();
        follow_convolutions(modules, &mut places);
        places
    }

    /// A model starts with what takes pixels or tokens, and ends with a classifier after its stacks.
    fn place_by_shape(&self, module: &Module, is_beside_stack: bool) -> Option<f32> {
        let &(weight, _) = module.members.iter().find(|(_, rest)| *rest == "weight")?;
        let is_usually_early =
            word(module.word).and_then(|usual| usual.place).is_some_and(|place| place < 0.3);
        match (self.facts[weight].kind, &self.entries[weight].shape[..]) {
            (LayerKind::Convolution, [_, ..=4, _, _]) if is_beside_stack => Some(0.0),
            (LayerKind::Embedding, _) if is_beside_stack => Some(0.0),
            (LayerKind::Linear, _)
                if is_beside_stack && !is_usually_early && stage_of(module.word).is_none() =>
            {
                Some(1.0)
            }
            _ => None,
        }
    }
}

/// Groups `members` by the next word of their names, in the order in which those first come.
fn modules_of<'a>(members: Vec<(usize, &'a str)>) -> Vec<Module<'a>> {
    let mut modules: Vec<Module> = Vec::new();
    let mut place_of: HashMap<&str, usize> = HashMap::default();
    for (entry, name) in members {
        let (word, rest) = name.split_once(DOT).unwrap_or((name, ""));
        let place = match modules.last() {
            Some(last) if last.word == word => modules.len() - 1,
            _ => *place_of.entry(word).or_insert(modules.len()),
        };
        if place == modules.len() {
            modules.push(Module { word, members: Vec::new() });
        }
        modules[place].members.push((entry, rest));
    }
    modules
}

fn is_stack(module: &Module) -> bool {
    let is_numbered = |rest: &str| rest.split_once(DOT).is_some_and(|(word, _)| number(word).is_some());
    module.members.iter().all(|(_, rest)| is_numbered(rest) && rest.matches('.').count() > 1)
}

fn stage_of(name: &str) -> Option<f32> {
    // `up_proj` and its like are an MLP's, and the atlas knows those.
    if word(name).is_some_and(|usual| usual.projection.is_some()) {
        return None;
    }
    let place = name.split('_').find_map(|part| STAGES.iter().find(|(own, _)| *own == part))?.1;
    Some(if name.contains("norm") { place - 0.01 } else { place })
}

/// A batch norm such as `bn2` runs right after the convolution of its number.
fn follow_convolutions(modules: &[Module], places: &mut [f32]) {
    let digits = |name: &'_ str| name.trim_start_matches(|c: char| !c.is_ascii_digit()).to_owned();
    let convolutions: HashMap<String, f32> = (modules.iter().zip(&*places))
        .filter(|(module, _)| module.word.starts_with("conv"))
        .map(|(module, &place)| (digits(module.word), place))
        .collect();
    for (module, place) in modules.iter().zip(places).filter(|_| !convolutions.is_empty()) {
        if module.members.iter().any(|(_, rest)| *rest == "running_mean") {
            *place = convolutions.get(&digits(module.word)).map_or(*place, |convolution| convolution + 0.001);
        }
    }
}

/// safetensors sorts by type and then by name. Any other order is the one in which the model defined its modules.
fn is_unsorted(entries: &[Entry]) -> bool {
    let mut neighbours =
        entries.windows(2).filter(|pair| pair[0].file == pair[1].file && pair[0].dtype() == pair[1].dtype());
    neighbours.any(|pair| {
        *pair[0].name > *pair[1].name && human::natural_order(&pair[0].name, &pair[1].name).is_gt()
    })
}
