//! The entries of the atlas, as its files have them. `docs/architecture.md` explains the format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer};

use super::formula::Formula;
use super::pattern::NamePattern;
use super::value::Value;

/// One file: the classes of one folder of `transformers.models`.
#[derive(Deserialize)]
pub(super) struct Package {
    /// The config class of each `model_type`.
    pub types: BTreeMap<String, String>,
    pub configs: BTreeMap<String, ConfigEntry>,
    pub models: BTreeMap<String, ModelEntry>,
}

/// The facts that hold for every architecture.
#[derive(Deserialize)]
pub struct Common {
    /// The version of transformers that the atlas was made from.
    pub version: String,
    pub(super) config: ConfigEntry,
    pub(super) generation_config: ConfigEntry,
    /// PyTorch's names for its types.
    pub(super) dtypes: BTreeSet<String>,
    pub(super) activations: Value,
    /// For each kind of rope, the parameters that it must have.
    pub(super) rope_keys: BTreeMap<String, Vec<String>>,
    /// The settings that the shared code for masks, caches and rope reads.
    pub(super) reads: BTreeSet<String>,
    /// The settings that never change what a model computes.
    pub idle: BTreeSet<String>,
    /// The names under which a class with a head holds its base, such as `model` and `bert`.
    pub prefixes: BTreeSet<String>,
    /// For each `task_type` of a PEFT adapter, the Auto class that loads its base.
    pub(super) peft_tasks: BTreeMap<String, String>,
    /// The renames that apply to every model, after its own.
    pub(super) renames: Vec<LoaderRename>,
    /// Tensors that inference never reads.
    pub(super) unused_tensors: Vec<NamePattern>,
    /// Masks and tables that older versions saved, and that a model now makes for itself.
    pub stale_buffers: Vec<NamePattern>,
    pub(super) redirects: Vec<Redirect>,
}

/// A config of one `model_type` that is loaded as another if it has a certain key.
#[derive(Deserialize)]
pub(super) struct Redirect {
    #[serde(rename = "type")]
    pub model_type: String,
    pub key: String,
    pub to: String,
}

pub(super) type Definitions = BTreeMap<Box<str>, Formula>;

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct ConfigEntry {
    #[serde(rename = "let")]
    pub definitions: Definitions,
    #[serde(rename = "type")]
    pub model_type: String,
    /// For each field, its default and the kinds of value that it accepts, such as `int|none`. Empty is any.
    pub fields: BTreeMap<String, (Value, String)>,
    /// For each other name of a setting, its own name.
    pub aliases: BTreeMap<String, String>,
    /// The settings that end up otherwise than they were given.
    pub derived: BTreeMap<String, Formula>,
    /// The keys of the file that are kept though no field takes them. By default all are.
    pub extras: Option<Formula>,
    /// Conditions under which transformers raises an error.
    pub refused: Vec<Formula>,
    /// The model classes that take this config.
    pub models: Vec<String>,
    /// The model class that each Auto class chooses.
    pub auto: BTreeMap<String, String>,
    pub renames: Option<Vec<LoaderRename>>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct ModelEntry {
    #[serde(rename = "let")]
    pub definitions: Definitions,
    /// The name of its config class.
    pub config: String,
    /// The defaults of the constructor's other arguments.
    pub arguments: BTreeMap<Box<str>, Value>,
    /// What the loader adds to a name, or takes from it, to find its place.
    pub prefix: String,
    pub generates: bool,
    /// Those of its config apply if it has none.
    pub renames: Option<Vec<LoaderRename>>,
    pub ties: Vec<Tie>,
    pub may_be_missing: Vec<NamePattern>,
    pub may_be_extra: Vec<NamePattern>,
    /// Tensors that stay F32 whatever type is asked for, and those that do so only under F16.
    pub f32: Vec<NamePattern>,
    pub f32_in_f16: Vec<NamePattern>,
    /// The settings that can change what it computes.
    pub reads: BTreeSet<String>,
    pub refused: Vec<Formula>,
    /// Tensors that real models have and `nodes` lacks, with `#` for each number.
    pub unforeseen: BTreeSet<String>,
    /// In the order of execution.
    pub nodes: Vec<Node>,
}

/// Tensors that `tie_word_embeddings` ties to others.
#[derive(Deserialize)]
pub(super) struct Tie {
    #[serde(rename = "tie")]
    pub targets: NamePattern,
    #[serde(rename = "to")]
    pub sources: NamePattern,
    pub when: Option<Formula>,
}

/// A tensor if it has a `shape`, a list if it has `items`, and else another model, which may be unknown.
#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Node {
    pub name: String,
    pub when: Option<Formula>,
    /// Its place among its siblings in the order of definition, if that differs from the order of execution.
    pub defined: Option<u32>,

    /// The inner `None` is a shape that is not known.
    #[serde(deserialize_with = "present")]
    pub shape: Option<Option<Vec<Formula>>>,
    pub kind: LayerKind,
    pub block: Option<Sublayer>,
    pub projection: Option<Projection>,
    pub axes: Vec<Option<Axis>>,
    pub heads: Option<HeadAxis>,
    pub transposed: bool,
    pub buffer: bool,
    pub f32: bool,

    pub items: Option<Vec<ListItem>>,

    pub model: Option<String>,
    pub auto: Option<String>,
    pub config: Option<Formula>,
    pub arguments: BTreeMap<Box<str>, Formula>,
}

fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

#[derive(Deserialize)]
pub(super) struct HeadAxis {
    pub axis: usize,
    pub size: Formula,
}

/// In a list: one module with its `nodes`, or a loop with a `count` that repeats its own `items`.
#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct ListItem {
    pub when: Option<Formula>,
    /// The module's name, if it has one instead of a number.
    pub key: Option<Formula>,
    pub nodes: Vec<Node>,

    pub count: Option<Formula>,
    pub index: Box<str>,
    /// For each variable that a round hands to the next: its name, its first value and its next.
    pub carried: Vec<Formula>,
    pub items: Vec<ListItem>,
}

/// A rule by which the loader changes the names of a file. One with `steps` also changes the tensors.
#[derive(Deserialize)]
pub(super) struct LoaderRename {
    pub from: Vec<NamePattern>,
    pub to: Vec<String>,
    #[serde(default)]
    pub steps: Vec<LoaderStep>,
    /// Whether each pattern has a replacement of its own, and all apply only to a file that has the first.
    #[serde(default)]
    pub group: bool,
}

/// What the loader does to the tensors of a file to make a tensor of the model. A negative axis counts from the end.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum LoaderStep {
    /// Joins numbered tensors along a new first axis.
    Stack,
    Concatenate {
        axis: i64,
    },
    /// Cuts one tensor into equal parts.
    Chunk {
        axis: i64,
    },
    Transpose {
        axes: [i64; 2],
        if_needed: bool,
    },
    /// Moves values and keeps the shape.
    Permute,
    Other,
}

/// The kind of layer that a tensor belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LayerKind {
    Linear,
    /// The matrices of all experts, stacked along the first axis.
    Experts,
    Embedding,
    Convolution,
    Norm,
    Bias,
    #[default]
    Other,
}

/// The part of a layer that a tensor belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sublayer {
    Attention,
    /// Attention to the states of an encoder.
    CrossAttention,
    /// What takes the place of attention in a recurrent or convolutional layer.
    Mixer,
    Mlp,
    Router,
    Experts,
}

/// What a matrix of attention or of an MLP computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Projection {
    Query,
    Key,
    Value,
    /// Queries, keys and values in one matrix.
    Qkv,
    Kv,
    /// The narrow first halves of the two projections of latent attention.
    QueryLatent,
    KvLatent,
    Output,
    Gate,
    Up,
    GateUp,
    Down,
}

/// What an axis of a tensor counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    Tokens,
    Experts,
    Positions,
    Channels,
    /// The classes that a classifier tells apart.
    Labels,
}

/// What a word in a tensor's name usually means, across all architectures.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct WordMeaning {
    /// Where a module of this name runs among its siblings: 0 is first, and 1 is last.
    pub place: Option<f32>,
    pub kind: LayerKind,
    pub block: Option<Sublayer>,
    pub projection: Option<Projection>,
    /// Whether its weight has a row for each token.
    pub by_token: bool,
    /// Whether a tensor of this name is a buffer, and so no parameter.
    pub buffer: bool,
}
