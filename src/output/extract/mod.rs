//! Extracts the difference between a base model and its fine-tune as a PEFT adapter.
//!
//! `parameters` pairs the tensors, this file finds what each of them needs, and `files` lays the adapter out.

mod files;
mod parameters;

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;

use super::Plan;
use crate::analysis::difference::{Tolerance, difference};
use crate::analysis::moments::moments;
use crate::analysis::spectrum::{LowRank, Matrix, in_batches};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::description::Description;
use crate::display::human::{self, counted};
use crate::error::{About, Remedy, Result, bail, refuse};
use parameters::{AdaptableLayer, LoadedParameter};

#[derive(Debug, Clone)]
pub struct ExtractOptions {
    pub rank: usize,
    /// Patterns for the tensors of the fine-tune to extract. An empty list means all tensors.
    pub tensors: Vec<String>,
    /// The output folder. With `None`, the adapter is only measured.
    pub folder: Option<PathBuf>,
    pub force: bool,
}

/// An extraction that is ready to run. Planning one reads no values.
pub struct Extraction {
    models: [Arc<Checkpoint>; 2],
    parameters: Vec<LoadedParameter>,
    options: ExtractOptions,
}

/// What the adapter holds for one parameter that changed.
struct ExtractedChange {
    /// The low-rank factors of the change, or `None` if the adapter holds the whole tensor.
    factors: Option<LowRank>,
    /// The squared norm of the change, or zero for a resized tensor.
    energy: f64,
}

/// What the adapter keeps of one tensor's change.
#[derive(Serialize)]
pub struct KeptEnergy {
    pub name: String,
    /// `None` for a tensor that is saved whole.
    pub rank: Option<usize>,
    /// The fraction of the change's squared norm that the adapter keeps.
    pub energy: f64,
}

pub struct Extracted {
    pub plan: Plan,
    pub tensors: Vec<KeptEnergy>,
    /// The fraction of the squared norm of all changes together that the adapter keeps.
    pub energy: f64,
    /// How many of the chosen tensors are the same in both models.
    pub unchanged: usize,
}

impl Extracted {
    /// Returns a line such as `keeps 61.2 % of the change's energy: 210 weights at rank 32, 61 tensors whole`.
    pub fn summary(&self) -> String {
        let factored = self.tensors.iter().filter(|kept| kept.rank.is_some()).count();
        let rank = self.tensors.iter().filter_map(|kept| kept.rank).max().unwrap_or(0);
        let whole = self.tensors.len() - factored;
        let counts = [
            (factored, format!("{} at rank {rank}", counted(factored, "weight"))),
            (whole, format!("{} whole", counted(whole, "tensor"))),
            (self.unchanged, format!("{} unchanged", human::grouped(self.unchanged as u64))),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0).map(|(_, text)| text);
        format!("keeps {:.1} % of the change's energy: {}", 100.0 * self.energy, human::joined(counts, ", "))
    }
}

impl Extraction {
    /// Plans the extraction. `models` are the base and the fine-tune, in that order.
    pub fn plan(models: [Arc<Checkpoint>; 2], options: &ExtractOptions) -> Result<Self> {
        let parameters = parameters::pair([&models[0], &models[1]], &options.tensors)?;
        let facts = &Description::of(&models[1]).tensors;
        for parameter in parameters.iter().filter(|parameter| parameter.is_selected && parameter.is_resized())
        {
            let [before, after] = parameter.values.each_ref().map(|values| values.shape());
            let is_by_token = facts[parameter.entries[1]].axes[0] == Some(crate::description::Axis::Tokens);
            if !is_by_token || before.get(1..) != after.get(1..) {
                let (address, [before, after]) =
                    (models[1].address().display(), [before, after].map(human::shape));
                bail!(
                    "{address}: {}: it is {after}, and {before} in the base; is that its base?",
                    parameter.stored_name
                );
            }
        }
        let highest = parameters
            .iter()
            .filter(|parameter| parameter.has_factors())
            .map(LoadedParameter::full_rank)
            .max();
        let options = ExtractOptions { rank: options.rank.min(highest.unwrap_or(1)), ..options.clone() };
        Ok(Self { models, parameters, options })
    }

    /// Fails if something is in the way of the adapter's files.
    pub fn check_destination(&self) -> Result<()> {
        self.lay_out(&[])?.check_destination().map(drop)
    }

    /// Returns the size of the adapter if every chosen tensor turns out to have changed.
    pub fn most_bytes(&self) -> u64 {
        let bytes = |parameter: &LoadedParameter| match parameter.values[1].shape() {
            &[rows, columns] if parameter.has_factors() => 4 * (rows + columns) * self.options.rank as u64,
            _ => parameter.values[1].dtype().bytes_for(parameter.values[1].len()),
        };
        self.selected().map(bytes).fold(0, u64::saturating_add)
    }

