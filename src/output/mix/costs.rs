//! Finds what an error costs in each role and depth of one model, in a few trials.
//!
//! A trial quantizes one group of weights, leaves the rest as it is, and gives the KL divergence. Each role is tried
//! first, and then the head in more types. The remaining trials halve, by depth, the groups in which most is at stake.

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

/// The type of most trials. It is mid-range, and coarse enough to show above llama.cpp's own noise.
pub const TRIAL_TYPE: DType = DType::Q4_K;
/// The head's errors reach the logits directly and do not average out over layers, so what it costs in one type says
/// little about another. These are the types of five and six bits, which it nearly always gets.
const MORE_HEAD_TYPES: [DType; 4] = [DType::Q5_K, DType::Q6_K, DType::Q5_0, DType::Q5_1];
/// The share of a trial's divergence that is left however large the noise of llama.cpp's arithmetic is.
const LEAST_SIGNAL: f64 = 0.2;
/// The maximum number of depth bands into which the layers of one role are divided.
const BANDS: u64 = 8;
/// llama-perplexity stores the reference in 16 bits, so a smaller divergence is its own noise.
const LEAST_DIVERGENCE: f64 = 1e-5;
/// The lower bound on a group's correction factor, as a fraction of the median factor.
const LEAST_SHARE: f64 = 1.0 / 30.0;

/// The weights of one role in some neighbouring layers, which are always tried together.
pub struct Band {
    role: WeightRole,
    pub names: Vec<String>,
    values: u64,
}

/// The result of one trial.
#[derive(Debug)]
pub struct CostTrial {
    /// The name of each weight that was quantized, and the type that it got.
    pub weights: Vec<(String, DType)>,
    pub divergence: f64,
}

impl CostTrial {
    fn has_type(&self, dtype: DType) -> bool {
        self.weights.iter().any(|&(_, own)| own == dtype)
    }
}

/// The measured costs: a set of trials that covers each weight once, and the head once for each type.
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
        let band = bands.entry((role, depth)).or_insert(Band { role, names: Vec::new(), values: 0 });
        band.names.push(piece.name.to_string());
        band.values += shape::len(&piece.shape);
    }
    bands.into_values().collect()
}

impl Costs {
    /// Runs the trials. `run` tries a range of `bands` in a type. `may_refine` gets the number of trials so far, and
    /// returns whether there is time for two more.
    pub fn measure(
        bands: &[Band],
        mut run: impl FnMut(Range<usize>, DType) -> Result<CostTrial>,
        may_refine: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let mut groups: Vec<(Range<usize>, CostTrial)> = Vec::new();
        for role in bands.chunk_by(|a, b| a.role == b.role) {
            let start = groups.last().map_or(0, |(earlier, _)| earlier.end);
            groups.push((start..start + role.len(), run(start..start + role.len(), TRIAL_TYPE)?));
        }
        let mut trials = groups.len();

        if let Some(band) = bands.iter().position(|band| band.role == WeightRole::Head) {
            let head = band..band + 1;
            for dtype in MORE_HEAD_TYPES {
                // An earlier trial has fallen back to this type if the K types do not fit the rows.
                let is_tried = groups.iter().any(|(range, trial)| *range == head && trial.has_type(dtype));
                if !is_tried && may_refine(trials) {
                    groups.push((head.clone(), run(head.clone(), dtype)?));
                    trials += 1;
                }
            }
        }

        // Every trial of a layer includes the same rounding noise from llama.cpp's arithmetic. Two halves count that
        // noise twice and their whole counts it once, so the excess of the halves over the whole estimates it.
        let mut excesses = Vec::new();
        while may_refine(trials)
            && let Some(chosen) = most_worth_halving(bands, &groups)
        {
            let (Range { start, end }, whole) = groups.remove(chosen);
            let mut excess = -whole.divergence;
            for half in [start..start.midpoint(end), start.midpoint(end)..end] {
                let trial = run(half.clone(), TRIAL_TYPE)?;
                excess += trial.divergence;
                groups.push((half, trial));
                trials += 1;
            }
            excesses.push(excess);
        }
        excesses.sort_by(f64::total_cmp);
        let noise = excesses.get(excesses.len() / 2).map_or(0.0, |median| median.max(0.0));

        let without_noise = |(range, trial): (Range<usize>, CostTrial)| {
            // No layer comes after the head.
            let own_noise = if bands[range.start].role == WeightRole::Head { 0.0 } else { noise };
            let signal = (trial.divergence - own_noise).max(trial.divergence * LEAST_SIGNAL);
            CostTrial { divergence: signal.max(LEAST_DIVERGENCE), ..trial }
        };
        Ok(Self(groups.into_iter().map(without_noise).collect()))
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
        let mut by_name: HashMap<&str, Vec<_>> = HashMap::default();
        for (trial, factor) in factors {
            for (name, dtype) in &trial.weights {
                by_name.entry(name).or_default().push((*dtype, factor.max(LEAST_SHARE * median)));
            }
        }
        Ok(Corrections { by_name, median })
    }
}

