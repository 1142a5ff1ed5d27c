//! What the atlas records of llama.cpp's tokenizers and of its converter.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct PreTokenizerTable {
    /// The default ids for each value of `tokenizer.ggml.model`.
    pub models: BTreeMap<String, DefaultIds>,
    /// The pre-tokenizer for each value of `tokenizer.ggml.pre`.
    pub names: BTreeMap<String, PreTokenizer>,
    /// A pre-tokenizer whose splitter is not here needs code of its own.
    splitters: BTreeMap<String, WordRules>,
    /// Tokens with these texts end a generation, whatever the file says.
    pub ends_of_generation: Vec<String>,
    /// Tokens with these texts are control tokens, whatever the file says.
    pub control: Vec<String>,
    /// Tokens with these texts are user-defined, whatever the file says.
    pub user_defined: Vec<String>,
    /// The converter recognizes a tokenizer by a hash of the ids of this text.
    pub check_text: String,
    pub names_by_hash: BTreeMap<String, String>,
    pub preferred_names: Vec<String>,
    /// For these the converter turns off the space that SentencePiece puts before a text.
    pub architectures_without_space: Vec<String>,
}

/// The ids that llama.cpp takes where a file gives none.
#[derive(Deserialize)]
pub struct DefaultIds {
    pub bos: Option<u32>,
    pub eos: Option<u32>,
    pub unk: Option<u32>,
    pub sep: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PreTokenizer {
    splitter: String,
    pub ignore_merges: bool,
    /// Whether a text gets BOS where the file does not say.
    pub add_bos: bool,
    /// Whether spaces become SentencePiece's mark.
    pub escape_whitespaces: bool,
}

#[derive(PartialEq, Deserialize)]
pub struct WordRules {
    /// Regular expressions that are applied in order, each to the words that the previous ones produced.
    pub patterns: Vec<String>,
    pub byte_level: bool,
}

impl PreTokenizer {
    pub fn word_rules(&self) -> Option<&'static WordRules> {
        TABLE.splitters.get(&self.splitter)
    }

    /// llama.cpp has two exceptions for Gemma 4: it always adds BOS, and takes a run of line breaks whole.
    pub fn is_gemma_4(&self) -> bool {
        self.splitter == "GEMMA4"
    }
}

pub static TABLE: LazyLock<PreTokenizerTable> = LazyLock::new(|| {
    let text = include_str!("../../../assets/atlas/tokenizers-llama-cpp.json");
    serde_json::from_str(text).expect("the generated table is valid")
});
