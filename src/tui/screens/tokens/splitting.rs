//! Splits the typed text with one model's tokenizer, in the background.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::{TokenKind, readable};
use crate::compute::control::Control;
use crate::engine::Query;
use crate::error::{About, Result, bail};
use crate::tokens::{Chat, Special, Splitter, Template, TextScope, Tokenizer, Vocabulary};

/// What was typed, and how it is to be read.
#[derive(Clone, Default, PartialEq)]
pub struct TypedText {
    pub text: Arc<str>,
    pub is_chat: bool,
    /// Whether special tokens are neither added nor recognized.
    pub is_plain: bool,
}

pub struct ShownToken {
    pub id: u32,
    /// The text that it stands for, escaped for one line.
    pub text: String,
    pub stored: String,
    pub bytes: Vec<u8>,
    pub kind: Option<TokenKind>,
}

/// The tokens of one prompt.
pub struct SplitText {
    pub tokens: Vec<ShownToken>,
    /// The number of characters that were split. For a chat, they are those of the rendered template.
    pub characters: usize,
    /// The program whose ids these are.
    pub program: &'static str,
}

/// A model on the screen, with its tokenizer once that is built, and the newest tokens that it has given.
pub struct ModelPane {
    pub checkpoint: Arc<Checkpoint>,
    splitter: OnceLock<Result<Splitter>>,
    newest: Mutex<Option<(u64, Result<Arc<SplitText>>)>>,
    /// Set once its side files turn out to hold no vocabulary.
    lacks_tokenizer: OnceLock<()>,
}

impl ModelPane {
    pub fn new(checkpoint: Arc<Checkpoint>) -> Self {
        Self {
            checkpoint,
            splitter: OnceLock::new(),
            newest: Mutex::default(),
            lacks_tokenizer: OnceLock::new(),
        }
    }

    pub fn lacks_tokenizer(&self) -> bool {
        self.lacks_tokenizer.get().is_some()
    }

    /// Returns the tokens of the newest prompt that has been split, which stay visible while the next is worked on.
    pub fn split(&self) -> Option<Result<Arc<SplitText>>> {
        self.newest().as_ref().map(|(_, split)| split.clone())
    }

    fn newest(&self) -> MutexGuard<'_, Option<(u64, Result<Arc<SplitText>>)>> {
        self.newest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, prompt: &TypedText) -> Result<SplitText> {
        let keys = self.checkpoint.tokenizer()?;
        let Some(vocabulary) = Vocabulary::of(keys) else {
            self.lacks_tokenizer.get_or_init(|| ());
            // A file that cannot be parsed is the better explanation.
            Tokenizer::of(&self.checkpoint)?;
            bail!("it has no tokenizer");
        };
        let build = || Tokenizer::of(&self.checkpoint)?.splitter(TextScope::AnyText);
        let splitter = self.splitter.get_or_init(build).as_ref().map_err(Clone::clone)?;
        let (text, special) = if prompt.is_chat {
            let chat = Chat::of_script(&prompt.text);
            let text = Template::for_chat(keys, &chat)?.render(&chat, &splitter.named_tokens);
            (text.about("its chat template fails")?, Special::InChat)
        } else {
            (prompt.text.to_string(), Special::AddAndRead)
        };
        let token = |id: u32| {
            let bytes = vocabulary.bytes(id as usize).unwrap_or_default();
            let stored = vocabulary.stored(id as usize).unwrap_or_default().into();
            ShownToken { id, text: readable(&bytes), stored, bytes, kind: vocabulary.kind(id as usize) }
        };
        let ids = splitter.split(&text, if prompt.is_plain { Special::Ignore } else { special })?;
        let tokens = ids.into_iter().map(token).collect();
        Ok(SplitText { tokens, characters: text.chars().count(), program: splitter.program })
    }
}

/// Splits a prompt, and leaves the result with the model.
pub struct Splitting {
    pub model: Arc<ModelPane>,
    pub prompt: TypedText,
    /// The screen's revision, which identifies the prompt.
    pub revision: u64,
}

impl Hash for Splitting {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.model.checkpoint.id, self.revision).hash(state);
    }
}

impl Query for Splitting {
    type Answer = ();
    const IS_KEPT: bool = false;

    fn answer(&self, control: &Control) -> Result<()> {
        let split = self.model.run(&self.prompt).map(Arc::new);
        // A download that was cancelled says nothing about the model.
        if split.is_err() {
            control.check()?;
        }
        let mut newest = self.model.newest();
        if newest.as_ref().is_none_or(|(revision, _)| *revision <= self.revision) {
            *newest = Some((self.revision, split));
        }
        Ok(())
    }
}

/// Returns the place of the first token that stands for another text in two splits, or else of the first with another
/// id.
pub fn first_difference([a, b]: [&SplitText; 2]) -> Option<usize> {
    let first = |is_same: fn(&ShownToken, &ShownToken) -> bool| {
        let alike = a.tokens.iter().zip(&b.tokens).take_while(|(a, b)| is_same(a, b)).count();
        (alike < a.tokens.len().max(b.tokens.len())).then_some(alike)
    };
    first(|a, b| a.bytes == b.bytes).or_else(|| first(|a, b| a.id == b.id))
}