/// Returns the group to learn more about. That helps where errors are costly, and where there are many bytes to move.
fn most_worth_halving(bands: &[Band], groups: &[(Range<usize>, CostTrial)]) -> Option<usize> {
    let stake = |group: usize| {
        let (range, trial) = &groups[group];
        trial.divergence * bands[range.clone()].iter().map(|band| band.values as f64).sum::<f64>()
    };
    let divisible = (0..groups.len()).filter(|&group| groups[group].0.len() > 1);
    divisible.max_by(|&a, &b| stake(a).total_cmp(&stake(b)))
}

/// What each weight's predicted damage is multiplied by.
pub(super) struct Corrections<'a> {
    /// For each weight, the types in which it was tried, each with its factor.
    by_name: HashMap<&'a str, Vec<(DType, f64)>>,
    /// The median factor, which is used for a weight that was in no trial.
    median: f64,
}

impl Corrections<'_> {
    /// Returns the factor from the trial of `name` in `dtype`, or else in the type that is nearest in size.
    pub fn of(&self, name: &str, dtype: DType) -> f64 {
        let distance = |tried: DType| (tried.bits_per_weight() - dtype.bits_per_weight()).abs();
        let trials = self.by_name.get(name).into_iter().flatten();
        let exact = trials.clone().find(|(tried, _)| *tried == dtype);
        let nearest = exact.or_else(|| trials.min_by(|a, b| distance(a.0).total_cmp(&distance(b.0))));
        nearest.map_or(self.median, |&(_, factor)| factor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Measures a head and two layers, whose trials diverge by `divergence` of the weights' number and their type.
    fn measured(divergence: impl Fn(usize, DType) -> f64) -> Costs {
        let weights = [(WeightRole::Head, "head"), (WeightRole::Up, "up"), (WeightRole::Up, "later up")];
        let bands = weights.map(|(role, name)| Band { role, names: vec![name.into()], values: 256 });
        let run = |range: Range<usize>, dtype| {
            let weights: Vec<_> = bands[range].iter().map(|band| (band.names[0].clone(), dtype)).collect();
            Ok(CostTrial { divergence: divergence(weights.len(), dtype), weights })
        };
        Costs::measure(&bands, run, |_| true).unwrap()
    }

    #[test]
    fn the_noise_of_any_change_is_taken_off_the_layers_alone() {
        let costs = measured(|weights, _| 0.25 + 0.75 * weights as f64);
        let corrections = costs.corrections(|_, _| Ok(1.0)).unwrap();
        assert_eq!(["head", "up"].map(|name| corrections.of(name, TRIAL_TYPE)), [1.0, 0.75]);
    }

    #[test]
    fn the_head_costs_what_the_trial_of_the_nearest_type_found() {
        let costs = measured(|weights, dtype| match dtype {
            DType::Q4_K => 4.0 * weights as f64,
            DType::Q5_K => 3.0,
            DType::Q5_0 => 2.5,
            DType::Q6_K => 2.0,
            _ => 0.0,
        });
        let corrections = costs.corrections(|_, _| Ok(1.0)).unwrap();
        let types = [DType::Q3_K, DType::Q5_K, DType::Q5_0, DType::Q8_0];
        assert_eq!(types.map(|dtype| corrections.of("head", dtype)), [4.0, 3.0, 2.5, 2.0]);
        assert_eq!(types.map(|dtype| corrections.of("up", dtype)), [4.0; 4]);
    }
}
