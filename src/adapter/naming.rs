//! What the name of an adapter's tensor says, in the spellings of PEFT, diffusers, kohya, mlx-lm and GGUF.

use std::borrow::Cow;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PartRole {
    /// A, which is rank × inputs.
    Down,
    /// B, which is outputs × rank.
    Up,
    /// PEFT's factors of an embedding, whose weight has a row for each input.
    EmbeddingDown,
    EmbeddingUp,
    /// mlx-lm's factors, which are A and B transposed.
    MlxDown,
    MlxUp,
    /// The bias of B, which is scaled like the product and added to the layer's bias.
    UpBias,
    Alpha,
    /// DoRA's length for each output.
    Magnitude,
    /// A full difference, which is added to the weight.
    WeightDifference,
    BiasDifference,
    /// A part of an unsupported method, with the method's name.
    Foreign(&'static str),
}

/// Name endings and the roles that they stand for. The first match wins.
const ENDINGS: &[(&str, PartRole)] = &[
    (".lora_A.weight", PartRole::Down),
    (".lora_B.weight", PartRole::Up),
    (".lora_A.default.weight", PartRole::Down),
    (".lora_B.default.weight", PartRole::Up),
    (".lora_B.bias", PartRole::UpBias),
    (".lora_embedding_A", PartRole::EmbeddingDown),
    (".lora_embedding_B", PartRole::EmbeddingUp),
    (".lora_magnitude_vector", PartRole::Magnitude),
    (".lora_magnitude_vector.weight", PartRole::Magnitude),
    (".lora.down.weight", PartRole::Down),
    (".lora.up.weight", PartRole::Up),
    (".lora.up.bias", PartRole::UpBias),
    (".lora_linear_layer.down.weight", PartRole::Down),
    (".lora_linear_layer.up.weight", PartRole::Up),
    ("_lora.down.weight", PartRole::Down),
    ("_lora.up.weight", PartRole::Up),
    (".lora_down.weight", PartRole::Down),
    (".lora_up.weight", PartRole::Up),
    (".alpha", PartRole::Alpha),
    (KOHYA_MAGNITUDE, PartRole::Magnitude),
    (".diff", PartRole::WeightDifference),
    (".diff_b", PartRole::BiasDifference),
    (".weight.lora_a", PartRole::Down),
    (".weight.lora_b", PartRole::Up),
    (".lora_a", PartRole::MlxDown),
    (".lora_b", PartRole::MlxUp),
    (".m", PartRole::Magnitude),
    (".lora_mid.weight", PartRole::Foreign("LoCon with a Tucker core")),
];

/// Prefixes of a name's last component that mark an unsupported method, each with the method's name.
const FOREIGN: &[(&str, &str)] = &[
    ("hada_", "LoHa"),
    ("lokr_", "LoKr"),
    ("oft_", "OFT"),
    ("ia3_", "IA3"),
    ("trainable_tokens_", "trainable tokens"),
];

pub(super) const PEFT_PREFIX: &str = "base_model.model.";

/// What a GGUF adapter's header calls its kind of file.
pub(super) const GGUF_KIND: &str = "adapter";
/// The GGUF key that names the adapter's method.
pub(super) const GGUF_METHOD: &str = "adapter.type";
pub(super) const GGUF_ALPHA: &str = "adapter.lora.alpha";
pub(super) const KOHYA_MAGNITUDE: &str = ".dora_scale";
/// The prefix of kohya's names, which use underscores in place of dots.
pub(super) const KOHYA_PREFIX: &str = "lora_";

/// Returns the layer that a tensor adapts and its role there, or `None` for a tensor that replaces one of the base's.
pub(super) fn parse(name: &str) -> Option<(&str, PartRole)> {
    let name = name.strip_prefix(PEFT_PREFIX).unwrap_or(name);
    for &(ending, role) in ENDINGS {
        // Most endings share their last word, so their first byte rules them out soonest.
        let start = name.len().wrapping_sub(ending.len());
        if name.as_bytes().get(start) == ending.as_bytes().first()
            && let Some(layer) = name.strip_suffix(ending)
        {
            return Some((layer, role));
        }
    }
    let (layer, last) = name.rsplit_once('.')?;
    let (_, method) = FOREIGN.iter().find(|(start, _)| last.starts_with(start))?;
    Some((layer, PartRole::Foreign(method)))
}

/// Returns the name that a tensor saved whole has in the base.
pub(super) fn saved_name(name: &str) -> String {
    name.strip_prefix(PEFT_PREFIX).unwrap_or(name).replace(".base_layer.", ".")
}

/// Removes PEFT's `modules_to_save` wrapper from `name`, or returns `None` if it has none. For a resized layer, PEFT
/// saves the wrapper's two copies beside the plain tensor, and loads only the plain one.
pub(super) fn without_wrapper(name: &str) -> Option<String> {
    if let Some((layer, rest)) = name.split_once(".modules_to_save.") {
        // The name of the adapter comes next, unless PEFT has taken it out.
        let leaf = rest.split_once('.').map_or(rest, |(_, leaf)| leaf);
        return Some(format!("{layer}.{leaf}"));
    }
    name.split_once(".original_module.").map(|(layer, leaf)| format!("{layer}.{leaf}"))
}

/// Restores the dots in a kohya name where they are certain: around numbers, and after the component. Only
/// underscores change, so byte positions stay the same. Other names are returned unchanged.
pub fn tree_name(name: &str) -> Cow<'_, str> {
    if !name.starts_with(KOHYA_PREFIX) {
        return name.into();
    }
    let (layer, ending) = name.split_at(name.find('.').unwrap_or(name.len()));
    let words: Vec<&str> = layer.split('_').collect();
    let is_number = |word: &str| word.parse::<u32>().is_ok();
    let mut dotted = String::from(words[0]);
    for (at, pair) in words.windows(2).enumerate() {
        let follows_component = at == 1;
        dotted.push(if follows_component || is_number(pair[0]) || is_number(pair[1]) { '.' } else { '_' });
        dotted.push_str(pair[1]);
    }
    (dotted + ending).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kohya_names_form_a_tree() {
        assert_eq!(
            tree_name("lora_unet_down_blocks_0_attentions_1_proj_in.lora_up.weight"),
            "lora_unet.down_blocks.0.attentions.1.proj_in.lora_up.weight"
        );
        assert_eq!(tree_name("layers_0.lora_A.weight"), "layers_0.lora_A.weight");
    }
}
