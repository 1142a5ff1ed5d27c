//! The language in which a family is described.

use super::settings::{Dim, Settings};
use crate::error::Result;

/// One architecture of llama.cpp, and the models of transformers that become it.
pub(super) struct Family {
    /// The value of `general.architecture`.
    pub architecture: &'static str,
    pub rules: &'static [&'static [Rule]],
    /// Empty where only the names and layouts are known, which serves for comparing.
    pub model_types: &'static [ModelType],
    /// The keys that its GGUF has, beyond those of every family.
    pub keys: &'static [&'static str],
    /// JSON: what llama.cpp takes for those keys where a GGUF has none.
    pub implied: &'static str,
    /// JSON: the settings that llama.cpp has built in, each with the values that agree with it.
    pub built_in: &'static str,
    /// The kinds of rope scaling that llama.cpp does for it.
    pub scalings: &'static [&'static str],
    pub head: Head,
    /// Works out the settings that its configuration gives in a form of its own.
    pub settle: fn(&mut Settings),
    /// Fails if llama.cpp cannot run a model with these settings, and notes where it runs it differently.
    pub limits: fn(&Settings, &mut Vec<String>) -> Result<()>,
}

impl Family {
    /// What a table need not repeat.
    pub const USUAL: Self = Self {
        architecture: "",
        rules: &[],
        model_types: &[],
        keys: &[],
        implied: "{}",
        built_in: r#"{"hidden_act": ["silu", "swish"]}"#,
        scalings: &["linear", "yarn"],
        head: Head::Optional,
        settle: |_| {},
        limits: |_, _| Ok(()),
    };

    pub fn rules(&self) -> impl Iterator<Item = &'static Rule> + use<> {
        self.rules.iter().copied().flatten()
    }
}

pub(super) struct ModelType {
    /// Values of `model_type`.
    pub names: &'static [&'static str],
    /// How the names of its classes start.
    pub class: &'static str,
    /// JSON: each setting that transformers reads for it, with the value that it takes where none is given.
    pub defaults: &'static str,
}

/// What llama.cpp makes of `output.weight`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Head {
    /// Without one, the embedding serves.
    Optional,
    Required,
    /// The embedding always serves.
    Refused,
}

/// One tensor. Its names lack `.weight` and `.bias`. Their first `#` is the layer; a second one is an expert, and
/// those are stacked.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub source: &'static str,
    pub target: &'static str,
    /// Of the target, outermost first. Empty if the rule is only another spelling, which nothing requires.
    pub shape: &'static [Dim],
    pub change: Conversion,
    pub layers: Layers,
    pub bias: Bias,
}

pub(super) const fn tensor(source: &'static str, target: &'static str, shape: &'static [Dim]) -> Rule {
    Rule { source, target, shape, change: Conversion::None, layers: Layers::All, bias: Bias::Never }
}

pub(super) const fn spelling(source: &'static str, target: &'static str) -> Rule {
    tensor(source, target, &[])
}

impl Rule {
    pub const fn changed(self, change: Conversion) -> Self {
        Self { change, ..self }
    }

    pub const fn only_in(self, layers: Layers) -> Self {
        Self { layers, ..self }
    }

    pub const fn with_bias(self, bias: Bias) -> Self {
        Self { bias, ..self }
    }

    pub fn has_bias(&self, settings: &Settings) -> bool {
        match self.bias {
            Bias::Never => false,
            Bias::Always => true,
            Bias::If(setting) => settings.is_on(setting),
        }
    }
}

/// What the converter does to the values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Conversion {
    None,
    /// None, but the rows may be cut or padded to the tokenizer's size.
    Vocabulary,
    PermuteQueries,
    PermuteKeys,
    AddOne,
    /// Of the weight; a bias is kept.
    Transpose,
    Half(u64),
    /// RoBERTa's rows for padding positions are dropped.
    Positions,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layers {
    All,
    Dense,
    WithExperts,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bias {
    Never,
    Always,
    /// Where this setting is true.
    If(&'static str),
}
