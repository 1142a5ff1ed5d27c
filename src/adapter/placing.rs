//! Finds the tensor of the base that each change is for, and lays the change out as that tensor is.

use std::cell::OnceCell;
use std::hash::Hash;

use foldhash::HashMap;

use super::change::{Adjustment, ChangeKind, LoraFactors, Orientation};
use super::diffusion::{self, Component};
use super::experts::ExpertFactors;
use crate::atlas::transformers::{Loader, LoaderStep};
use crate::checkpoint::Checkpoint;
use crate::conversion::{LayoutStep, Translator};
use crate::description::{Description, LayerKind, has_gguf_names, unwrapped};
use crate::display::human;
use crate::error::{About, Result, bail};
use crate::format::{Entry, gguf, quotable};
use crate::tensor::Tensor;

/// A change, with the entry that it is for.
pub(super) struct PlacedChange {
    pub entry: usize,
    pub change: Adjustment,
}

/// A map from keys to entries. A key that several entries share finds none of them.
struct UniqueKeys<K>(HashMap<K, Option<usize>>);

impl<K: Hash + Eq> UniqueKeys<K> {
    fn new<'a>(entries: &'a [Entry], key: impl Fn(&'a str) -> K) -> Self {
        let mut found = HashMap::default();
        for (index, entry) in entries.iter().enumerate() {
            found.entry(key(&entry.name)).and_modify(|only| *only = None).or_insert(Some(index));
        }
        Self(found)
    }

    fn get(&self, key: &K) -> Option<usize> {
        *self.0.get(key)?
    }
}

/// A tensor of a transformers model, with how it is converted to a tensor of the GGUF.
struct GgufSource {
    entry: usize,
    expert: Option<u64>,
    step: Result<Option<LayoutStep>>,
}

struct Places<'a> {
    entries: &'a [Entry],
    description: &'a Description,
    loader: Option<Loader<'a>>,
    exact: UniqueKeys<&'a str>,
    unwrapped: OnceCell<UniqueKeys<&'a str>>,
    in_components: OnceCell<UniqueKeys<(Option<Component>, String)>>,
    /// The name translator, when a transformers adapter is applied to a GGUF base.
    to_gguf: Option<Translator>,
    /// The base's tensors by GGUF name, when a GGUF adapter is applied to a transformers base.
    from_gguf: HashMap<String, Vec<GgufSource>>,
    /// The component that a base without any prefix is taken to be.
    sole_component: OnceCell<Component>,
}

/// Assigns each change to its entry, and fails if any has none. `entries` are the base's after any head was added or
/// untied, and `description` describes them.
pub(super) fn place(
    base: &Checkpoint,
    entries: &[Entry],
    description: &Description,
    adapter: &Checkpoint,
    mut changes: Vec<Adjustment>,
    experts: &[ExpertFactors],
) -> Result<Vec<PlacedChange>> {
    let places = Places::new(base, entries, description, adapter)?;
    for factors in experts {
        let own = match places.by_name(&factors.target) {
            Some(stack) => {
                factors.for_stack(&entries[stack], &description.tensors[stack], description.slot_of(stack))
            }
            None => factors.for_each_expert(&places.numbered_experts(&factors.target)),
        };
        changes.extend(own.about(quotable(&factors.target))?);
    }
    let mut placed = Vec::new();
    let mut unplaced = Vec::new();
    for change in changes {
        let found = places.find(&change)?;
        if found.is_empty() {
            unplaced.push(change.target);
        }
        placed.extend(found);
    }
    if !unplaced.is_empty() {
        unplaced.sort_by(|a, b| human::natural_order(a, b));
        unplaced.dedup();
        bail!(
            "{} has no place for {} of the adapter: {}",
            base.address().display(),
            human::counted(unplaced.len(), "tensor"),
            human::some_of(unplaced.iter().map(|name| quotable(name)), 4)
        );
    }
    Ok(placed)
}

