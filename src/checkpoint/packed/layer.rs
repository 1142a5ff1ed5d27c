//! The tensors and configuration of one layer, as a scheme sees them.

use serde_json::Value;

use super::model::PackedModel;
use super::{Decoded, SchemeDecoder, method};
use crate::codec::Encoding;
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail, failure};
use crate::format::{Entry, Scheme, quotable};
use crate::shape::{self, Shape};
use crate::tensor::{Stored, Tensor};

/// Of the JSON in a tensor, or for one layer in ComfyUI's list.
const LONGEST_JSON: u64 = 4 << 10;

/// Scales of what goes into a layer or comes out of it. They leave its weight as it is, and mean nothing to a
/// plain one.
const ACTIVATION_SCALES: &[&str] = &[
    "activation_scale",
    "input_global_scale",
    "input_scale",
    "input_scale_ub",
    "input_zero_point",
    "k_scale",
    "output_scale",
    "output_zero_point",
    "qscale_act",
    "scale_input",
    "v_scale",
];

/// Returns whether the tensor whose name goes on with `suffix` after its layer's has no bearing on the weight.
pub(super) fn is_beside_the_weight(suffix: &str) -> bool {
    matches!(suffix, ".bias" | "_bias") || is_activation_scale(suffix)
}

fn is_activation_scale(suffix: &str) -> bool {
    suffix.strip_prefix(['.', '_']).is_some_and(|last| ACTIVATION_SCALES.contains(&last))
}

pub(super) struct Weight {
    pub name: String,
    pub scheme: Scheme,
    pub tensor: Tensor,
}

pub(super) struct PackedLayer<'a> {
    pub model: &'a PackedModel<'a>,
    pub name: &'a str,
    stage: &'a str,
    /// The suffix by which the layer was recognized.
    pub anchor: &'static str,
    /// The suffix of its weight.
    pub codes: &'static str,
    /// Whether to read values just to check them against the settings.
    pub checks_values: bool,
    /// The layer's entries, each with the suffix that follows the layer's name.
    members: Vec<(&'a str, usize)>,
    parts: Vec<usize>,
}

impl<'a> PackedLayer<'a> {
    pub fn new(
        model: &'a PackedModel<'a>,
        anchor: usize,
        decoder: &SchemeDecoder,
        checks_values: bool,
    ) -> Self {
        let anchor_name: &str = &model.checkpoint.entries[anchor].name;
        let name = &anchor_name[..anchor_name.len() - decoder.anchor.len()];
        let mut found = model.under(&format!("{name}."));
        // Fused experts are one tensor of their module, and the names of their parts go on from that tensor's.
        if decoder.weight.is_empty() {
            found.extend(model.find(name).map(|index| (name, index)));
            found.extend(model.under(&format!("{name}_")));
        }
        let members = found.into_iter().map(|(full, index)| (&full[name.len()..], index)).collect();
        Self {
            model,
            name,
            stage: model.stage_of(anchor),
            anchor: decoder.anchor,
            codes: decoder.weight,
            checks_values,
            members,
            parts: Vec::new(),
        }
    }

    fn find(&self, suffix: &str) -> Option<usize> {
        self.members.iter().find(|(own, _)| *own == suffix).map(|(_, index)| *index)
    }

    pub fn has(&self, suffix: &str) -> bool {
        self.find(suffix).is_some()
    }

