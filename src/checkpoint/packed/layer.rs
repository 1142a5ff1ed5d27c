//! The tensors and configuration of one layer, as a scheme sees them.

use foldhash::HashMap;
use serde_json::Value;

use crate::checkpoint::Checkpoint;
use crate::codec::Encoding;
use crate::dtype::DType;
use crate::error::{Result, bail, failure};
use crate::human;
use crate::shape::{self, Shape};
use crate::tensor::{Stored, Tensor};

pub(super) struct Weight {
    pub name: String,
    pub scheme: String,
    pub tensor: Tensor,
}

pub(super) struct Layer<'a> {
    checkpoint: &'a Checkpoint,
    names: &'a HashMap<&'a str, usize>,
    /// ComfyUI's `_quantization_metadata`.
    comfy: &'a Value,
    pub name: &'a str,
    /// The suffix that gave the layer away.
    pub anchor: &'static str,
    parts: Vec<usize>,
}

impl<'a> Layer<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint,
        names: &'a HashMap<&'a str, usize>,
        comfy: &'a Value,
        name: &'a str,
        anchor: &'static str,
    ) -> Self {
        Self { checkpoint, names, comfy, name, anchor, parts: Vec::new() }
    }

    fn find(&self, suffix: &str) -> Option<usize> {
        self.names.get(&*format!("{}{suffix}", self.name)).copied()
    }

    pub fn has(&self, suffix: &str) -> bool {
        self.find(suffix).is_some()
    }

    pub fn dtype(&self, suffix: &str) -> Option<DType> {
        self.checkpoint.entries[self.find(suffix)?].dtype()
    }

    /// The tensor with this suffix, if there is one. It becomes a part of the weight.
    pub fn optional(&mut self, suffix: &str) -> Result<Option<Tensor>> {
        let Some(index) = self.find(suffix) else { return Ok(None) };
        self.parts.push(index);
        self.checkpoint.tensor(index).map(Some).map_err(|_| failure!("{}{suffix} cannot be read", self.name))
    }

    pub fn part(&mut self, suffix: &str) -> Result<Tensor> {
        self.optional(suffix)?.ok_or_else(|| failure!("{}{suffix} is missing", self.name))
    }

    /// A small U8 part that holds JSON.
    pub fn json(&mut self, suffix: &str) -> Result<Value> {
        let bytes = stored(&self.part(suffix)?)?.raw(0..1 << 16)?.into_owned();
        serde_json::from_slice(&bytes).map_err(|cause| failure!("{}{suffix} is not JSON: {cause}", self.name))
    }

    /// The quantization settings of `config.json`, or null.
    pub fn config(&self) -> &'a Value {
        let stage = self.name.split('.').next().unwrap_or("");
        super::packing_settings(self.checkpoint, stage).map_or(&Value::Null, |(_, settings)| settings)
    }

    /// What compressed-tensors' groups say of `key` for weights.
    pub fn group_settings(&self, key: &'a str) -> impl Iterator<Item = &'a Value> + use<'a> {
        let groups =
            self.config()["config_groups"].as_object().into_iter().flat_map(|groups| groups.values());
        groups.map(move |group| &group["weights"][key]).filter(|setting| !setting.is_null())
    }

    /// The format that ComfyUI recorded for this layer.
    pub fn comfy_format(&mut self) -> Result<Option<String>> {
        let listed = |name| self.comfy["layers"].get(name);
        let settings =
            match listed(self.name).or_else(|| listed(self.name.strip_prefix("model.diffusion_model.")?)) {
                _ if self.has(".comfy_quant") => self.json(".comfy_quant")?,
                Some(settings) => settings.clone(),
                None if self.comfy.is_null() => return Ok(None),
                None => Value::Null,
            };
        if settings
            .as_object()
            .is_some_and(|settings| settings.iter().any(|(key, value)| key.contains("rot") && value == true))
        {
            bail!("ComfyUI stored it rotated");
        }
        Ok(Some(settings["format"].as_str().or(settings.as_str()).unwrap_or("").into()))
    }

    /// The result, under the layer's usual name.
    pub fn weight(&self, scheme: impl Into<String>, tensor: Tensor) -> Result<Option<Weight>> {
        let name =
            if self.anchor.starts_with('.') { format!("{}.weight", self.name) } else { self.name.into() };
        if self.names.get(&*name).is_some_and(|index| !self.parts.contains(index)) {
            bail!("another tensor is named {name}");
        }
        Ok(Some(Weight { name, scheme: scheme.into(), tensor }))
    }

    pub fn into_parts(mut self, companions: &[&str]) -> Vec<usize> {
        self.parts.extend(companions.iter().filter_map(|suffix| self.find(suffix)).collect::<Vec<_>>());
        self.parts.sort_unstable();
        self.parts.dedup();
        self.parts
    }
}

pub(super) fn stored(tensor: &Tensor) -> Result<Stored> {
    tensor.as_stored().cloned().ok_or_else(|| failure!("a part is not stored in order"))
}

/// The bytes of `tensor` as values of `dtype`; the last dimension grows or shrinks to suit.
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

/// The shape of `tensor` with another last dimension.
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
