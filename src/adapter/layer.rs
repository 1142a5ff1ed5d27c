//! The parts of an adapter that belong to one layer.

use super::naming::PartRole;
use crate::checkpoint::Checkpoint;

/// The entries that adapt one layer.
pub(super) struct AdaptedLayer<'a> {
    pub name: &'a str,
    pub parts: Vec<(PartRole, usize)>,
}

impl AdaptedLayer<'_> {
    /// Returns the same parts under `name`. PEFT's settings know a `target_parameters` layer by its tensor's name.
    pub fn renamed<'a>(&self, name: &'a str) -> AdaptedLayer<'a> {
        AdaptedLayer { name, parts: self.parts.clone() }
    }

    pub fn part(&self, role: PartRole) -> Option<usize> {
        self.parts.iter().find(|(own, _)| *own == role).map(|(_, entry)| *entry)
    }

    pub fn down(&self) -> Option<usize> {
        self.part(PartRole::Down).or(self.part(PartRole::EmbeddingDown)).or(self.part(PartRole::MlxDown))
    }

    pub fn up(&self) -> Option<usize> {
        self.part(PartRole::Up).or(self.part(PartRole::EmbeddingUp)).or(self.part(PartRole::MlxUp))
    }

    /// Returns whether this is the embedding of a GGUF adapter, whose factor A is stored transposed.
    pub fn is_gguf_embedding(&self, adapter: &Checkpoint) -> bool {
        adapter.format.follows_ggml() && self.name == "token_embd"
    }

    pub fn is_of_mlx(&self) -> bool {
        self.part(PartRole::MlxUp).is_some()
    }

    /// Returns whether this is an mlx-lm embedding. Its factors are named like a linear layer's, so the layer name
    /// decides.
    pub fn is_mlx_embedding(&self) -> bool {
        self.is_of_mlx()
            && ["embed_tokens", "embed_in", "embeddings", "wte"].iter().any(|end| self.name.ends_with(end))
    }

    /// Returns the rank according to the shape of factor B, ignoring the settings.
    pub fn rank(&self, adapter: &Checkpoint) -> Option<u64> {
        let up = &adapter.entries[self.up()?].shape;
        if self.is_of_mlx() {
            return up.first().copied();
        }
        if adapter.format.follows_ggml() { up.last().copied() } else { up.get(1).copied() }
    }

    /// Describes what is wrong with the layer's set of parts, or returns `None` if they can be applied.
    pub fn fault(&self) -> Option<String> {
        for (at, &(role, _)) in self.parts.iter().enumerate() {
            if let PartRole::Foreign(method) = role {
                return Some(format!("it uses {method}, which is not applied here"));
            }
            if self.parts[..at].iter().any(|&(earlier, _)| earlier == role) {
                return Some("it has one of its parts twice".into());
            }
        }
        let needs_factors = [PartRole::Magnitude, PartRole::UpBias, PartRole::Alpha]
            .iter()
            .any(|&role| self.part(role).is_some());
        match (self.down(), self.up()) {
            (Some(_), None) => Some("it has a factor A and no B".into()),
            (None, Some(_)) => Some("it has a factor B and no A".into()),
            (None, None) if needs_factors => Some("it has neither of its factors".into()),
            _ => None,
        }
    }
}
