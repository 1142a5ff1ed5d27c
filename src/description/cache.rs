//! What a model keeps for each token as it generates, worked out from the shapes of its layers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::json;

use super::dimensions::Dimensions;
use super::facts::TensorFacts;
use super::place::Place;
use crate::atlas::transformers::{LayerKind, Projection, Settings, Sublayer};
use crate::checkpoint::Checkpoint;
use crate::format::{Entry, Metadata, gguf};

const BYTES_OF_KEY_OR_VALUE: u64 = 2;
/// Runtimes keep a recurrent state in F32.
const BYTES_OF_STATE: u64 = 4;

/// What one layer keeps for one sequence.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct LayerCache {
    /// Its keys and values, or its latent, at 16 bits.
    pub bytes_per_token: u64,
    /// The most tokens that it keeps.
    pub window: Option<u64>,
    /// A recurrent state, which does not grow with the context.
    pub state_bytes: u64,
}

impl LayerCache {
    pub fn bytes(&self, context: u64) -> u64 {
        let tokens = self.window.map_or(context, |window| window.min(context));
        self.bytes_per_token.saturating_mul(tokens).saturating_add(self.state_bytes)
    }
}

type LayerTensors<'a> = Vec<(&'a Entry, &'a TensorFacts)>;

/// Returns the cache of each layer of the stack that follows `embedding`, or `None` if some layer's is not known.
pub(super) fn of_layers(
    checkpoint: &Checkpoint,
    facts: &[TensorFacts],
    embedding: usize,
    dimensions: &Dimensions,
    window_of: impl Fn(u64) -> Option<u64>,
) -> Option<Vec<LayerCache>> {
    let mut stacks: BTreeMap<&str, BTreeMap<u64, LayerTensors>> = BTreeMap::new();
    for (entry, facts) in checkpoint.entries.iter().zip(facts).filter(|(_, facts)| !facts.is_no_parameter) {
        if let (Some(Sublayer::Attention | Sublayer::CrossAttention | Sublayer::Mixer), Some(layer)) =
            (facts.block, facts.layer)
        {
            stacks
                .entry(Place::of(&entry.name).stack)
                .or_default()
                .entry(layer)
                .or_default()
                .push((entry, facts));
        }
    }
    let embedding = checkpoint.entries[embedding].name.split('.');
    let kinship = |stack: &str| stack.split('.').zip(embedding.clone()).take_while(|(a, b)| a == b).count();
    let nearness = |stack: &str| (kinship(stack), Reverse(stack.matches('.').count()));
    let (_, layers) = stacks.iter().max_by_key(|(stack, layers)| (nearness(stack), layers.len()))?;
    // The keys and values of an encoder grow with its input, which is no part of the context.
    let attends_across = |layers: &BTreeMap<u64, LayerTensors>| {
        layers.values().flatten().any(|(_, facts)| facts.block == Some(Sublayer::CrossAttention))
    };
    let is_as_near = |stack: &str| stacks.keys().all(|other| kinship(other) <= kinship(stack));
    if stacks.len() > 1 && stacks.iter().any(|(stack, layers)| is_as_near(stack) && attends_across(layers)) {
        return None;
    }
    // A GGUF counts its draft layers among the others.
    let drafts = dimensions.draft_layers.filter(|_| checkpoint.metadata.get(gguf::ARCHITECTURE).is_some());
    let without_cache = drafts.unwrap_or(0).saturating_add(dimensions.layers_sharing_cache.unwrap_or(0));
    let with_cache = dimensions
        .layers
        .filter(|_| without_cache > 0)
        .map_or(u64::MAX, |all| all.saturating_sub(without_cache));
    let of_layer = |(&number, layer): (&u64, &LayerTensors)| {
        let state_bytes = state_values(layer, dimensions)?.checked_mul(BYTES_OF_STATE)?;
        let bytes_per_token = values_per_token(layer, dimensions)?.checked_mul(BYTES_OF_KEY_OR_VALUE)?;
        Some(LayerCache { bytes_per_token, window: window_of(number), state_bytes })
    };
    layers.range(..with_cache).map(of_layer).collect()
}

/// Returns the outputs and the inputs of a matrix.
fn sides((entry, facts): (&Entry, &TensorFacts)) -> Option<(u64, u64)> {
    let &[rows, columns] = &entry.shape[..] else { return None };
    Some(if facts.has_inputs_first && !facts.is_packed_transposed {
        (columns, rows)
    } else {
        (rows, columns)
    })
}

