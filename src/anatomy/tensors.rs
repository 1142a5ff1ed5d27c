//! What the summary needs to know of each tensor, from the model's description.

use crate::checkpoint::Checkpoint;
use crate::description::{Axis, Description, LayerKind, Projection, Sublayer, TensorFacts};
use crate::display::human;

/// What a weight is for, as far as colours and subtotals tell weights apart.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PartKind {
    Embedding,
    Convolution,
    Attention,
    Recurrent,
    FeedForward,
    Experts,
    Other,
}

impl PartKind {
    pub const ALL: [Self; 7] = [
        Self::Embedding,
        Self::Convolution,
        Self::Attention,
        Self::Recurrent,
        Self::FeedForward,
        Self::Experts,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Embedding => "embeddings",
            Self::Convolution => "convolutions",
            Self::Attention => "attention",
            Self::Recurrent => "recurrent",
            Self::FeedForward => "MLP",
            Self::Experts => "experts",
            Self::Other => "other",
        }
    }

    /// Returns whether the weights of this kind in a layer work together as one block.
    pub(super) fn is_block(self) -> bool {
        matches!(self, Self::Attention | Self::Recurrent | Self::FeedForward | Self::Experts)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Size {
    pub parameters: u64,
    pub bytes: u64,
}

impl Size {
    pub fn plus(self, other: Self) -> Self {
        Self {
            parameters: self.parameters.saturating_add(other.parameters),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

/// Returns the place of each entry in the order of execution.
pub fn ranks(checkpoint: &Checkpoint) -> Vec<usize> {
    let mut ranks = vec![0; checkpoint.entries.len()];
    for (rank, &entry) in Description::of(checkpoint).in_order(checkpoint).iter().enumerate() {
        ranks[entry] = rank;
    }
    ranks
}

pub(super) struct Tensors<'a> {
    checkpoint: &'a Checkpoint,
    description: &'a Description,
    /// The embedding, if it also serves as the head and is stored once.
    tied_embedding: Option<usize>,
}

impl<'a> Tensors<'a> {
    pub fn of(checkpoint: &'a Checkpoint) -> Self {
        let description = Description::of(checkpoint);
        let is_tied = description.is_head_tied() == Some(true) && description.own_head(checkpoint).is_none();
        Self {
            checkpoint,
            description,
            tied_embedding: description.embedding(checkpoint).filter(|_| is_tied),
        }
    }

    /// Returns `entries` sorted in the order of execution.
    pub fn in_order(&self, entries: &[usize]) -> Vec<usize> {
        let ranks = ranks(self.checkpoint);
        let mut entries = entries.to_vec();
        entries.sort_by_key(|&entry| ranks[entry]);
        entries
    }

    pub fn name(&self, entry: usize) -> &'a str {
        &self.checkpoint.entries[entry].name
    }

    pub fn shape(&self, entry: usize) -> &'a [u64] {
        &self.checkpoint.entries[entry].shape
    }

    fn facts(&self, entry: usize) -> &'a TensorFacts {
        &self.description.tensors[entry]
    }

    pub fn kind(&self, entry: usize) -> PartKind {
        let facts = self.facts(entry);
        match (facts.block, facts.kind) {
            (Some(Sublayer::Attention | Sublayer::CrossAttention), _) => PartKind::Attention,
            (Some(Sublayer::Mixer), _) => PartKind::Recurrent,
            (Some(Sublayer::Experts), _) => PartKind::Experts,
            (_, LayerKind::Convolution) => PartKind::Convolution,
            (Some(Sublayer::Mlp), _) => PartKind::FeedForward,
            _ if facts.kind == LayerKind::Embedding || facts.is_head() => PartKind::Embedding,
            _ => PartKind::Other,
        }
    }

    /// Returns the size that `entry` adds to the model. A tied copy takes no memory, and a buffer has no parameters.
    pub fn size(&self, entry: usize) -> Size {
        let (facts, entry) = (self.facts(entry), &self.checkpoint.entries[entry]);
        Size {
            parameters: if facts.is_counted() { entry.elements() } else { 0 },
            bytes: if facts.copy_of.is_none() { entry.bytes } else { 0 },
        }
    }

    /// Returns the parameters that one token goes through; `None` if the settings do not say how many experts that
    /// is.
    pub fn active_parameters(&self, all: u64) -> Option<u64> {
        let routed = (0..self.checkpoint.entries.len()).filter(|&entry| self.is_routed(entry));
        let routed = routed.map(|entry| self.size(entry).parameters).fold(0, u64::saturating_add);
        if routed == 0 {
            return Some(all);
        }
        let dimensions = &self.description.dimensions;
        let experts = dimensions.experts?;
        let idle = u128::from(routed) * u128::from(experts.saturating_sub(dimensions.experts_used?))
            / u128::from(experts);
        Some(all - idle as u64)
    }

    /// Returns whether it belongs to experts that a router chooses among.
    fn is_routed(&self, entry: usize) -> bool {
        let facts = self.facts(entry);
        facts.expert.is_some()
            || facts.block == Some(Sublayer::Experts) && facts.axis_of(Axis::Experts).is_some()
    }

    /// Returns a few words on the shape of the part that `entries` make up.
    pub fn note(&self, entries: &[usize], is_leaf: bool) -> String {
        if is_leaf {
            return self.module_note(entries);
        }
        let is_weight = |entry: &usize| self.shape(*entry).len() > 1 && self.facts(*entry).is_counted();
        let weights: Vec<usize> = entries.iter().copied().filter(is_weight).collect();
        let of_kind =
            |kind| Vec::from_iter(weights.iter().copied().filter(|&entry| self.kind(entry) == kind));
        let parameters = |entries: &[usize]| {
            entries.iter().map(|&entry| self.size(entry).parameters).fold(0, u64::saturating_add)
        };
        let is_all = |kind| of_kind(kind).len() == weights.len();
        let convolutions = of_kind(PartKind::Convolution);
        let note = if is_all(PartKind::Attention) {
            self.attention_note(&weights)
        } else if is_all(PartKind::FeedForward) {
            self.inner_width(&weights).map(|width| format!("{width} wide"))
        } else if parameters(&convolutions) > parameters(&weights) / 2
            && of_kind(PartKind::Attention).is_empty()
        {
            self.channels_note(&convolutions)
        } else {
            is_all(PartKind::Experts).then(|| self.experts_note(&weights))
        };
        note.unwrap_or_default()
    }

    /// Returns the shape of the module's largest tensor, and what that is tied to.
    fn module_note(&self, entries: &[usize]) -> String {
        let importance =
            |entry: usize| (self.facts(entry).is_counted(), self.checkpoint.entries[entry].elements());
        let Some(&main) = entries.iter().max_by_key(|&&entry| importance(entry)) else {
            return String::new();
        };
        let remark = match self.facts(main) {
            TensorFacts { copy_of: Some(_), .. } => ", tied",
            TensorFacts { is_no_parameter: true, .. } => ", a buffer",
            _ if self.tied_embedding == Some(main) => ", also the head",
            _ => "",
        };
        human::shape(self.shape(main)) + remark
    }

    fn find(&self, weights: &[usize], projection: Projection) -> Option<usize> {
        weights.iter().copied().find(|&entry| self.facts(entry).projection == Some(projection))
    }

    /// Describes an attention block, as in `32 heads of 128, 4 for K and V`.
    fn attention_note(&self, weights: &[usize]) -> Option<String> {
        let heads = |projection| {
            let entry = self.find(weights, projection)?;
            let heads = self.facts(entry).heads?;
            Some((heads.count, self.shape(entry)[heads.axis] / heads.count))
        };
        let (count, size) = heads(Projection::Output).or_else(|| heads(Projection::Query))?;
        let in_fused = || Some(heads(Projection::Qkv)?.0.checked_sub(count)? / 2);
        let shared = heads(Projection::Key).map(|keys| keys.0).or_else(in_fused);
        let rest = match (self.find(weights, Projection::KvLatent), shared) {
            (Some(latent), _) => format!(", latent of {}", self.shape(latent)[0]),
            (None, Some(shared)) if (1..count).contains(&shared) => format!(", {shared} for K and V"),
            (None, _) => String::new(),
        };
        Some(format!("{} of {size}{rest}", human::counted(count, "head")))
    }

    /// Returns the inputs of the down projection of an MLP or of an expert.
    fn inner_width(&self, weights: &[usize]) -> Option<u64> {
        let down = self.find(weights, Projection::Down)?;
        let facts = self.facts(down);
        let &[.., rows, columns] = self.shape(down) else { return None };
        Some(if facts.has_inputs_first && !facts.is_packed_transposed { rows } else { columns })
    }

    /// Describes a block of experts, as in `8 of 128 used, each 768 wide`.
    fn experts_note(&self, weights: &[usize]) -> String {
        let dimensions = &self.description.dimensions;
        let used = dimensions
            .experts_used
            .zip(dimensions.experts)
            .map(|(used, all)| format!("{used} of {all} used"));
        let width = self.inner_width(weights).map(|width| format!("each {width} wide"));
        human::joined(used.into_iter().chain(width), ", ")
    }

    /// Returns the channels that go into the first convolution, and those that leave the last.
    fn channels_note(&self, weights: &[usize]) -> Option<String> {
        let (inputs, outputs) = (self.shape(*weights.first()?)[1], self.shape(*weights.last()?)[0]);
        Some(if inputs == outputs {
            format!("{outputs} channels")
        } else {
            format!("{inputs} → {outputs} channels")
        })
    }
}
