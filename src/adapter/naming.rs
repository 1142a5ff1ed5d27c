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
    /// Scaled like the product, and added to the layer's bias.
    UpBias,
    Alpha,
    /// DoRA's length for each output.
    Magnitude,
    /// Added to the weight as it is.
    WeightDifference,
    BiasDifference,
    /// Of a method that is not applied here, by its name.
    Foreign(&'static str),
}

/// The first ending that fits decides.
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

/// How the last part of a name starts.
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
/// Keys of that header.
pub(super) const GGUF_METHOD: &str = "adapter.type";
pub(super) const GGUF_ALPHA: &str = "adapter.lora.alpha";
pub(super) const KOHYA_MAGNITUDE: &str = ".dora_scale";
/// kohya's names start so, and then have underscores for dots.
pub(super) const KOHYA_PREFIX: &str = "lora_";

/// The layer that a tensor adapts, and how. `None` for one that takes the place of the base's.
pub(super) fn parse(name: &str) -> Option<(&str, PartRole)> {
    let name = name.strip_prefix(PEFT_PREFIX).unwrap_or(name);
    for &(ending, role) in ENDINGS {
        if let Some(layer) = name.strip_suffix(ending) {
            return Some((layer, role));
        }
    }
    let (layer, last) = name.rsplit_once('.')?;
    let (_, method) = FOREIGN.iter().find(|(start, _)| last.starts_with(start))?;
    Some((layer, PartRole::Foreign(method)))
}

/// The name that a tensor saved whole has in the base.
pub(super) fn saved_name(name: &str) -> String {
    name.strip_prefix(PEFT_PREFIX).unwrap_or(name).replace(".base_layer.", ".")
}

/// The layer's own name for a tensor inside PEFT's wrapper of `modules_to_save`. For a resized layer PEFT saves the
/// wrapper's two copies beside the tensor of that name, and loads only that tensor.
pub(super) fn without_wrapper(name: &str) -> Option<String> {
    if let Some((layer, rest)) = name.split_once(".modules_to_save.") {
        // The name of the adapter comes next, unless PEFT has taken it out.
        let leaf = rest.split_once('.').map_or(rest, |(_, leaf)| leaf);
        return Some(format!("{layer}.{leaf}"));
    }
    name.split_once(".original_module.").map(|(layer, leaf)| format!("{layer}.{leaf}"))
}

/// A name with dots where kohya's underscores stand for them for certain: around numbers, and after the
/// component. Only underscores change, so a position in one name is the same in the other.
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
