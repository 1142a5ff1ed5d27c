//! How much memory a model takes: its weights in the usual types, and its cache at any length of context.

use crate::checkpoint::Checkpoint;
use crate::description::LayerCache;
use crate::display::human;
use crate::output::mix::{Recipe, Sizer};

/// The context lengths to show, up to the model's own limit.
const USUAL_CONTEXTS: [u64; 6] = [512, 2 << 10, 8 << 10, 32 << 10, 128 << 10, 1 << 20];
/// The longest context that is considered.
pub const LONGEST_CONTEXT: u64 = 1 << 30;

/// The size of a model's weights, as they are stored or after a cast.
pub struct Weights {
    /// `as stored`, or the name of a type or of a recipe.
    pub label: &'static str,
    pub bytes: u64,
    /// Whether it is shown where there is room for only a few.
    pub is_main: bool,
}

/// Returns the size of the weights as stored, and then in each usual type that is clearly smaller. Recipes are for
/// language models, so other models get only F16 and Q8_0.
pub(super) fn weights(checkpoint: &Checkpoint, stored: u64, is_language_model: bool) -> Vec<Weights> {
    use Recipe::{Q2_K, Q3_K_M, Q4_K_M, Q5_K_M, Q6_K, Q8_0};
    let sizer = Sizer::of(checkpoint);
    let recipes: &[Recipe] =
        if is_language_model { &[Q8_0, Q6_K, Q5_K_M, Q4_K_M, Q3_K_M, Q2_K] } else { &[Q8_0] };
    let mut smaller =
        vec![Weights { label: "F16", bytes: sizer.in_half_precision(), is_main: !is_language_model }];
    for &recipe in recipes {
        smaller.push(Weights {
            label: recipe.name(),
            bytes: sizer.in_recipe(recipe),
            is_main: matches!(recipe, Q8_0 | Q4_K_M),
        });
    }
    smaller.retain(|weights| weights.bytes < stored);
    smaller.insert(0, Weights { label: "as stored", bytes: stored, is_main: true });
    smaller.dedup_by(|next, kept| next.bytes > kept.bytes - kept.bytes / 32);
    smaller
}

/// Describes the cache, as in `A 16-bit cache of 96 KiB a token, up to 4k in 20 layers`.
pub(super) fn cache_text(layers: &[LayerCache]) -> String {
    let total = |of: fn(&LayerCache) -> u64| layers.iter().map(of).fold(0, u64::saturating_add);
    let (per_token, state) = (total(|layer| layer.bytes_per_token), total(|layer| layer.state_bytes));
    if per_token == 0 {
        return format!("A recurrent state of {}, at any length", human::bytes(state));
    }
    let mut text = format!("A 16-bit cache of {} a token", human::bytes(per_token));
    let windows: Vec<u64> = layers.iter().filter_map(|layer| layer.window).collect();
    if let Some(&widest) = windows.iter().max() {
        text += &format!(", up to {} in {}", context_text(widest), human::counted(windows.len(), "layer"));
    }
    if state > 0 {
        text += &format!(", and a recurrent state of {}", human::bytes(state));
    }
    text
}

/// Whether a model fits in some memory.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MemoryFit {
    No,
    /// The weights fit, and the model has no cache or an unknown one.
    Weights,
    /// The model fits with a context of up to this many tokens.
    Tokens(u64),
}

impl MemoryFit {
    /// Finds the longest context that fits in `memory`. `cache` returns the bytes for a context length, and must not
    /// decrease as the length grows.
    pub(super) fn of(weights: u64, memory: u64, cache: impl Fn(u64) -> Option<u64>) -> Self {
        let fits = |context: u64| weights.saturating_add(cache(context).unwrap_or(0)) <= memory;
        if !fits(1) {
            return Self::No;
        }
        if cache(1).is_none() {
            return Self::Weights;
        }
        let (mut fitting, mut too_long) = (1, LONGEST_CONTEXT + 1);
        while too_long - fitting > 1 {
            let middle = u64::midpoint(fitting, too_long);
            if fits(middle) { fitting = middle } else { too_long = middle }
        }
        Self::Tokens(fitting)
    }

    /// Describes the fit in a few words. `limit` is the longest context that the model was made for.
    pub fn text(self, limit: Option<u64>) -> String {
        match (self, limit) {
            (Self::No, _) => "does not fit".into(),
            (Self::Weights, _) => "the weights fit".into(),
            (Self::Tokens(tokens), Some(limit)) if tokens >= limit => {
                format!("all of its {}", context_text(limit))
            }
            (Self::Tokens(LONGEST_CONTEXT), _) => "any length".into(),
            (Self::Tokens(tokens @ ..0x1000), _) => human::counted(tokens, "token"),
            // Rounded down, so that what it says does fit.
            (Self::Tokens(tokens), _) => format!("about {}k", human::grouped(tokens >> 10)),
        }
    }
}

/// Returns at most `most` lengths of context, the longest being `limit` if the model has one.
pub(super) fn usual_contexts(limit: Option<u64>, most: usize) -> Vec<u64> {
    let limit = limit.unwrap_or(128 << 10);
    let mut contexts: Vec<u64> = USUAL_CONTEXTS.into_iter().filter(|&context| context < limit).collect();
    contexts.push(limit);
    contexts.split_off(contexts.len().saturating_sub(most.min(4)))
}

/// Formats a context length: `8k` for 8192 tokens, `1M`, or the plain number if it is not round.
pub fn context_text(tokens: u64) -> String {
    match tokens.trailing_zeros() {
        20..64 => format!("{}M", tokens >> 20),
        10..20 => format!("{}k", tokens >> 10),
        _ => human::grouped(tokens),
    }
}

/// Formats a size without a trailing `.0`, as in `24 GiB`.
pub fn size_text(bytes: u64) -> String {
    human::bytes(bytes).replace(".0 ", " ")
}
