//! PEFT's factors for a tensor that holds all experts of a layer. A file has such a stack too, or else a
//! tensor for each expert and role.

use super::change::{Adjustment, ChangeKind, LoraFactors, Orientation};
use crate::atlas::transformers::Slot;
use crate::description::TensorFacts;
use crate::display::human;
use crate::error::{Result, bail};
use crate::format::Entry;
use crate::tensor::Span;

/// In one layer. Each gets changes of its own, and real models have up to a thousand.
const MOST_EXPERTS: u64 = 1 << 14;

pub(super) struct ExpertFactors {
    /// As the loaded model calls the stack.
    pub target: String,
    /// In the order of the experts. There is at least one.
    updates: Vec<LoraFactors>,
    /// Whether a PEFT before 0.19 saved them, which took every stack to have its inputs first.
    is_old: bool,
}

impl ExpertFactors {
    /// `all` holds factors of `rank` for each expert.
    pub fn new(target: String, all: &LoraFactors, rank: u64, is_old: bool) -> Result<Self> {
        let (outputs, ranks, inputs) = (all.outputs(), all.up.shape()[1], all.inputs());
        if !ranks.is_multiple_of(rank) || ranks / rank > MOST_EXPERTS {
            bail!("its factor B of {} is not for experts at rank {rank}", human::shape(all.up.shape()));
        }
        let experts = ranks / rank;
        // The experts take turns in the columns of B, and follow each other in the rows of A.
        let ups = all.up.reshaped(&[outputs, rank, experts]);
        let downs = all.down.reshaped(&[experts, rank, inputs]);
        let of_expert = |expert| LoraFactors {
            up: ups.sliced(&[Span::range(0..outputs), Span::range(0..rank), Span::index(expert)]),
            down: downs.sliced(&[Span::index(expert)]),
            ..all.clone()
        };
        Ok(Self { target, updates: (0..experts).map(of_expert).collect(), is_old })
    }

    /// For a base that has the `stack`, with these `facts`, and loads it into `slot`.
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

    /// For a base that has a tensor for each expert. `matrices` has their names, for each part of the stack's rows.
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
