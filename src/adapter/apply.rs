//! The view of a base with its adapter.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::change::{Adjustment, ChangeKind, LoraFactors, Orientation};
use super::contents::{self, AdapterChanges};
use super::placing::{self, PlacedChange};
use super::side_files::{self, StructureChanges};
use super::{dora, is_adapter, loaded, product, task, tying};
use crate::checkpoint::{Checkpoint, Derivation};
use crate::codec::Precision;
use crate::description::{self, Axis, Description, TensorFacts};
use crate::display::human;
use crate::dtype::DType;
use crate::error::{About, Result, bail};
use crate::format::{Entry, Storage};
use crate::shape;
use crate::tensor::{Span, Tensor};

/// The derivation that [`apply`] makes.
pub struct Applied {
    pub adapter: Arc<Checkpoint>,
    pub scale: f64,
}

impl Derivation for Applied {
    fn again(&self, base: Arc<Checkpoint>) -> Result<Checkpoint> {
        apply(&base, &Arc::new(self.adapter.reopen(self.adapter.options())?), self.scale)
    }
}

/// Returns a view of `base` with `adapter` applied at `scale` times its own strength. Changed tensors are computed in
/// F32, and the others stay as they are stored.
pub fn apply(base: &Arc<Checkpoint>, adapter: &Arc<Checkpoint>, scale: f64) -> Result<Checkpoint> {
    let mut view = Checkpoint::derived(base, Applied { adapter: adapter.clone(), scale });
    view.title = format!("{} + {}", base.title, adapter.title);
    adapt(&mut view, base, adapter, scale).about(adapter.address().display())?;
    view.also_reads(adapter);
    Ok(view)
}

fn adapt(view: &mut Checkpoint, base: &Checkpoint, adapter: &Checkpoint, scale: f64) -> Result<()> {
    if !is_adapter(adapter) {
        bail!("this is not an adapter: it has no pairs of low-rank factors");
    }
    if let Some(problem) = adapter.problems.iter().find(|problem| problem.is_error()) {
        bail!("{problem}");
    }
    let all_changes = contents::changes(adapter, scale)?;
    let class = loaded::trained_class(base, adapter, &all_changes);
    let AdapterChanges { adjustments: mut changes, experts } = all_changes;
    // Adding a head or untying one changes the entries, so the view is described again after each.
    let mut description = Description::as_class(view, class);
    let mut done = StructureChanges::default();
    if let Some(loading) = description.loading() {
        done.task = task::take_head(view, base, loading, &mut changes)?;
    }
    if !done.task.is_empty() {
        description = Description::as_class(view, class);
    }
    done.is_untied = tying::untie(view, &description, adapter, &mut changes)?;
    if done.is_untied {
        description = Description::as_class(view, class);
    }
    let mut by_entry: BTreeMap<usize, Vec<Adjustment>> = BTreeMap::new();
    for PlacedChange { entry, change } in
        placing::place(base, &view.entries, &description, adapter, changes, &experts)?
    {
        by_entry.entry(entry).or_default().push(change);
    }
    if let Some(doubt) = base.packing_doubts(by_entry.keys().map(|&index| &view.entries[index])) {
        bail!("the base's weights are not known: {doubt}");
    }
    for (index, changes) in by_entry {
        let entry = &mut view.entries[index];
        // A weight that cannot be read stays so, and says why when it is asked for.
        if entry.fault.is_none() {
            *entry = changed_entry(base, entry, &description.tensors[index], &changes).about(&entry.name)?;
        }
    }
    side_files::update(view, &description, base, adapter, done)
}

