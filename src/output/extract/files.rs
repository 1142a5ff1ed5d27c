//! The files of an extracted adapter: its tensors under PEFT's names, its settings, and a tokenizer that changed.

use std::collections::BTreeSet;
use std::path::Path;

use nalgebra::DMatrix;
use serde_json::json;

use super::parameters::{AdaptableLayer, LoadedParameter};
use super::{ExtractedChange, Extraction};
use crate::analysis::spectrum::LowRank;
use crate::assessment;
use crate::description::Description;
use crate::display::human;
use crate::error::{Result, bail};
use crate::format::metadata::Value;
use crate::format::{Entry, Metadata, Storage};
use crate::output::atomic::is_taken;
use crate::output::destination::files_of;
use crate::output::model::{Container, ModelFormat, side_file_body};
use crate::output::old_model::{LOADED_FILES, OldModel};
use crate::output::piece::Piece;
use crate::output::plan::{Body, Plan, Replacing};
use crate::tensor::Tensor;

const PREFIX: &str = "base_model.model.";
/// The files that a loader reads, and that belong to no tokenizer.
const MODEL_SETTINGS: [&str; 5] = [
    "config.json",
    "generation_config.json",
    "adapter_config.json",
    "preprocessor_config.json",
    "processor_config.json",
];
const STEM: &str = "adapter_model";

/// The tensors of an adapter, and what its settings must say of them.
#[derive(Default)]
struct AdapterContents<'a> {
    tensors: Vec<(String, Tensor)>,
    /// The modules that have factors.
    targets: BTreeSet<&'a str>,
    /// The modules that PEFT replaces by the adapter's copy.
    saved: BTreeSet<&'a str>,
    has_biases: bool,
    has_conv1d: bool,
}

