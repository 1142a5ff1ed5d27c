//! What an adapter holds, whichever library wrote it.

use foldhash::HashMap;

use super::change::{Adjustment, ChangeKind, LoraFactors, Orientation};
use super::experts::ExpertFactors;
use super::layer::AdaptedLayer;
use super::naming::{self, GGUF_KIND, GGUF_METHOD, PartRole};
use super::peft::PeftConfigs;
use super::targets::is_stack;
use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::error::{About, Result, bail};
use crate::format::{Format, gguf, quotable};
use crate::shape;
use crate::tensor::{Span, Tensor};

/// Returns whether the checkpoint is a standalone adapter of any method. A model saved with its adapter inside is
/// not.
pub fn is_adapter(checkpoint: &Checkpoint) -> bool {
    if checkpoint.format.follows_ggml() && checkpoint.metadata.text(gguf::KIND) == Some(GGUF_KIND) {
        return true;
    }
    let is_peft_file = checkpoint.files.iter().any(|file| file.name.starts_with("adapter_model"));
    let mut adapting = 0;
    let mut wrapped = 0;
    for entry in &checkpoint.entries {
        match naming::parse(&entry.name) {
            // Activations have an `alpha` too.
            Some((_, PartRole::Alpha)) => {}
            Some(_) => adapting += 1,
            None if entry.name.ends_with(".base_layer.weight") => wrapped += 1,
            None => {}
        }
    }
    // PEFT saves the base's own weight for an embedding and a head, and for no other layer.
    let is_mostly_adapter = adapting > 0 && 2 * adapting >= checkpoint.entries.len() && wrapped <= 2;
    is_mostly_adapter || is_peft_file && checkpoint.adapter_config()["peft_type"].is_string()
}

/// Returns the adapter's layers in file order, and the entries that it saves whole instead of as factors.
pub(super) fn layers(adapter: &Checkpoint) -> (Vec<AdaptedLayer<'_>>, Vec<usize>) {
    let mut layers: Vec<AdaptedLayer> = Vec::new();
    let mut positions: HashMap<&str, usize> = HashMap::default();
    let mut whole = Vec::new();
    for (index, entry) in adapter.entries.iter().enumerate() {
        let Some((name, role)) = naming::parse(&entry.name) else {
            whole.push(index);
            continue;
        };
        let position = *positions.entry(name).or_insert(layers.len());
        if position == layers.len() {
            layers.push(AdaptedLayer { name, parts: Vec::new() });
        }
        layers[position].parts.push((role, index));
    }
    (layers, whole)
}

/// All the changes that an adapter makes to its base.
#[derive(Default)]
pub(super) struct AdapterChanges {
    /// Changes to single tensors. Replacements come first.
    pub adjustments: Vec<Adjustment>,
    /// Factors for stacked experts. They become adjustments once it is known how the base stores its experts.
    pub experts: Vec<ExpertFactors>,
}

/// Returns the changes that `adapter` makes when it is applied at `strength`.
pub(super) fn changes(adapter: &Checkpoint, strength: f64) -> Result<AdapterChanges> {
    refuse_other_gguf_methods(adapter)?;
    let configs = PeftConfigs::of(adapter)?;
    let (layers, whole) = layers(adapter);
    let mut changes = AdapterChanges::default();
    for index in whole {
        let name = &adapter.entries[index].name;
        if naming::without_wrapper(name).is_some_and(|plain| !adapter.named(&plain).is_empty()) {
            continue;
        }
        let target = naming::saved_name(name);
        changes.adjustments.push(Adjustment {
            target,
            expert: None,
            effect: ChangeKind::Replace(adapter.tensor(index)?),
        });
    }
    for layer in &layers {
        add_layer(&mut changes, adapter, layer, &configs, strength).about(quotable(layer.name))?;
    }
    if changes.adjustments.is_empty() && changes.experts.is_empty() {
        bail!("the adapter has no tensors");
    }
    Ok(changes)
}

fn refuse_other_gguf_methods(adapter: &Checkpoint) -> Result<()> {
    if let Some(method) = adapter.metadata.text(GGUF_METHOD).filter(|&method| method != "lora") {
        bail!("its method is {}; only LoRA is applied here", quotable(method));
    }
    if adapter.metadata.get("adapter.alora.invocation_tokens").is_some() {
        bail!("it is an activated LoRA, which applies to some tokens only and so cannot be merged");
    }
    Ok(())
}

