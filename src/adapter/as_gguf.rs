//! A PEFT adapter as llama.cpp's converter would write it, so that it can be compared with its GGUF.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::contents;
use super::layer::AdaptedLayer;
use super::naming::{self, GGUF_ALPHA, GGUF_METHOD, PartRole};
use super::peft::PeftConfigs;
use crate::checkpoint::{Checkpoint, Derivation};
use crate::conversion::{self, GgufTarget, LayoutStep, Translator};
use crate::error::{About, Result};
use crate::format::metadata::Value;
use crate::format::{Entry, Format, Storage, gguf};
use crate::tensor::Tensor;

/// The head sizes to try. Permuting heads of size 2 changes nothing, so that size would hide a missing permutation.
const HEAD_SIZES: std::ops::RangeInclusive<u64> = 4..=1024;

struct AsGguf(Arc<Checkpoint>);

impl Derivation for AsGguf {
    fn again(&self, peft: Arc<Checkpoint>) -> Result<Checkpoint> {
        view(&peft, self.0.clone())
    }
}

/// Returns a view of `peft` with the names and layout of `gguf`, or `None` unless they are a PEFT adapter and a GGUF
/// adapter of a known architecture.
pub fn as_gguf(peft: &Arc<Checkpoint>, gguf: &Checkpoint) -> Option<Result<Checkpoint>> {
    let is_pair = !peft.format.follows_ggml()
        && gguf.format.follows_ggml()
        && [peft, gguf].into_iter().all(contents::is_adapter);
    (is_pair && Translator::for_gguf(gguf).is_known())
        .then(|| view(peft, Arc::new(gguf.clone())).about(peft.address().display()))
}

/// One tensor of the PEFT adapter, on its way to the GGUF.
struct AdapterTensor {
    entry: usize,
    expert: Option<u64>,
    tensor: Tensor,
    /// Whether its rows are those of attention heads that the converter reorders.
    is_permuted: bool,
}

fn view(peft: &Arc<Checkpoint>, gguf: Arc<Checkpoint>) -> Result<Checkpoint> {
    let (layers, whole) = contents::layers(peft);
    let mut pieces = pieces(peft, &gguf, &layers, &whole)?;
    if let Some(size) = head_size(&pieces, &gguf)? {
        for piece in pieces.values_mut().flatten().filter(|piece| piece.is_permuted) {
            let heads = piece.tensor.shape()[0] / size;
            piece.tensor =
                LayoutStep::PermuteHeads(heads).apply(&piece.tensor).unwrap_or(piece.tensor.clone());
        }
    }

    let mut view = Checkpoint::derived(peft, AsGguf(gguf.clone()));
    let mut entries: Vec<Option<Entry>> = std::mem::take(&mut view.entries).into_iter().map(Some).collect();
    for (name, mut group) in pieces {
        group.sort_by_key(|piece| piece.expert);
        let first = &peft.entries[group[0].entry];
        let is_stacked = group[0].expert.is_some();
        if !is_stacked {
            // If two tensors map to one GGUF name, the second keeps its original name and so stays unpaired.
            group.truncate(1);
        }
        let tensor = if is_stacked {
            conversion::stacked(group.iter().map(|piece| piece.tensor.clone()).collect()).about(&name)?
        } else {
            group[0].tensor.clone()
        };
        for piece in &group {
            entries[piece.entry] = None;
        }
        entries[group[0].entry] = Some(Entry {
            name: name.into(),
            shape: tensor.shape().into(),
            bytes: tensor.bytes(),
            storage: Storage::Computed(Arc::new(tensor)),
            ..first.clone()
        });
    }
    view.entries = entries.into_iter().flatten().collect();
    view.format = Format::Gguf;
    view.metadata.0.clear();
    for key in [gguf::ARCHITECTURE, gguf::KIND, GGUF_METHOD] {
        view.metadata.0.extend(gguf.metadata.get(key).map(|value| (key.into(), value.clone())));
    }
    if let Some(alpha) = equivalent_alpha(peft, &gguf, &layers) {
        view.metadata.set(GGUF_ALPHA, Value::f32(alpha));
    }
    Ok(view)
}