    pub fn entry(&self, suffix: &str) -> Option<&'a Entry> {
        Some(&self.model.checkpoint.entries[self.find(suffix)?])
    }

    pub fn dtype(&self, suffix: &str) -> Option<DType> {
        self.entry(suffix)?.dtype()
    }

    /// Returns the tensor with this suffix, if there is one. It becomes a part of the weight.
    pub fn optional(&mut self, suffix: &str) -> Result<Option<Tensor>> {
        let Some(index) = self.find(suffix) else { return Ok(None) };
        self.parts.push(index);
        match self.model.checkpoint.tensor(index) {
            Ok(tensor) => Ok(Some(tensor)),
            Err(_) => bail!("its {} cannot be read", suffix_label(suffix)),
        }
    }

    pub fn part(&mut self, suffix: &str) -> Result<Tensor> {
        self.optional(suffix)?.ok_or_else(|| failure!("its {} is missing", suffix_label(suffix)))
    }

    /// Parses the small U8 part with this suffix as JSON.
    pub fn json(&mut self, suffix: &str) -> Result<Value> {
        let text = stored(&self.part(suffix)?)?;
        let bytes = text.raw(0..text.bytes.min(LONGEST_JSON))?.into_owned();
        serde_json::from_slice(&bytes)
            .map_err(|cause| failure!("its {} is not JSON: {cause}", suffix_label(suffix)))
    }

    /// Returns the quantization settings of `config.json`, or null.
    pub fn config(&self) -> &'a Value {
        super::packing_settings(self.model.checkpoint, self.stage)
            .map_or(&Value::Null, |(_, settings)| settings)
    }

    /// Returns the values of `key` in the weight settings of compressed-tensors' groups.
    pub fn group_settings(&self, key: &'a str) -> impl Iterator<Item = &'a Value> + use<'a> {
        let kinds = self.model.group_kinds_of(self.stage).iter();
        kinds.map(move |&kind| &kind[key]).filter(|setting| !setting.is_null())
    }

    /// Returns the format that ComfyUI recorded for this layer. It is empty in a file of ComfyUI that leaves the
    /// layer out.
    pub fn comfy_format(&mut self) -> Result<Option<String>> {
        let settings = if self.has(".comfy_quant") {
            self.json(".comfy_quant")?
        } else {
            let Some(list) = &self.model.comfy else { return Ok(None) };
            let Ok(list) = list else { bail!("ComfyUI's list of layers is not understood") };
            let short_name = self.name.strip_prefix("model.diffusion_model.").unwrap_or(self.name);
            match list.layers.get(self.name).or(list.layers.get(short_name)).map(|listed| listed.get()) {
                Some(text) if text.len() as u64 <= LONGEST_JSON => {
                    serde_json::from_str(text).unwrap_or_default()
                }
                Some(_) => bail!("ComfyUI's settings for it are not understood"),
                None => Value::Null,
            }
        };
        if method::rotation(&settings).is_some() {
            bail!("ComfyUI stored it rotated, so it only works with the same rotation at run time");
        }
        Ok(Some(quotable(settings["format"].as_str().or(settings.as_str()).unwrap_or("")).into()))
    }

    /// Wraps `tensor` as this layer's decoded weight, under its usual name.
    pub fn weight(&self, scheme: Scheme, tensor: Tensor) -> Result<Option<Weight>> {
        shape::checked_len(tensor.shape())?;
        Ok(Some(Weight { name: format!("{}{}", self.name, self.codes), scheme, tensor }))
    }

    /// Fails unless every tensor of the layer is a part of `weight`, or has no bearing on it.
    pub fn account(&self, weight: Weight) -> Result<Decoded> {
        if self.model.has_broken_config {
            bail!("its settings are in config.json, which cannot be read");
        }
        let mut parts = Vec::new();
        let mut activation_scales = Vec::new();
        for &(suffix, index) in &self.members {
            if self.parts.contains(&index) {
                parts.push(index);
            } else if is_activation_scale(suffix) {
                activation_scales.push(index);
            } else if !is_beside_the_weight(suffix) {
                bail!("the meaning of its {} is not known", suffix_label(suffix));
            }
        }
        parts.sort_unstable();
        Ok(Decoded { weight, parts, activation_scales })
    }

    /// Returns the entries that may bear on its weight.
    pub fn members(&self) -> Vec<usize> {
        self.members
            .iter()
            .filter(|(suffix, _)| !is_beside_the_weight(suffix))
            .map(|(_, index)| *index)
            .collect()
    }
}

/// Returns `suffix` as messages show it, without its leading separator.
fn suffix_label(suffix: &str) -> std::borrow::Cow<'_, str> {
    quotable(suffix.get(1..).unwrap_or("tensor of codes"))
}

pub(super) fn stored(tensor: &Tensor) -> Result<Stored> {
    // Codes are taken from the bytes themselves.
    let in_order = tensor.as_stored().filter(|stored| !stored.encoding.big_endian && !stored.encoding.spread);
    in_order.cloned().ok_or_else(|| failure!("a part is not stored in order"))
}

/// Reinterprets the bytes of `tensor` as values of `dtype`. The last dimension grows or shrinks to suit.
pub(super) fn reinterpreted(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    let shape = with_columns(tensor, row_bytes(tensor)? * 8 / u64::from(dtype.bits()))?;
    Ok(Tensor::stored(&shape, Stored { encoding: Encoding::from(dtype), ..stored(tensor)? }))
}

pub(super) fn row_bytes(tensor: &Tensor) -> Result<u64> {
    if tensor.dtype().block_len() > 1 || tensor.is_empty() {
        bail!("a part is an empty or {} tensor", tensor.dtype());
    }
    Ok(tensor.dtype().bytes_for(shape::as_table(tensor.shape()).1))
}

/// Returns the shape of `tensor` with another last dimension.
pub(super) fn with_columns(tensor: &Tensor, columns: u64) -> Result<Shape> {
    let leading = tensor.shape().split_last().map_or(&[][..], |(_, leading)| leading);
    let shape: Shape = leading.iter().copied().chain([columns]).collect();
    shape::checked_len(&shape).map(|_| shape)
}

pub(super) fn matrix(tensor: &Tensor, what: &str) -> Result<(u64, u64)> {
    match *tensor.shape() {
        [rows @ 1..=u64::MAX, columns @ 1..=u64::MAX] => Ok((rows, columns)),
        ref other => bail!("its {what} are {}, not a matrix", human::shape(other)),
    }
}