fn add_layer(
    AdapterChanges { adjustments, experts }: &mut AdapterChanges,
    adapter: &Checkpoint,
    layer: &AdaptedLayer,
    configs: &PeftConfigs,
    strength: f64,
) -> Result<()> {
    if let Some(fault) = layer.fault() {
        bail!("{fault}");
    }
    let part = |role| layer.part(role).map(|entry| adapter.tensor(entry)).transpose();
    let change =
        |leaf: &str, expert, effect| Adjustment { target: format!("{}.{leaf}", layer.name), expert, effect };
    for (role, leaf) in [(PartRole::WeightDifference, "weight"), (PartRole::BiasDifference, "bias")] {
        adjustments
            .extend(part(role)?.map(|difference| change(leaf, None, ChangeKind::Add(difference, strength))));
    }
    let (Some(down), Some(up), Some(rank @ 1..)) = (layer.down(), layer.up(), layer.rank(adapter)) else {
        if layer.up().is_some() {
            bail!("its factor B is no matrix");
        }
        return Ok(());
    };
    if let Some((parameter, rank)) = configs.parameter(layer.name) {
        let scale = strength * configs.scale(adapter, &layer.renamed(&parameter), rank)?;
        let (up, down) = as_matrices(&adapter.tensor(up)?, &adapter.tensor(down)?)?;
        let all = LoraFactors { up, down, scale, magnitude: None, orientation: Orientation::AsStored };
        if all.up.shape()[1] == rank && !is_stack(&parameter) {
            adjustments.push(Adjustment {
                target: parameter,
                expert: None,
                effect: ChangeKind::LowRank(all),
            });
        } else {
            experts.push(ExpertFactors::new(parameter, &all, rank, configs.has_old_experts(layer.name))?);
        }
        return Ok(());
    }
    let scale = strength * configs.scale(adapter, layer, rank)?;
    adjustments
        .extend(part(PartRole::UpBias)?.map(|bias| change("bias", None, ChangeKind::Add(bias, scale))));

    let (mut up, mut down) = (adapter.tensor(up)?, adapter.tensor(down)?);
    if layer.is_of_mlx() {
        if up.shape().len() > 2 {
            bail!(
                "it adapts a stack of experts, which is not applied here for mlx-lm; merge it with mlx_lm.fuse"
            );
        }
        (up, down) = (up.transposed(), down.transposed());
    }
    let mut orientation =
        if configs.has_inputs_first(layer.name) { Orientation::Either } else { Orientation::OutputsFirst };
    if layer.is_gguf_embedding(adapter) {
        down = down.transposed();
    }
    if layer.is_gguf_embedding(adapter)
        || layer.is_mlx_embedding()
        || layer.part(PartRole::EmbeddingUp).is_some()
    {
        orientation = Orientation::InputsFirst;
    }
    let mut magnitude = part(PartRole::Magnitude)?;
    // The shape of a DoRA magnitude tells its axis only in kohya's files. PEFT's is always per output, although it
    // has the shape that kohya uses for per-input magnitudes, so it is flattened.
    let is_of_kohya = |entry: usize| adapter.entries[entry].name.ends_with(naming::KOHYA_MAGNITUDE);
    if !layer.part(PartRole::Magnitude).is_some_and(is_of_kohya) {
        magnitude = magnitude.map(|lengths| lengths.reshaped(&[lengths.len()]));
    }
    for (expert, up, down) in by_expert(adapter, up, down) {
        let (up, down) = as_matrices(&up, &down)?;
        let update = LoraFactors { up, down, scale, magnitude: magnitude.clone(), orientation };
        adjustments.push(change("weight", expert, ChangeKind::LowRank(update)));
    }
    Ok(())
}

/// Splits a GGUF's stacked factors into `(expert, up, down)` for each expert. Other factors come back as one item.
fn by_expert(adapter: &Checkpoint, up: Tensor, down: Tensor) -> Vec<(Option<u64>, Tensor, Tensor)> {
    match (adapter.format, up.shape(), down.shape()) {
        (Format::Gguf, &[experts, _, _], &[same, _, _]) if experts == same && !up.is_empty() => {
            let of_expert = |tensor: &Tensor, expert| tensor.sliced(&[Span::index(expert)]);
            (0..experts)
                .map(|expert| (Some(expert), of_expert(&up, expert), of_expert(&down, expert)))
                .collect()
        }
        _ => vec![(None, up, down)],
    }
}

/// Reshapes both factors to matrices. For a convolution, A holds the kernel and B has a kernel of size one.
fn as_matrices(up: &Tensor, down: &Tensor) -> Result<(Tensor, Tensor)> {
    match (up.shape(), down.shape()) {
        (&[outputs, rank, ref kernel @ ..], &[same, ref inputs @ ..])
            if rank == same
                && shape::len(kernel) == 1
                && !inputs.is_empty()
                && !up.is_empty()
                && !down.is_empty() =>
        {
            Ok((up.reshaped(&[outputs, rank]), down.reshaped(&[rank, shape::len(inputs)])))
        }
        (up, down) => {
            bail!("its factors of {} and {} cannot be multiplied", human::shape(up), human::shape(down))
        }
    }
}