impl<'a> Places<'a> {
    fn new(
        base: &Checkpoint,
        entries: &'a [Entry],
        description: &'a Description,
        adapter: &Checkpoint,
    ) -> Result<Self> {
        let architectures = [base, adapter].map(|side| side.metadata.text(gguf::ARCHITECTURE));
        if let [Some(own), Some(wanted)] = architectures
            && own != wanted
        {
            bail!("it is for the architecture {}, and the base is {}", quotable(wanted), quotable(own));
        }
        let mut places = Self {
            entries,
            description,
            loader: description.loading().map(|loading| loading.loader()),
            exact: UniqueKeys::new(entries, |name| name),
            unwrapped: OnceCell::new(),
            in_components: OnceCell::new(),
            to_gguf: None,
            from_gguf: HashMap::default(),
            sole_component: OnceCell::new(),
        };
        match (has_gguf_names(base), adapter.format.follows_ggml()) {
            (true, false) => places.to_gguf = Some(Translator::for_gguf(base)),
            (false, true) => places.from_gguf = gguf_names(base, entries),
            _ => {}
        }
        Ok(places)
    }

    fn find(&self, change: &Adjustment) -> Result<Vec<PlacedChange>> {
        if let Some(sources) = self.from_gguf.get(&change.target) {
            return sources
                .iter()
                .filter(|own| own.expert == change.expert)
                .map(|own| to_transformers_layout(own, change))
                .collect();
        }
        if let Some(entry) = self.by_name(&change.target) {
            let mut change = change.clone();
            if let ChangeKind::LowRank(update) = &mut change.effect {
                update.orientation = self.corrected(update.orientation, entry);
            }
            return Ok(vec![PlacedChange { entry, change }]);
        }
        let mut placed = Vec::new();
        for target in self.to_gguf.iter().flat_map(|translator| translator.targets(&change.target)) {
            let Some(entry) = self.exact.get(&&*target.name) else { continue };
            let effect = to_gguf_layout(&change.effect, target.step?)?;
            placed.push(PlacedChange {
                entry,
                change: Adjustment { target: change.target.clone(), expert: target.expert, effect },
            });
        }
        Ok(placed)
    }

    /// Corrects the `stated` orientation from the kind of layer, as PEFT does. `fan_in_fan_out` counts only where
    /// that kind is unknown.
    fn corrected(&self, stated: Orientation, entry: usize) -> Orientation {
        let facts = &self.description.tensors[entry];
        let is_known_linear = facts.kind == LayerKind::Linear && self.description.slot_of(entry).is_some();
        match stated {
            Orientation::InputsFirst | Orientation::AsStored => stated,
            _ if facts.has_inputs_first => Orientation::Either,
            _ if is_known_linear => Orientation::OutputsFirst,
            _ => stated,
        }
    }

    /// Returns the entry that transformers loads as the tensor `name`, if the loader at most transposes it.
    fn by_loader(&self, name: &str) -> Option<usize> {
        let (loading, placement) = (self.description.loading()?, self.loader.as_ref()?.place(name));
        let (&[slot], None) = (&placement.slots[..], placement.fusion) else { return None };
        let entry = loading.filler_of(slot)?;
        let steps = loading.placements[entry].fusion.map_or(&[][..], |fusion| fusion.steps);
        steps.iter().all(|step| matches!(step, LoaderStep::Transpose { .. })).then_some(entry)
    }

    /// Returns the experts' tensor names, in order, for each matrix that the loader fuses into `stack`, such as the
    /// gate and the up projection.
    fn numbered_experts(&self, stack: &str) -> Vec<Vec<&str>> {
        let slot = self.loader.as_ref().and_then(|loader| loader.slot_for(stack));
        let (Some(loading), Some(slot)) = (self.description.loading(), slot) else { return Vec::new() };
        let mut entries = loading.sources[slot].clone();
        entries.sort_by_key(|&entry| self.description.tensors[entry].expert);
        let mut matrices = Vec::new();
        for entry in entries {
            if let Some(fusion) =
                loading.placements[entry].fusion.filter(|it| it.steps.contains(&LoaderStep::Stack))
            {
                matrices.resize(fusion.sources, Vec::new());
                matrices[fusion.source].push(&*self.entries[entry].name);
            }
        }
        matrices
    }

