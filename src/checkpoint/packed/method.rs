//! What a model's quantization settings say of all its layers.

use serde_json::Value;

use super::packing_settings;
use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};
use crate::format::quotable;

/// The values of `quant_method` whose layouts the schemes know. MLX and some older tools give none.
const METHODS: &[&str] = &[
    "auto-round",
    "auto_round",
    "awq",
    "bitsandbytes",
    "bitsandbytes_4bit",
    "bitsandbytes_8bit",
    "compressed-tensors",
    "compressed_tensors",
    "fbgemm_fp8",
    "fp8",
    "gptq",
    "modelopt",
    "modelopt_fp4",
    "modelopt_fp8",
    "mxfp4",
    "mxfp8",
];

/// The values of compressed-tensors' `format`.
const COMPRESSED_FORMATS: &[&str] = &[
    "dense",
    "float-quantized",
    "int-quantized",
    "mixed-precision",
    "mxfp4-pack-quantized",
    "mxfp8-quantized",
    "naive-quantized",
    "nvfp4-pack-quantized",
    "pack-quantized",
];

/// How the names of the scales of an attention's cache end.
const CACHE_SCALES: &[&str] = &[
    "attn.k_scale",
    "attn.v_scale",
    "attn.q_scale",
    "attn.kv_scale",
    "attn.prob_scale",
    "attn.k_zero_point",
    "attn.v_zero_point",
];

/// Returns `quant_method` in lower case, or an empty string if the settings give none.
pub(super) fn name(settings: &Value) -> String {
    quotable(settings["quant_method"].as_str().unwrap_or("")).to_lowercase()
}

/// Fails if no layer can be decoded under these settings.
pub(super) fn check(settings: &Value) -> Result<()> {
    let method = name(settings);
    if !method.is_empty() && !METHODS.contains(&&*method) {
        bail!("the quantization method {method} is not known");
    }
    if method.starts_with("compressed") {
        if let Some(format) =
            settings["format"].as_str().filter(|format| !COMPRESSED_FORMATS.contains(format))
        {
            bail!("the compressed-tensors format {} is not known", quotable(format));
        }
        if settings["sparsity_config"]["format"].as_str().is_some_and(|format| format != "dense") {
            bail!("its sparsity_config stores weights in a sparse form, which is not known");
        }
    }
    match rotation(settings) {
        Some(key) => bail!(
            "its {} has it stored rotated, so it only works with the same rotation at run time",
            quotable(key)
        ),
        None => Ok(()),
    }
}

/// Returns the setting by which inputs or outputs are rotated at run time, if there is one.
pub(super) fn rotation(settings: &Value) -> Option<&str> {
    let groups = settings["transform_config"]["config_groups"]
        .as_object()
        .into_iter()
        .flat_map(|groups| groups.values());
    let mut applications = groups.flat_map(|group| group["apply"].as_array()).flatten();
    // A transform of the weights alone has been folded into them, with its inverse in a neighbour.
    if applications
        .any(|applied| !applied["location"].as_str().is_some_and(|place| place.starts_with("weight_")))
    {
        return Some("transform_config");
    }
    let is_set = |value: &Value| match value {
        Value::Bool(flag) => *flag,
        Value::String(text) => !text.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => false,
    };
    // MLX has a key for each layer here, and those have dots.
    let is_rotation = |key: &str| {
        !key.contains('.') && ["rotat", "convrot", "hadamard"].iter().any(|word| key.contains(word))
    };
    let (key, _) = settings.as_object()?.iter().find(|(key, value)| is_rotation(key) && is_set(value))?;
    Some(key)
}

/// Returns the entries that scale a quantized cache of keys and values.
pub(super) fn cache_scales(checkpoint: &Checkpoint) -> Vec<usize> {
    if packing_settings(checkpoint, "").is_none() {
        return Vec::new();
    }
    let is_scale =
        |&index: &usize| CACHE_SCALES.iter().any(|end| checkpoint.entries[index].name.ends_with(end));
    (0..checkpoint.entries.len()).filter(is_scale).collect()
}