/// Groups the adapter's tensors by their GGUF names. A tensor with no GGUF name is left out, and so stays unpaired.
fn pieces(
    peft: &Checkpoint,
    gguf: &Checkpoint,
    layers: &[AdaptedLayer],
    whole: &[usize],
) -> Result<BTreeMap<String, Vec<AdapterTensor>>> {
    let translator = Translator::for_gguf(gguf);
    let only_target =
        |name: &str| <[GgufTarget; 1]>::try_from(translator.targets(name)).ok().map(|[target]| target);
    let mut pieces: BTreeMap<String, Vec<AdapterTensor>> = BTreeMap::new();
    for layer in layers {
        let Some(target) = only_target(&format!("{}.weight", layer.name)) else { continue };
        for &(role, entry) in &layer.parts {
            let (ending, tensor) = match (role, peft.tensor(entry)) {
                (PartRole::Down, Ok(tensor)) => ("lora_a", tensor),
                (PartRole::EmbeddingDown, Ok(tensor)) => ("lora_a", tensor.transposed()),
                (PartRole::Up | PartRole::EmbeddingUp, Ok(tensor)) => ("lora_b", tensor),
                _ => continue,
            };
            // Only the step that permutes heads needs a setting that an adapter does not record.
            let permutes = matches!(target.step, Err(_) | Ok(Some(LayoutStep::PermuteHeads(_))));
            let is_permuted =
                role == PartRole::Up && permutes && tensor.shape().len() == 2 && !tensor.is_empty();
            let piece = AdapterTensor { entry, expert: target.expert, tensor, is_permuted };
            pieces.entry(format!("{}.{ending}", target.name)).or_default().push(piece);
        }
    }
    for &entry in whole {
        let target = only_target(&naming::saved_name(&peft.entries[entry].name));
        if let (Some(GgufTarget { name, expert, step: Ok(step), .. }), Ok(tensor)) =
            (target, peft.tensor(entry))
            && !gguf.named(&name).is_empty()
        {
            let tensor = step.map_or(Ok(tensor.clone()), |step| step.apply(&tensor))?;
            pieces.entry(name).or_default().push(AdapterTensor { entry, expert, tensor, is_permuted: false });
        }
    }
    Ok(pieces)
}

/// Infers the size of an attention head, which neither file records.
///
/// The converter moves a head's middle row to second place, so the best size is the one whose middle row is closest
/// to the GGUF's second row. One size is used for all layers, so a wrongly permuted layer still differs.
fn head_size(pieces: &BTreeMap<String, Vec<AdapterTensor>>, gguf: &Checkpoint) -> Result<Option<u64>> {
    let mut distances: BTreeMap<u64, f64> = BTreeMap::new();
    // Reverse order puts queries before keys. Queries have more heads, so they give better evidence.
    let permuted = pieces.iter().rev().filter(|(_, group)| group[0].is_permuted);
    for (name, group) in permuted {
        let ours = &group[0].tensor;
        let Some(Ok(theirs)) = gguf.named(name).first().map(|&entry| gguf.tensor(entry)) else { continue };
        let &[rows @ 2..=u64::MAX, rank @ ..=65_536] = ours.shape() else { continue };
        if theirs.shape() != ours.shape() {
            continue;
        }
        let second = theirs.values::<f64>(rank, rank as usize)?;
        if second.iter().all(|&value| value == 0.0) {
            continue;
        }
        for size in HEAD_SIZES.step_by(2).filter(|&size| rows.is_multiple_of(size)) {
            let middle = ours.values::<f64>(size / 2 * rank, rank as usize)?;
            distances.insert(size, middle.iter().zip(&second).map(|(a, b)| (a - b).powi(2)).sum());
        }
        break;
    }
    Ok(distances.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).map(|(size, _)| size))
}

/// Returns the alpha with which llama.cpp would scale as PEFT does. A GGUF has one alpha for all layers, so if any
/// layer needs a different value from the GGUF's, that value is returned to expose the mismatch.
fn equivalent_alpha(peft: &Checkpoint, gguf: &Checkpoint, layers: &[AdaptedLayer]) -> Option<f32> {
    let configs = PeftConfigs::unchecked(peft).ok().filter(|configs| !configs.0.is_empty())?;
    let stated = gguf.metadata.get(GGUF_ALPHA).and_then(Value::as_f64).map(|alpha| alpha as f32);
    let needed = |layer: &AdaptedLayer| {
        let rank = layer.rank(peft)?;
        Some((configs.scale(peft, layer, rank).ok()? * rank as f64) as f32)
    };
    let alphas: Vec<f32> = layers.iter().filter_map(needed).collect();
    alphas.iter().copied().find(|&alpha| Some(alpha) != stated).or(alphas.first().copied())
}
