//! PEFT's factors for a tensor that stacks all experts of a layer. The base may store such a stack too, or one tensor
//! for each expert and projection.

use super::change::{Adjustment, ChangeKind, LoraFactors, Orientation};
use crate::atlas::transformers::Slot;
use crate::description::TensorFacts;
use crate::display::human;
use crate::error::{Result, bail};
use crate::format::Entry;
use crate::tensor::Span;

/// The limit on experts in one layer. Each expert gets its own adjustments, and real models have up to a thousand.
const MOST_EXPERTS: u64 = 1 << 14;

pub(super) struct ExpertFactors {
    /// The name of the stack in the loaded model.
    pub target: String,
    /// The factors of each expert, in order. There is at least one.
    updates: Vec<LoraFactors>,
    /// Whether they were saved by a PEFT before 0.19, which assumed that every stack has its inputs first.
    is_old: bool,
}

impl ExpertFactors {
    /// Splits `all`, which holds factors of `rank` for every expert, into one pair of factors per expert.
    pub fn new(target: String, all: &LoraFactors, rank: u64, is_old: bool) -> Result<Self> {
        let (outputs, ranks, inputs) = (all.outputs(), all.up.shape()[1], all.inputs());
        if !ranks.is_multiple_of(rank) || ranks / rank > MOST_EXPERTS {
            bail!("its factor B of {} is not for experts at rank {rank}", human::shape(all.up.shape()));
        }
        let experts = ranks / rank;
        // The experts are interleaved in the columns of B, and consecutive in the rows of A.
        let ups = all.up.reshaped(&[outputs, rank, experts]);
        let downs = all.down.reshaped(&[experts, rank, inputs]);
        let of_expert = |expert| LoraFactors {
            up: ups.sliced(&[Span::range(0..outputs), Span::range(0..rank), Span::index(expert)]),
            down: downs.sliced(&[Span::index(expert)]),
            ..all.clone()
        };
        Ok(Self { target, updates: (0..experts).map(of_expert).collect(), is_old })
    }

    /// Returns the adjustments for a base that stores its experts in one `stack`, which transformers loads into
    /// `slot`.
    pub fn for_stack(
        &self,
        stack: &Entry,
        facts: &TensorFacts,
        slot: Option<&Slot>,
    ) -> Result<Vec<Adjustment>> {
        let count = self.updates.len() as u64;
        if stack.shape.len() != 3 || stack.shape[0] != count {
            let experts = human::counted(count, "expert");
            bail!("its factors are for {experts}, and the base has {}", human::shape(&stack.shape));
        }
        // An older PEFT is right only about a stack that the loaded model itself marks as transposed.
        if !slot.is_some_and(Slot::has_inputs_first) {
            self.require_recent()?;
        }
        let orientation =
            if facts.has_inputs_first { Orientation::InputsFirst } else { Orientation::AsStored };
        let change = |(expert, update): (u64, &LoraFactors)| Adjustment {
            target: self.target.clone(),
            expert: Some(expert),
            effect: ChangeKind::LowRank(LoraFactors { orientation, ..update.clone() }),
        };
        Ok((0..).zip(&self.updates).map(change).collect())
    }

    /// Returns the adjustments for a base that stores one tensor per expert. `matrices` has a list of the experts'
    /// tensor names for each matrix that is fused into the stack, such as the gate and the up projection.
    pub fn for_each_expert(&self, matrices: &[Vec<&str>]) -> Result<Vec<Adjustment>> {
        self.require_recent()?;
        let Some(first) = matrices.first() else { bail!("the base has no place for these experts") };
        if matrices.iter().any(|names| names.len() != self.updates.len()) {
            let experts = human::counted(self.updates.len(), "expert");
            bail!("its factors are for {experts}, and the base has {}", first.len());
        }
        let outputs = self.updates[0].outputs();
        if !outputs.is_multiple_of(matrices.len() as u64) {
            bail!("its {outputs} outputs are not those of a gate and an up projection");
        }
        let rows = outputs / matrices.len() as u64;
        let mut changes = Vec::new();
        for (expert, update) in self.updates.iter().enumerate() {
            for (place, names) in (0..).zip(matrices) {
                let up = update.up.sliced(&[Span::range(place * rows..(place + 1) * rows)]);
                changes.push(Adjustment {
                    target: names[expert].into(),
                    expert: None,
                    effect: ChangeKind::LowRank(LoraFactors { up, ..update.clone() }),
                });
            }
        }
        Ok(changes)
    }

    fn require_recent(&self) -> Result<()> {
        if self.is_old {
            bail!("PEFT laid its factors out otherwise before 0.19; merge it with the PEFT that saved it");
        }
        Ok(())
    }
}
