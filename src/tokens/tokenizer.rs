//! A model's tokenizer, as the program that would load the model runs it.

use std::collections::BTreeMap;

use super::llama_cpp;
use super::pipeline::Pipeline;
use super::scope::TextScope;
use super::transformers;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::{AddedToken, key};
use crate::error::{Result, bail};
use crate::format::Metadata;

/// The tokens that are put before and after every text, such as BOS.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct BosAndEos {
    pub before: Vec<u32>,
    pub after: Vec<u32>,
}

/// What is done about special tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Special {
    /// Special tokens are recognized in the text, and BOS and EOS are added as the model asks. This is how a prompt is
    /// tokenized.
    AddAndRead,
    /// Special tokens are recognized in a text that a chat template rendered, and BOS and EOS are not added a second
    /// time.
    InChat,
    /// Special tokens are recognized in the text, and none is added.
    Read,
    /// No special token is added, and those in the text are tokenized as ordinary text.
    Ignore,
}

/// The rules of a tokenizer. Working them out is quick, unlike building a [`Splitter`] from them.
pub struct Tokenizer<'a> {
    pub frame: BosAndEos,
    /// The variables that a chat template gets for special tokens, such as `bos_token`.
    pub named_tokens: BTreeMap<String, String>,
    pub(super) loader: LoadedTokenizer<'a>,
}

pub(super) enum LoadedTokenizer<'a> {
    Transformers(transformers::FolderTokenizer<'a>),
    LlamaCpp(llama_cpp::GgufTokenizer<'a>),
}

impl<'a> Tokenizer<'a> {
    /// Loads transformers' tokenizer for a folder, or llama.cpp's for a GGUF. This reads side files.
    pub fn of(checkpoint: &'a Checkpoint) -> Result<Self> {
        if checkpoint.format.is_self_contained() {
            return llama_cpp::load(&checkpoint.metadata);
        }
        let late = checkpoint.late()?;
        if let Some(problem) =
            late.problems.iter().find(|problem| !problem.is_of_side_file("generation_config.json"))
        {
            bail!("{problem}");
        }
        match &late.saved_tokenizer {
            Some(saved) => transformers::load(saved, checkpoint.config(), &late.tokenizer_config),
            None => bail!("it has no tokenizer"),
        }
    }

    /// Whether `checkpoint` has a vocabulary, whether or not its tokenizer can be run. This reads side files.
    pub fn is_in(checkpoint: &Checkpoint) -> bool {
        checkpoint.tokenizer().is_ok_and(|keys| keys.array(key::TOKENS).is_some())
    }

    /// The name of the program whose ids this gives.
    pub fn program(&self) -> &'static str {
        match self.loader {
            LoadedTokenizer::Transformers(_) => "transformers",
            LoadedTokenizer::LlamaCpp(_) => "llama.cpp",
        }
    }

    /// Returns transformers' added token with this text, with its flags. Always returns `None` for a GGUF.
    pub fn added_token(&self, text: &str) -> Option<&AddedToken> {
        let LoadedTokenizer::Transformers(loaded) = &self.loader else { return None };
        loaded.added.iter().find(|token| token.content == text)
    }

    pub fn splitter(&self, scope: TextScope) -> Result<Splitter> {
        let engine = match &self.loader {
            LoadedTokenizer::Transformers(loaded) => Backend::Transformers {
                pipeline: loaded.pipeline(scope)?,
                reads_special: loaded.reads_special,
            },
            LoadedTokenizer::LlamaCpp(loaded) => Backend::LlamaCpp(loaded.splitter(scope)?),
        };
        Ok(Splitter {
            named_tokens: self.named_tokens.clone(),
            program: self.program(),
            frame: self.frame.clone(),
            engine,
        })
    }

    /// Returns the settings that affect tokenization, apart from the vocabulary, BOS and EOS, under keys for a report.
    pub(super) fn settings(&self) -> Metadata {
        match &self.loader {
            LoadedTokenizer::Transformers(loaded) => loaded.settings(),
            LoadedTokenizer::LlamaCpp(loaded) => loaded.settings(),
        }
    }

    /// Whether a word that is a token is taken whole, whatever the merges would make of it.
    pub(super) fn ignores_merges(&self) -> bool {
        match &self.loader {
            LoadedTokenizer::Transformers(loaded) => loaded.rules.0["model"]["ignore_merges"] == true,
            LoadedTokenizer::LlamaCpp(loaded) => loaded.ignores_merges(),
        }
    }
}

/// A tokenizer that is ready to run.
pub struct Splitter {
    /// The same as [`Tokenizer::named_tokens`].
    pub named_tokens: BTreeMap<String, String>,
    pub program: &'static str,
    frame: BosAndEos,
    engine: Backend,
}

enum Backend {
    Transformers { pipeline: Pipeline, reads_special: bool },
    LlamaCpp(llama_cpp::GgufSplitter),
}

impl Splitter {
    pub fn split(&self, text: &str, special: Special) -> Result<Vec<u32>> {
        let reads = special != Special::Ignore;
        let ids = match &self.engine {
            Backend::Transformers { pipeline, reads_special } => {
                pipeline.split(text, reads && *reads_special)?
            }
            Backend::LlamaCpp(splitter) => splitter.split(text, reads)?,
        };
        let BosAndEos { before, after } = &self.frame;
        Ok(match (special, &self.engine) {
            (Special::AddAndRead, _) => [before, &ids[..], after].concat(),
            // llama.cpp takes BOS and EOS off a chat, and then adds its own. transformers adds nothing.
            (Special::InChat, Backend::LlamaCpp(_)) => {
                let inner = ids.strip_prefix(&before[..]).unwrap_or(&ids);
                [before, inner.strip_suffix(&after[..]).unwrap_or(inner), after].concat()
            }
            _ => ids,
        })
    }

    /// Returns the underlying `tokenizers` pipeline for a folder's tokenizer, or `None` for a GGUF's.
    pub(super) fn pipeline(&self) -> Option<&Pipeline> {
        match &self.engine {
            Backend::Transformers { pipeline, .. } => Some(pipeline),
            Backend::LlamaCpp(_) => None,
        }
    }
}