fn changed_entry(
    base: &Checkpoint,
    entry: &Entry,
    facts: &TensorFacts,
    changes: &[Adjustment],
) -> Result<Entry> {
    let may_be_codes = |dtype: DType| base.options().raw && !dtype.is_block() && dtype.bits() <= 8;
    let only_replaces = changes.iter().all(|change| matches!(change.effect, ChangeKind::Replace(_)));
    if let Some(dtype) = entry.dtype().filter(|_| !only_replaces)
        && (dtype.is_integral() || Precision::of(dtype) != Precision::Single || may_be_codes(dtype))
    {
        bail!("the base stores it as {dtype}, to which no adapter is applied");
    }
    let stored = description::plain_tensor(base, entry)?;
    let tensor = if changes.iter().any(|change| change.expert.is_some()) {
        changed_experts(&stored, changes)?
    } else {
        let may_resize = facts.axes[0] == Some(Axis::Tokens);
        changed(stored, changes.iter(), may_resize)?
    };
    Ok(Entry {
        shape: tensor.shape().into(),
        replaced_type: entry.replaced_type.or(entry.dtype()),
        replaces_packed: entry.replaces_packed || !entry.parts().is_empty(),
        storage: Storage::Computed(Arc::new(tensor)),
        ..entry.clone()
    })
}

fn changed_experts(stack: &Tensor, changes: &[Adjustment]) -> Result<Tensor> {
    let &[count, _, _] = stack.shape() else {
        bail!("the adapter has experts for it, and the base has none")
    };
    let mut by_expert: BTreeMap<u64, Vec<&Adjustment>> = BTreeMap::new();
    for change in changes {
        let Some(expert) = change.expert.filter(|&expert| expert < count && !stack.is_empty()) else {
            bail!("the adapter has more experts than the base's {count}");
        };
        by_expert.entry(expert).or_default().push(change);
    }
    let mut pieces = Vec::new();
    let mut next = 0;
    for (expert, changes) in by_expert {
        pieces.push(stack.sliced(&[Span::range(next..expert)]));
        pieces.push(changed(stack.sliced(&[Span::index(expert)]), changes.into_iter(), false)?);
        next = expert + 1;
    }
    pieces.push(stack.sliced(&[Span::range(next..count)]));
    pieces.retain(|piece| !piece.is_empty());
    Ok(Tensor::joined(stack.shape(), pieces))
}

fn changed<'a>(
    mut tensor: Tensor,
    changes: impl Iterator<Item = &'a Adjustment>,
    may_resize: bool,
) -> Result<Tensor> {
    let mut kinds = Vec::new();
    for change in changes {
        let kind = std::mem::discriminant(&change.effect);
        if kinds.contains(&kind) {
            bail!("the adapter changes it twice, under two names");
        }
        kinds.push(kind);
        let misfit = |own: &Tensor| {
            format!(
                "the adapter has {}, and the base {}",
                human::shape(own.shape()),
                human::shape(tensor.shape())
            )
        };
        tensor = match &change.effect {
            ChangeKind::Replace(new) if new.shape() == tensor.shape() => new.clone(),
            ChangeKind::Replace(new) if may_resize && new.shape().get(1..) == tensor.shape().get(1..) => {
                new.clone()
            }
            ChangeKind::Add(addend, scale) if addend.shape() == tensor.shape() => {
                product::plus_scaled(&tensor, addend, *scale)
            }
            ChangeKind::Replace(own) | ChangeKind::Add(own, _) => bail!("{}", misfit(own)),
            ChangeKind::LowRank(update) => with_low_rank(&tensor, update)?,
        };
    }
    Ok(tensor)
}

fn with_low_rank(weight: &Tensor, update: &LoraFactors) -> Result<Tensor> {
    let outputs = update.outputs();
    let inputs = update.inputs();
    let fits = match weight.shape() {
        [] | [_] => false,
        [rows, rest @ ..] => *rows == outputs && shape::len(rest) == inputs,
    };
    let fits_transposed = weight.shape() == [inputs, outputs];
    let has_inputs_first = match update.orientation {
        Orientation::Either | Orientation::InputsFirst if fits_transposed => true,
        Orientation::Either | Orientation::OutputsFirst | Orientation::AsStored if fits => false,
        _ => bail!(
            "the adapter is for {inputs} inputs and {outputs} outputs, and the base has {}; is this its base?",
            human::shape(weight.shape())
        ),
    };
    let sum = if has_inputs_first {
        product::plus_product(weight, update.down.transposed(), update.up.transposed(), update.scale)?
    } else {
        product::plus_product(weight, update.up.clone(), update.down.clone(), update.scale)?
    };
    match &update.magnitude {
        Some(magnitude) => dora::with_lengths(sum, magnitude, has_inputs_first),
        None => Ok(sum),
    }
}