    pub fn remote_bytes(&self) -> u64 {
        self.selected()
            .flat_map(|parameter| &parameter.values)
            .map(|values| values.remote_bytes())
            .fold(0, u64::saturating_add)
    }

    fn selected(&self) -> impl Iterator<Item = &LoadedParameter> {
        self.parameters.iter().filter(|parameter| parameter.is_selected)
    }

    /// Finds the factors, one tensor at a time. The result's plan writes them.
    pub fn run(&self, control: &Control) -> Result<Extracted> {
        // Tied parameters have one change, which is found once.
        let mut distinct: Vec<&LoadedParameter> = self.selected().collect();
        distinct.sort_by_key(|parameter| parameter.entries);
        distinct.dedup_by_key(|parameter| parameter.entries);
        control.expect(
            distinct.iter().map(|parameter| parameter.values[1].bytes()).fold(0, u64::saturating_add),
        );
        let address = self.models[1].address().display();
        let change = |parameter: &&LoadedParameter| {
            let change = self.change_of(parameter, control).about(&parameter.stored_name).about(&address);
            control.advance(parameter.values[1].bytes());
            change
        };
        let found = in_batches(&distinct, |parameter| parameter.values[1].len(), change);
        self.models.iter().try_for_each(|model| model.verify())?;
        let found: HashMap<[usize; 2], Option<ExtractedChange>> =
            distinct.iter().map(|parameter| parameter.entries).zip(found?).collect();

        let changed: Vec<(&LoadedParameter, &ExtractedChange)> = self
            .selected()
            .filter_map(|parameter| Some((parameter, found[&parameter.entries].as_ref()?)))
            .collect();
        if changed.is_empty() {
            bail!("{address}: no tensor differs from the base's, so there is nothing to extract");
        }
        let kept = |&(parameter, change): &(&LoadedParameter, &ExtractedChange)| KeptEnergy {
            name: parameter.stored_name.clone(),
            rank: change.factors.as_ref().map(|_| self.options.rank.min(parameter.full_rank())),
            energy: change.share_kept(),
        };
        let changes = || distinct.iter().filter_map(|parameter| found[&parameter.entries].as_ref());
        let all: f64 = changes().map(|change| change.energy).sum();
        let lost: f64 = changes().map(|change| change.energy * (1.0 - change.share_kept())).sum();
        Ok(Extracted {
            plan: self.lay_out(&changed)?,
            tensors: changed.iter().map(kept).collect(),
            energy: if all > 0.0 { 1.0 - lost / all } else { 1.0 },
            unchanged: self.selected().count() - changed.len(),
        })
    }

    /// Returns `None` if the parameter has not changed.
    fn change_of(&self, parameter: &LoadedParameter, control: &Control) -> Result<Option<ExtractedChange>> {
        let [before, after] = &parameter.values;
        if parameter.is_resized() {
            return Ok(Some(ExtractedChange { factors: None, energy: 0.0 }));
        }
        if parameter.has_factors() {
            let Some(matrix) = Matrix::of(&after.minus(before), control)? else { return Ok(None) };
            let factors = Some(matrix.approximate(self.options.rank, control)?);
            return Ok(Some(ExtractedChange { factors, energy: matrix.norm.powi(2) }));
        }
        if difference(before, after, Tolerance::default(), &control.quiet())?.differing == 0 {
            return Ok(None);
        }
        if parameter.layer == AdaptableLayer::Rearranged {
            refuse!(
                Remedy::LeaveOut,
                "it has changed, and transformers joins or reorders it as it loads, so PEFT has no place for it"
            );
        }
        let energy = moments(&after.minus(before), &control.quiet())?.l2().powi(2);
        Ok(Some(ExtractedChange { factors: None, energy }))
    }
}

impl LoadedParameter {
    fn has_factors(&self) -> bool {
        matches!(
            self.layer,
            AdaptableLayer::Linear
                | AdaptableLayer::Conv1d
                | AdaptableLayer::Embedding
                | AdaptableLayer::Expert
        ) && !self.is_resized()
    }

    fn full_rank(&self) -> usize {
        self.values[1].shape().iter().min().map_or(1, |&length| length.max(1) as usize)
    }
}

impl ExtractedChange {
    fn share_kept(&self) -> f64 {
        self.factors.as_ref().map_or(1.0, |factors| factors.energy.at(usize::MAX))
    }
}
