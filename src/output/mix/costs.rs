//! Finds what an error costs in each role and depth of one model, in a few trials.
//!
//! A trial quantizes one group of weights, leaves the rest as it is, and gives the KL divergence. Each role is tried
//! first. The remaining trials halve, by depth, the groups in which most is at stake.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use super::role::WeightRole;
use crate::checkpoint::Checkpoint;
use crate::description::Description;
use crate::dtype::DType;
use crate::error::Result;
use crate::importance::layers_in_use;
use crate::output::Plan;
use crate::shape;

/// The maximum number of depth bands into which the layers of one role are divided.
const BANDS: u64 = 8;
/// llama-perplexity stores the reference in 16 bits, so a smaller divergence is its own noise.
const LEAST_DIVERGENCE: f64 = 1e-5;
/// The lower bound on a group's correction factor, as a fraction of the median factor.
const LEAST_SHARE: f64 = 1.0 / 30.0;

/// The weights of one role in some neighbouring layers, which are always tried together.
pub struct Band {
    role: WeightRole,
    /// The name of each weight, and the type that it has in a trial.
    pub weights: Vec<(String, DType)>,
    values: u64,
}

/// The result of one trial.
#[derive(Debug)]
struct CostTrial {
    weights: Vec<(String, DType)>,
    divergence: f64,
}

/// The measured costs: a set of trials that covers each weight exactly once.
#[derive(Debug, Default)]
pub struct Costs(Vec<CostTrial>);

/// Returns the bands of the weights that `trial` quantizes, by role and then by depth.
pub fn bands(trial: &Plan) -> Vec<Band> {
    let model: &Checkpoint = trial.source();
    let layers = layers_in_use(model).unwrap_or(1).max(1);
    let mut bands = BTreeMap::<(WeightRole, Option<u64>), Band>::new();
    for piece in trial.pieces.iter().filter(|piece| piece.is_quantized()) {
        let role = WeightRole::of(model, &piece.name);
        let layer =
            model.named(&piece.name).first().and_then(|&entry| Description::of(model).tensors[entry].layer);
        let depth = layer.map(|layer| layer.min(layers - 1).saturating_mul(BANDS) / layers);
        let band = bands.entry((role, depth)).or_insert(Band { role, weights: Vec::new(), values: 0 });
        band.weights.push((piece.name.to_string(), piece.encoding().dtype));
        band.values += shape::len(&piece.shape);
    }
    bands.into_values().collect()
}

impl Costs {
    /// Runs the trials. `run` returns the divergence when a range of `bands` is quantized. `may_refine` gets the number
    /// of trials so far, and returns whether there is time for two more.
    pub fn measure(
        bands: &[Band],
        mut run: impl FnMut(Range<usize>) -> Result<f64>,
        may_refine: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let mut groups: Vec<(Range<usize>, f64)> = Vec::new();
        for role in bands.chunk_by(|a, b| a.role == b.role) {
            let start = groups.last().map_or(0, |(earlier, _)| earlier.end);
            groups.push((start..start + role.len(), run(start..start + role.len())?));
        }
        // Knowing more helps where errors are costly, and where there are many bytes to move.
        let priority = |(range, divergence): &(Range<usize>, f64)| {
            divergence * bands[range.clone()].iter().map(|band| band.values as f64).sum::<f64>()
        };
        let mut trials = groups.len();
        while may_refine(trials) {
            let divisible = (0..groups.len()).filter(|&group| groups[group].0.len() > 1);
            let Some(chosen) =
                divisible.max_by(|&a, &b| priority(&groups[a]).total_cmp(&priority(&groups[b])))
            else {
                break;
            };
            let (Range { start, end }, _) = groups.remove(chosen);
            for half in [start..start.midpoint(end), start.midpoint(end)..end] {
                groups.push((half.clone(), run(half)?));
                trials += 1;
            }
        }
        let trial = |(range, divergence): (Range<usize>, f64)| CostTrial {
            weights: bands[range].iter().flat_map(|band| band.weights.clone()).collect(),
            divergence: divergence.max(LEAST_DIVERGENCE),
        };
        Ok(Self(groups.into_iter().map(trial).collect()))
    }

    /// Returns the factors that make the damage which `predict` gives for a weight in a type agree with the trials.
    pub(super) fn corrections(
        &self,
        predict: impl Fn(&str, DType) -> Result<f64>,
    ) -> Result<Corrections<'_>> {
        let mut factors = Vec::new();
        for trial in &self.0 {
            let predicted =
                trial.weights.iter().map(|(name, dtype)| predict(name, *dtype)).sum::<Result<f64>>()?;
            factors.extend((predicted > 0.0).then(|| (trial, trial.divergence / predicted)));
        }
        factors.sort_by(|a, b| a.1.total_cmp(&b.1));
        let median = factors.get(factors.len() / 2).map_or(1.0, |&(_, factor)| factor);
        let mut by_name = HashMap::default();
        for (trial, factor) in factors {
            by_name.extend(trial.weights.iter().map(|(name, _)| (&**name, factor.max(LEAST_SHARE * median))));
        }
        Ok(Corrections { by_name, median })
    }
}

/// What each weight's predicted damage is multiplied by.
pub(super) struct Corrections<'a> {
    by_name: HashMap<&'a str, f64>,
    /// The median factor, which is used for a weight that was in no trial.
    median: f64,
}

impl Corrections<'_> {
    pub fn of(&self, name: &str) -> f64 {
        self.by_name.get(name).copied().unwrap_or(self.median)
    }
}