    /// Finds an entry by its exact name, by the loader's renames, by its name without wrapper prefixes, or by its
    /// diffusion key, in that order.
    fn by_name(&self, name: &str) -> Option<usize> {
        if let Some(entry) = self.exact.get(&name).or_else(|| self.by_loader(name)) {
            return Some(entry);
        }
        let bare_names = self.unwrapped.get_or_init(|| UniqueKeys::new(self.entries, unwrapped));
        if let Some(entry) = bare_names.get(&unwrapped(name)) {
            return Some(entry);
        }
        let lookup = self.in_components.get_or_init(|| UniqueKeys::new(self.entries, diffusion::key));
        let (component, key) = diffusion::key(name);
        // An adapter that names no component is for the denoiser.
        let component = component.unwrap_or(Component::Denoiser);
        if let Some(entry) = lookup.get(&(Some(component), key.clone())) {
            return Some(entry);
        }
        // Two text encoders have the same names, and one base cannot be both.
        lookup.get(&(None, key)).filter(|_| *self.sole_component.get_or_init(|| component) == component)
    }
}

fn gguf_names(base: &Checkpoint, entries: &[Entry]) -> HashMap<String, Vec<GgufSource>> {
    let mut names: HashMap<String, Vec<GgufSource>> = HashMap::default();
    let Some(translator) = Translator::for_config(base) else { return names };
    for (entry, own) in entries.iter().enumerate() {
        for target in translator.targets(&own.name) {
            names.entry(target.name).or_default().push(GgufSource {
                entry,
                expert: target.expert,
                step: target.step,
            });
        }
    }
    names
}

/// Converts a change to a transformers tensor into the same change to the GGUF tensor that `step` makes of it.
fn to_gguf_layout(effect: &ChangeKind, step: Option<LayoutStep>) -> Result<ChangeKind> {
    let stepped = |tensor: &Tensor| step.map_or(Ok(tensor.clone()), |step| step.apply(tensor));
    Ok(match (effect, step) {
        (ChangeKind::Replace(tensor), _) => ChangeKind::Replace(stepped(tensor)?),
        (ChangeKind::Add(..), Some(LayoutStep::AddOne)) => effect.clone(),
        (ChangeKind::Add(tensor, scale), _) => ChangeKind::Add(stepped(tensor)?, *scale),
        // A GGUF has the outputs of every layer first.
        (ChangeKind::LowRank(update), None | Some(LayoutStep::Transpose)) => {
            let orientation = match update.orientation {
                Orientation::InputsFirst => Orientation::InputsFirst,
                Orientation::AsStored if step.is_some() => Orientation::InputsFirst,
                _ => Orientation::OutputsFirst,
            };
            ChangeKind::LowRank(LoraFactors { orientation, ..update.clone() })
        }
        (ChangeKind::LowRank(update), Some(LayoutStep::PermuteHeads(_))) => {
            ChangeKind::LowRank(LoraFactors {
                orientation: Orientation::OutputsFirst,
                up: stepped(&update.up)?,
                magnitude: update.magnitude.as_ref().map(stepped).transpose()?,
                ..update.clone()
            })
        }
        (ChangeKind::LowRank(_), Some(step)) => bail!("a low-rank change cannot follow the step `{step}`"),
    })
}

/// Converts a change to a GGUF tensor into the same change to the transformers tensor that it was made from.
fn to_transformers_layout(origin: &GgufSource, change: &Adjustment) -> Result<PlacedChange> {
    let mut effect = change.effect.clone();
    match (&mut effect, origin.step.clone()?) {
        (_, None) => {}
        (ChangeKind::Replace(tensor), Some(LayoutStep::AddOne)) => *tensor = tensor.plus(-1.0),
        (ChangeKind::LowRank(update), Some(LayoutStep::Transpose)) => {
            update.orientation = Orientation::InputsFirst
        }
        (ChangeKind::LowRank(LoraFactors { up, .. }), Some(LayoutStep::PermuteHeads(heads)))
            if up.shape()[0].is_multiple_of(heads.saturating_mul(2)) =>
        {
            let pairs = up.reshaped(&[heads, up.shape()[0] / heads / 2, 2, up.shape()[1]]);
            *up = pairs.permuted(&[0, 2, 1, 3]).reshaped(up.shape());
        }
        (_, Some(step)) => bail!("{}: the step `{step}` cannot be undone for it", change.target),
    }
    Ok(PlacedChange {
        entry: origin.entry,
        change: Adjustment { target: change.target.clone(), expert: None, effect },
    })
}
