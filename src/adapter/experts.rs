//! PEFT's factors for a tensor that holds all experts of a layer. A file has such a stack too, or else a
//! tensor for each expert and role.

use super::change::{Adjustment, Alteration, LowRank, Orientation};
use super::targets::GATE_AND_UP;
use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};
use crate::format::Entry;
use crate::tensor::Span;
use crate::{family, human};

/// In one layer. Each gets changes of its own, and real models have up to a thousand.
const MOST_EXPERTS: u64 = 1 << 14;

pub(super) struct ExpertFactors {
    /// As the loaded model calls the stack.
    pub target: String,
    /// In the order of the experts. There is at least one.
    updates: Vec<LowRank>,
    /// Whether a PEFT before 0.19 saved them, which took every stack to have its inputs first.
    is_old: bool,
}

impl ExpertFactors {
    /// `all` holds factors of `rank` for each expert.
    pub fn new(target: String, all: &LowRank, rank: u64, is_old: bool) -> Result<Self> {
        let (outputs, ranks, inputs) = (all.outputs(), all.up.shape()[1], all.inputs());
        if !ranks.is_multiple_of(rank) || ranks / rank > MOST_EXPERTS {
            bail!("its factor B of {} is not for experts at rank {rank}", human::shape(all.up.shape()));
        }
        let experts = ranks / rank;
        // The experts take turns in the columns of B, and follow each other in the rows of A.
        let ups = all.up.reshaped(&[outputs, rank, experts]);
        let downs = all.down.reshaped(&[experts, rank, inputs]);
        let of_expert = |expert| LowRank {
            up: ups.sliced(&[Span::range(0..outputs), Span::range(0..rank), Span::index(expert)]),
            down: downs.sliced(&[Span::index(expert)]),
            ..all.clone()
        };
        Ok(Self { target, updates: (0..experts).map(of_expert).collect(), is_old })
    }

    /// For a `base` that has the `stack`.
    pub fn for_stack(&self, base: &Checkpoint, stack: &Entry) -> Result<Vec<Adjustment>> {
        let count = self.updates.len() as u64;
        if stack.shape.len() != 3 || stack.shape[0] != count {
            let experts = human::counted(count, "expert");
            bail!("its factors are for {experts}, and the base has {}", human::shape(&stack.shape));
        }
        let fits_as_stored = stack.shape[1..] == [self.updates[0].outputs(), self.updates[0].inputs()];
        let orientation = if family::has_transposed_experts(base) {
            Orientation::InputsFirst
        } else {
            self.require_recent()?;
            let is_turned = family::may_transpose_experts_on_load(base) && !fits_as_stored;
            if is_turned { Orientation::InputsFirst } else { Orientation::AsStored }
        };
        let change = |(expert, update): (u64, &LowRank)| Adjustment {
            target: self.target.clone(),
            expert: Some(expert),
            effect: Alteration::LowRank(LowRank { orientation, ..update.clone() }),
        };
        Ok((0..).zip(&self.updates).map(change).collect())
    }

    /// For a base that has a tensor for each expert and role.
    pub fn for_each_expert(&self) -> Result<Vec<Adjustment>> {
        self.require_recent()?;
        let (module, stack) = self.target.rsplit_once('.').unwrap_or_default();
        let roles = if stack == GATE_AND_UP { &["gate_proj", "up_proj"][..] } else { &[stack] };
        let outputs = self.updates[0].outputs();
        if !outputs.is_multiple_of(roles.len() as u64) {
            bail!("its {outputs} outputs are not those of a gate and an up projection");
        }
        let rows = outputs / roles.len() as u64;
        let mut changes = Vec::new();
        for (expert, update) in self.updates.iter().enumerate() {
            for (place, role) in (0..).zip(roles) {
                let up = update.up.sliced(&[Span::range(place * rows..(place + 1) * rows)]);
                changes.push(Adjustment {
                    target: format!("{module}.{expert}.{role}.weight"),
                    expert: None,
                    effect: Alteration::LowRank(LowRank { up, ..update.clone() }),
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