impl<'a> AdapterContents<'a> {
    fn of(
        all: &'a [LoadedParameter],
        changed: &[(&'a LoadedParameter, &ExtractedChange)],
        rank: u64,
    ) -> Self {
        let mut contents = Self::default();
        for (parameter, change) in changed {
            if let Some(factors) = &change.factors {
                contents.add_factors(parameter, factors);
            }
        }
        if changed.iter().any(|(parameter, _)| parameter.layer == AdaptableLayer::Expert) {
            contents.complete_experts(all, rank);
        }
        for (parameter, _) in changed.iter().filter(|(_, change)| change.factors.is_none()) {
            contents.add_whole(parameter, all);
        }
        contents
    }

    fn add_factors(&mut self, parameter: &'a LoadedParameter, LowRank { left, right, .. }: &LowRank) {
        // A is rank × inputs, and B is outputs × rank.
        let (names, a, b) = match parameter.layer {
            AdaptableLayer::Embedding => {
                (["lora_embedding_A", "lora_embedding_B"], transposed(left), transposed(right))
            }
            AdaptableLayer::Conv1d => {
                (["lora_A.weight", "lora_B.weight"], transposed(left), transposed(right))
            }
            _ => (
                ["lora_A.weight", "lora_B.weight"],
                transposed(&right.transpose()),
                transposed(&left.transpose()),
            ),
        };
        let module = parameter.module();
        self.tensors.extend(names.map(|name| format!("{module}.{name}")).into_iter().zip([a, b]));
        self.targets.insert(module);
        self.has_conv1d |= parameter.layer == AdaptableLayer::Conv1d;
    }

    /// Adds zero factors for the experts that have none. PEFT matches experts only by the last part of their names, and
    /// stacks their factors only if all are present.
    fn complete_experts(&mut self, all: &'a [LoadedParameter], rank: u64) {
        for parameter in all.iter().filter(|parameter| parameter.layer == AdaptableLayer::Expert) {
            let (module, shape) = (parameter.module(), parameter.values[0].shape());
            if !self.targets.remove(module) {
                for (factor, shape) in [("A", [rank, shape[1]]), ("B", [shape[0], rank])] {
                    self.tensors
                        .push((format!("{module}.lora_{factor}.weight"), Tensor::constant(&shape, 0.0)));
                }
            }
            self.targets.extend(module.rsplit('.').next());
        }
    }

    fn add_whole(&mut self, parameter: &'a LoadedParameter, all: &'a [LoadedParameter]) {
        let module = parameter.module();
        if self.saved.contains(module) {
            return;
        }
        if self.targets.contains(module) {
            self.has_biases = true;
            return self.tensors.push((
                format!("{module}.base_layer{}", &parameter.name[module.len()..]),
                parameter.values[1].clone(),
            ));
        }
        // PEFT's `modules_to_save` copies every module whose name has this suffix, with all its children. If that would
        // include other modules, the tensor is saved under its plain name instead, and PEFT loads it into the base.
        let takes_more = |other: &LoadedParameter| {
            let is_inside = other.module().strip_prefix(module).is_some_and(|rest| rest.starts_with('.'));
            is_inside || other.module() != module && other.module().ends_with(module)
        };
        if all.iter().any(takes_more) || module.is_empty() {
            return self.tensors.push((parameter.name.clone(), parameter.values[1].clone()));
        }
        self.saved.insert(module);
        // PEFT needs every tensor of the module. One that was not chosen stays as the base has it.
        for sibling in all.iter().filter(|other| other.module() == module) {
            self.tensors
                .push((sibling.name.clone(), sibling.values[usize::from(sibling.is_selected)].clone()));
        }
    }
}

/// Returns the transpose of `matrix`, which is what its columns are when they are read as rows.
fn transposed(matrix: &DMatrix<f32>) -> Tensor {
    Tensor::of_values(&[matrix.ncols() as u64, matrix.nrows() as u64], matrix.as_slice())
}

impl Extraction {
    pub(super) fn lay_out(&self, changed: &[(&LoadedParameter, &ExtractedChange)]) -> Result<Plan> {
        let [base, tuned] = &self.models;
        let folder = self.options.folder.as_deref();
        if let Some(folder) = folder.filter(|folder| is_taken(&folder.join("config.json"))) {
            bail!(
                "{}: this folder holds a model, which transformers would then load with the adapter",
                folder.display()
            );
        }
        let mut plan =
            Plan::new(tuned, folder.unwrap_or(Path::new("")), Replacing::if_forced(self.options.force));
        plan.has_destination = folder.is_some();
        plan.other_inputs = files_of(base);
        if plan.has_destination {
            plan.old_models
                .push(OldModel { is_whole_model: true, ..OldModel::named(STEM, ModelFormat::Safetensors) });
        }
        let contents = AdapterContents::of(&self.parameters, changed, self.options.rank as u64);
        if contents.targets.is_empty() && !changed.is_empty() {
            bail!(
                "{}: no chosen matrix has changed, and PEFT loads no adapter without factors",
                tuned.address().display()
            );
        }
        plan.add("adapter_config.json", Body::Bytes(format!("{:#}\n", self.settings(&contents)).into()));
        let container = Container::new(ModelFormat::Safetensors, None)?;
        let piece = |(name, tensor): (String, Tensor)| {
            let storage = Storage::Computed(tensor.clone().into());
            container.place(
                &Entry::new(format!("{PREFIX}{name}").into(), tensor.shape().into(), storage, 0, 0),
                tensor,
            )
        };
        let mut pieces = contents.tensors.into_iter().map(piece).collect::<Result<Vec<Piece>>>()?;
        // Wider types come first, so that each tensor is aligned.
        pieces.sort_by_key(|piece| std::cmp::Reverse(piece.encoding().dtype));
        let metadata = Metadata(vec![("format".into(), Value::text("pt"))]);
        plan.add_tensors(
            Path::new(&format!("{STEM}.safetensors")),
            ModelFormat::Safetensors,
            &metadata,
            pieces,
        );
        self.add_changed_tokenizer(&mut plan)?;
        if !changed.is_empty() {
            plan.notes.extend(self.notes(changed));
        }
        Ok(plan)
    }

    fn settings(&self, contents: &AdapterContents) -> serde_json::Value {
        let base = &self.models[0];
        let class = Description::of(base).loading().map_or("", |loading| loading.class());
        let is_causal = class.ends_with("ForCausalLM") || class.ends_with("LMHeadModel");
        let address = base.address().to_string_lossy();
        json!({
            "peft_type": "LORA",
            "task_type": is_causal.then_some("CAUSAL_LM"),
            "base_model_name_or_path": address.strip_prefix("hf://").unwrap_or(&address),
            "r": self.options.rank,
            "lora_alpha": self.options.rank,
            "target_modules": contents.targets,
            "modules_to_save": (!contents.saved.is_empty()).then_some(&contents.saved),
            "bias": if contents.has_biases { "lora_only" } else { "none" },
            "fan_in_fan_out": contents.has_conv1d,
            "inference_mode": true,
        })
    }

    /// A fine-tune often has new tokens or another chat template, without which its adapter is of no use.
    fn add_changed_tokenizer(&self, plan: &mut Plan) -> Result<()> {
        let [base, tuned] = &self.models;
        let mut files = Vec::new();
        for name in LOADED_FILES.into_iter().filter(|name| !MODEL_SETTINGS.contains(name)) {
            files.extend(tuned.side_file(name)?.map(|file| (name, file)));
        }
        let mut is_changed = false;
        for (name, file) in &files {
            let original = base.side_file(name)?;
            is_changed |= original.map(|original| original.whole().map(Vec::from)).transpose()?.as_deref()
                != Some(&*file.whole()?);
        }
        for (name, file) in files.iter().filter(|_| is_changed) {
            plan.add(name, side_file_body(name, file)?);
        }
        Ok(())
    }

    fn notes(&self, changed: &[(&LoadedParameter, &ExtractedChange)]) -> Vec<String> {
        let [base, tuned] = &self.models;
        let mut notes = Vec::new();
        if let Some((resized, _)) = changed.iter().find(|(parameter, _)| parameter.is_resized()) {
            let rows = resized.values[1].shape()[0];
            notes.push(format!(
                "call resize_token_embeddings({rows}) on the base before PEFT loads this adapter"
            ));
        }
        let factored: Vec<_> = changed
            .iter()
            .filter(|(_, change)| change.factors.is_some())
            .map(|(parameter, _)| parameter.entries[0])
            .collect();
        if BTreeSet::from_iter(&factored).len() < factored.len() {
            notes.push("the embedding and the head are tied, and each has the factors. PEFT runs such an adapter correctly, but its merge_and_unload adds both changes to the one tensor, so merge it with tenzr-tui instead".into());
        }
        if Description::of(base).loading().is_none() {
            notes.push(
                "the base's class is not known, so its layers were told by their names and shapes".into(),
            );
        }
        let differences = assessment::compare_settings(base, tuned).differences;
        let keys = differences
            .iter()
            .map(|difference| &difference.key)
            .filter(|key| !key.starts_with("tokenizer") && *key != "vocab_size");
        let keys = human::some_of(keys, 4);
        if !keys.is_empty() {
            notes.push(format!("these settings differ too, and an adapter cannot hold them: {keys}"));
        }
        notes
    }
}
