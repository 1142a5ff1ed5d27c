//! Guesses from a file's name. Names only choose among the files of a folder: the content decides how one is read.

use super::Format;

/// What trainers save beside a model so that they can resume.
const TRAINING_STATE: &[&str] = &[
    "custom_checkpoint",
    "dl_state_dict",
    "extra_state",
    "random_states",
    "rng_state",
    "sampler",
    "scaler",
    "scheduler",
    "trainer_state",
    "training_args",
    "zero_to_fp",
    "zero_to_torch",
];

impl Format {
    /// Returns the format that a file name suggests.
    pub fn of_file_name(name: &str) -> Option<Self> {
        match &*name.rsplit_once('.')?.1.to_lowercase() {
            "safetensors" | "sft" => Some(Self::Safetensors),
            "gguf" => Some(Self::Gguf),
            "pt" | "pth" | "bin" | "ckpt" => Some(Self::PyTorch),
            "npz" => Some(Self::Npz),
            "npy" => Some(Self::Npy),
            "onnx" => Some(Self::Onnx),
            "distcp" => Some(Self::Distributed),
            _ => None,
        }
    }

    /// Like [`Self::of_file_name`], for the two formats that a model can be written in.
    pub fn of_model_name(name: &str) -> Option<Self> {
        Self::of_file_name(name).filter(|format| matches!(format, Self::Safetensors | Self::Gguf))
    }

    /// Returns the format of the shards that a name such as `model.safetensors.index.json` stands for.
    pub fn of_index_name(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let (shards, _variant) = name.strip_suffix(".json")?.rsplit_once(".index")?;
        Self::of_file_name(shards)
    }
}

/// Returns whether `name` is that of a file of tensors, or of an index of such files.
pub fn is_weights_name(name: &str) -> bool {
    Format::of_file_name(name).is_some() || Format::of_index_name(name).is_some()
}

/// Returns whether `name` is that of an optimizer's or a trainer's file, such as `optimizer.pt` or `rng_state_3.pth`.
pub fn is_training_state(name: &str) -> bool {
    TRAINING_STATE.contains(&&*unnumbered_stem(name)) || is_optimizer_state(name)
}

/// Returns whether `name` is that of an optimizer's file or folder, such as `optimizer.pt` or `optimizer_0`.
pub fn is_optimizer_state(name: &str) -> bool {
    let stem = unnumbered_stem(name);
    stem == "optimizer" || stem.ends_with("_optim_states") || name.starts_with("optim_world_size_")
}

/// Returns `name` in lower case, without its extension and rank: `rng_state` for `rng_state_3.pth`.
fn unnumbered_stem(name: &str) -> String {
    let stem = name.split('.').next().unwrap_or(name).to_lowercase();
    let stem = stem.split("_world_size_").next().unwrap_or(&stem);
    stem.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_' || c == '-').into()
}
