//! What the layers of a model share: its names in order, ComfyUI's list of layers, and its method.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{COMFY_KEY, method, packing_settings};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};

/// More tensors than any scheme has in a layer. It bounds the work where one name starts many others.
const MOST_MEMBERS: usize = 64;
/// The most distinct weight settings among compressed-tensors' groups. Each layer is tried against all, and a real
/// model has a few.
const MOST_GROUP_KINDS: usize = 256;

pub(super) struct PackedModel<'a> {
    pub checkpoint: &'a Checkpoint,
    /// The entries, by the bytes of their names. Most models are not packed, and never need them.
    sorted: OnceLock<Vec<usize>>,
    /// ComfyUI's list of layers, if the header has one. It is `Err` if it cannot be parsed.
    pub comfy: Option<serde_json::Result<ComfyList<'a>>>,
    /// For each stage, and under an empty name for the model as a whole: its [`group_kinds`], or what stands
    /// against decoding any of its layers.
    methods: HashMap<&'a str, Result<Vec<&'a Value>>>,
    pub has_broken_config: bool,
}

#[derive(Deserialize)]
pub(super) struct ComfyList<'a> {
    #[serde(borrow, default)]
    pub layers: HashMap<String, &'a RawValue>,
}

impl<'a> PackedModel<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        let comfy = checkpoint.metadata.text(COMFY_KEY).map(serde_json::from_str);
        let method_of = |stage| {
            let Some((_, settings)) = packing_settings(checkpoint, stage) else { return Ok(Vec::new()) };
            method::check(settings)?;
            group_kinds(settings)
        };
        let stages = checkpoint.stages.iter().map(String::as_str).chain([""]);
        let methods = stages.map(|stage| (stage, method_of(stage))).collect();
        Self {
            checkpoint,
            sorted: OnceLock::new(),
            comfy,
            methods,
            has_broken_config: checkpoint.has_broken_config(),
        }
    }

    /// Returns the stage that an entry is in; empty outside a pipeline.
    pub fn stage_of(&self, index: usize) -> &'a str {
        let checkpoint = self.checkpoint;
        checkpoint.stage_of(&checkpoint.files[checkpoint.entries[index].file as usize]).unwrap_or("")
    }

    /// Fails if the settings allow no layer of `stage` to be decoded.
    pub fn check_method(&self, stage: &str) -> Result<()> {
        match self.methods.get(stage) {
            Some(Err(cause)) => Err(cause.clone()),
            _ => Ok(()),
        }
    }

    pub fn group_kinds_of(&self, stage: &str) -> &[&'a Value] {
        if let Some(Ok(kinds)) = self.methods.get(stage) { kinds } else { &[] }
    }

    fn name(&self, index: usize) -> &'a str {
        &self.checkpoint.entries[index].name
    }

    /// Returns the entries sorted by name. Call it before any parallel work: a rayon worker that waits for the sort
    /// could deadlock it.
    pub fn sort_names(&self) -> &[usize] {
        self.sorted.get_or_init(|| {
            let mut order: Vec<usize> = (0..self.checkpoint.entries.len()).collect();
            order.par_sort_by_key(|&index| self.name(index));
            order
        })
    }

    /// Returns the first few names that start with `prefix`, each with its entry.
    pub fn under(&self, prefix: &str) -> Vec<(&'a str, usize)> {
        let order = self.sort_names();
        let from = &order[order.partition_point(|&index| self.name(index) < prefix)..];
        let named = from.iter().take(MOST_MEMBERS).map(|&index| (self.name(index), index));
        named.take_while(|(name, _)| name.starts_with(prefix)).collect()
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let order = self.sort_names();
        order.binary_search_by_key(&name, |&index| self.name(index)).ok().map(|at| order[at])
    }
}

/// Returns the distinct weight settings of compressed-tensors' groups.
fn group_kinds(settings: &Value) -> Result<Vec<&Value>> {
    let groups = settings["config_groups"].as_object().into_iter().flat_map(|groups| groups.values());
    let mut seen = HashSet::new();
    let kinds: Vec<&Value> =
        groups.map(|group| &group["weights"]).filter(|&kind| seen.insert(kind)).collect();
    if kinds.len() > MOST_GROUP_KINDS {
        bail!("config.json has more than the limit of {MOST_GROUP_KINDS} kinds of `config_groups`");
    }
    Ok(kinds)
}