fn values_per_token(layer: &LayerTensors, dimensions: &Dimensions) -> Option<u64> {
    let matrices = |wanted: Projection| {
        let is_wanted =
            move |facts: &TensorFacts| facts.kind == LayerKind::Linear && facts.projection == Some(wanted);
        layer
            .iter()
            .filter(move |(_, facts)| is_wanted(facts) && facts.block == Some(Sublayer::Attention))
            .filter_map(|&own| sides(own))
    };
    let outputs = |wanted| matrices(wanted).map(|(outputs, _)| outputs).max();
    let keys_and_values = || {
        outputs(Projection::Key).map(|keys| keys.saturating_add(outputs(Projection::Value).unwrap_or(keys)))
    };
    let Some((_, attended)) = matrices(Projection::Output).next() else {
        if layer.iter().any(|(_, facts)| facts.block == Some(Sublayer::Mixer)) {
            return Some(0);
        }
        return keys_and_values().or(outputs(Projection::Kv)).or_else(|| by_settings(layer, dimensions));
    };
    if let Some(latent) = outputs(Projection::KvLatent) {
        // Keys that are made from the layer's input come from no latent, so this is some other design.
        let is_expanded =
            matrices(Projection::Kv).all(|(_, inputs)| inputs <= latent && Some(inputs) != dimensions.width);
        return is_expanded.then_some(latent);
    }
    let fused = || outputs(Projection::Qkv)?.checked_sub(attended);
    // A layer with queries alone uses the cache of an earlier one.
    let shared = || outputs(Projection::Query).map(|_| 0);
    keys_and_values()
        .or(outputs(Projection::Kv))
        .or_else(fused)
        .or_else(shared)
        .or_else(|| by_settings(layer, dimensions))
}

/// Returns the keys and values that the settings call for, if two matrices of the layer's attention have that size.
fn by_settings(layer: &LayerTensors, dimensions: &Dimensions) -> Option<u64> {
    let each = dimensions.key_value_heads?.checked_mul(dimensions.head_size?)?;
    let attention = layer.iter().filter(|(_, facts)| facts.block == Some(Sublayer::Attention));
    let fitting = attention.filter_map(|&own| sides(own)).filter(|&(outputs, _)| outputs == each);
    each.checked_mul(2).filter(|_| fitting.count() >= 2)
}

/// A recurrent layer keeps the last inputs of its convolution, and a state for each channel that it gives out.
fn state_values(layer: &LayerTensors, dimensions: &Dimensions) -> Option<u64> {
    let mixer = || layer.iter().filter(|(_, facts)| facts.block == Some(Sublayer::Mixer));
    if mixer().next().is_none() {
        return Some(0);
    }
    let (convolution, _) = mixer().find(|(_, facts)| facts.kind == LayerKind::Convolution)?;
    let last_inputs = convolution.shape.first()?.checked_mul(convolution.shape.last()?.checked_sub(1)?)?;
    let Some(state_size) = dimensions.state_size else { return Some(last_inputs) };
    let output = mixer().find(|(entry, facts)| {
        facts.kind == LayerKind::Linear && Place::of(&entry.name).rest.contains("out")
    })?;
    sides(*output)?.1.checked_mul(state_size)?.checked_add(last_inputs)
}

/// Returns how many tokens `layer` attends to, as transformers' cache decides it.
pub(super) fn window_by_settings(text: &Settings, layer: u64) -> Option<u64> {
    let (window, chunk) =
        (text.get("sliding_window").as_count(), text.get("attention_chunk_size").as_count());
    let Some(types) = text.get("layer_types").as_list() else { return window.or(chunk) };
    match types.get(layer as usize)?.as_text()? {
        "sliding_attention" | "hybrid_sliding" => window,
        "chunked_attention" => chunk,
        _ => None,
    }
}

/// Returns a function from a layer to its window. Where the header has no pattern, llama.cpp has the usual one of the
/// architecture built in, which is also transformers' default.
pub(super) fn windows_of_gguf(metadata: &Metadata, layers: Option<u64>) -> impl Fn(u64) -> Option<u64> {
    let architecture = metadata.text(gguf::ARCHITECTURE).unwrap_or_default();
    let window =
        metadata.number(&format!("{architecture}.attention.sliding_window")).filter(|&window| window > 0);
    let pattern = metadata.get(&format!("{architecture}.attention.sliding_window_pattern"));
    let model_type = architecture.replace('-', "_");
    let config = json!({"num_hidden_layers": layers, "sliding_window": window});
    let usual = window.and_then(|_| {
        Settings::of_type(&format!("{model_type}_text"), &config)
            .or_else(|| Settings::of_type(&model_type, &config))
    });
    let usual = usual.filter(|settings| settings.get("layer_types").as_list().is_some());
    move |layer| {
        let Some(pattern) = pattern else { return window_by_settings(usual.as_ref()?, layer) };
        let is_windowed = match pattern.as_array() {
            Some(flags) => flags.get(layer as usize)?.as_flag()?,
            None => !(layer + 1).is_multiple_of(pattern.whole_number()?),
        };
        window.filter(|_| is_windowed)
    }
}
