//! MLX. A layer's shapes give only the product of its bits and its group size, so the rest is in the settings.

use serde_json::Value;

use super::float::{microscaled, nvfp4};
use super::layer::{PackedLayer, Weight, row_bytes, stored, with_columns};
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::format::Scheme;
use crate::shape;
use crate::tensor::{Affine, Packing, Tensor};

/// The largest E2M1 times the largest E4M3. NVFP4's `global_scale` is the value that this stands for.
const NVFP4_RANGE: f32 = 6.0 * 448.0;
const BITS: [u64; 6] = [2, 3, 4, 5, 6, 8];
const GROUP_SIZES: [u64; 4] = [16, 32, 64, 128];
/// Layers of a language model whose input is its hidden state.
const FROM_HIDDEN: &[&str] = &[
    "embed_tokens",
    "gate",
    "gate_proj",
    "gate_up_proj",
    "k_proj",
    "lm_head",
    "q_proj",
    "qkv_proj",
    "router",
    "shared_expert_gate",
    "up_proj",
    "v_proj",
];
/// Parts of a model whose sizes are not those of its text.
const OTHER_TOWERS: &[&str] = &["vis", "audio", "mtp", "project", "encoder", "connector"];
/// A configuration is searched for each layer. A real one has a hundred settings or so.
const MOST_SETTINGS: usize = 1024;

#[derive(Clone, Copy)]
struct MlxGroups {
    bits: u64,
    width: u64,
}

pub(super) fn decode(layer: &mut PackedLayer) -> Result<Option<Weight>> {
    if layer.dtype(".weight") != Some(DType::U32) {
        return Ok(None);
    }
    let packed = layer.part(".weight")?;
    let scales = layer.part(".scales")?;
    let bytes = row_bytes(&packed)?;
    let groups = shape::as_table(scales.shape()).1;
    let MlxGroups { bits, width } = grouping(layer, bytes, groups)?;
    match (scales.dtype(), bits, width) {
        (DType::U8, 4, 16) => {
            let global = match layer.optional(".global_scale")? {
                Some(global) => Affine::divided(global, NVFP4_RANGE)?,
                None => Tensor::constant(&[], 1.0),
            };
            layer.weight(Scheme::NvFp4, nvfp4(&packed, &scales, global, false)?)
        }
        (DType::U8, 4, 32) => layer.weight(Scheme::MxFp4, microscaled(&packed, DType::F4, &scales)?),
        (DType::U8, 8, 32) => layer.weight(Scheme::MxFp8, microscaled(&packed, DType::F8_E4M3, &scales)?),
        (DType::U8, ..) => bail!("no mode with U8 scales has {bits} bits in groups of {width}"),
        _ => {
            let shape = with_columns(&packed, groups * width)?;
            let codes = Tensor::unpacked(&shape, stored(&packed)?, bits as u32, Packing::Bytes(bytes), None);
            let biases = Some(layer.part(".biases")?);
            layer.weight(
                Scheme::Mlx { bits },
                Affine { biases, ..Affine::new(codes, scales, (1, width)) }.tensor()?,
            )
        }
    }
}

/// Works out the bits and the group size of a layer whose rows have `bytes` bytes and `groups` scales.
fn grouping(layer: &PackedLayer, bytes: u64, groups: u64) -> Result<MlxGroups> {
    let own = &layer.config()[layer.name];
    let settings = if own.is_object() { own } else { layer.config() };
    let (Some(bits @ 1..=8), Some(width)) = (settings["bits"].as_u64(), settings["group_size"].as_u64())
    else {
        bail!("its bits and group size need `quantization` in config.json");
    };
    let columns = groups.checked_mul(width).filter(|columns| columns.checked_mul(bits) == Some(8 * bytes));
    // The model's settings may be wrong for a layer that they do not name, and then its dimensions tell.
    let inputs = if own.is_object() { Vec::new() } else { possible_inputs(layer) };
    if columns.is_some_and(|columns| inputs.is_empty() || inputs.contains(&columns)) {
        return Ok(MlxGroups { bits, width });
    }
    let fitting = |&columns: &u64| {
        let bits = BITS.into_iter().find(|bits| bits.checked_mul(columns) == Some(8 * bytes))?;
        let width = GROUP_SIZES.into_iter().find(|width| width * groups == columns)?;
        Some(MlxGroups { bits, width })
    };
    match inputs.iter().filter_map(fitting).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        _ => bail!("its shapes do not agree with {bits} bits in groups of {width}, as config.json has it"),
    }
}

/// Returns the input widths that the model's dimensions allow for this layer, or nothing if they do not say.
fn possible_inputs(layer: &PackedLayer) -> Vec<u64> {
    let whole = layer.model.checkpoint.config();
    let config = if whole["text_config"].is_object() { &whole["text_config"] } else { whole };
    let (module, last) = layer.name.rsplit_once('.').unwrap_or(("", layer.name));
    let is_too_long = config.as_object().is_some_and(|settings| settings.len() > MOST_SETTINGS);
    if is_too_long || OTHER_TOWERS.iter().any(|tower| module.contains(tower)) {
        return Vec::new();
    }
    let outputs_of = |sibling: &str| {
        let entry =
            &layer.model.checkpoint.entries[layer.model.find(&format!("{module}.{sibling}.weight"))?];
        entry.shape.iter().rev().nth(1).copied()
    };
    let numbers_where = |is_wanted: fn(&str) -> bool| {
        let settings = config.as_object().into_iter().flatten();
        settings.filter(move |(key, _)| is_wanted(key)).filter_map(|(_, value)| Value::as_u64(value))
    };
    let mut inputs: Vec<u64> = match last {
        "down_proj" => {
            outputs_of("gate_proj").or(outputs_of("gate_up_proj").map(|both| both / 2)).into_iter().collect()
        }
        "o_proj" => {
            let Some(heads) = config["num_attention_heads"].as_u64() else { return Vec::new() };
            let of_heads =
                numbers_where(|key| key.ends_with("head_dim")).map(|size| size.saturating_mul(heads));
            let stated: Vec<u64> = of_heads.collect();
            let implied = config["hidden_size"].as_u64().filter(|_| stated.is_empty());
            stated.into_iter().chain(implied).chain(outputs_of("q_proj")).collect()
        }
        _ if FROM_HIDDEN.contains(&last) && config["hidden_size"].is_u64() => {
            numbers_where(|key| key.ends_with("hidden_size") || key.contains("latent")).collect()
        }
        _ => Vec::new(),
    };
    inputs.sort_unstable();
    inputs.dedup();
    inputs
}
