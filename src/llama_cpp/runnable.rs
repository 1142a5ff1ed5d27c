//! A model as a file that llama.cpp can run: its own GGUF, or else a temporary one that holds the same values.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::adapter::is_adapter;
use crate::checkpoint::companions::tokenizer::key;
use crate::checkpoint::{Checkpoint, Origin};
use crate::compute::control::Control;
use crate::error::{Result, bail};
use crate::format::Format;
use crate::output::Plan;
use crate::output::cast::{self, CastGoal, CastOptions};
use crate::output::mix::is_for_llama_cpp;
use crate::output::model::{ModelDestination, OutputTarget};

const TEMPORARY_NAME: &str = "model.gguf";

pub(super) struct RunnableModel {
    /// The plan that writes the model as a GGUF without changing any value.
    pub plan: Plan,
    /// Its first file, if llama.cpp can read that as it is.
    own_file: Option<PathBuf>,
}

/// Returns cast options for a temporary GGUF. The plan is never written whole, but through [`Plan::part`].
pub(super) fn gguf_options(goal: CastGoal, like: &CastOptions) -> CastOptions {
    let target =
        OutputTarget { site: ModelDestination::File(TEMPORARY_NAME.into()), ..OutputTarget::default() };
    CastOptions {
        goal: Some(goal),
        target,
        rules: Vec::new(),
        tensors: Vec::new(),
        keeps_type: false,
        scale: None,
        ..like.clone()
    }
}

impl RunnableModel {
    /// Prepares `model` for llama.cpp. `conversion` says how a transformers model is converted.
    pub fn of(model: &Arc<Checkpoint>, conversion: &CastOptions, control: &Control) -> Result<Self> {
        let address = model.address().display();
        if is_adapter(model) {
            bail!("{address}: an adapter cannot be run without its base");
        }
        let plan = cast::plan(model, &gguf_options(CastGoal::Exact, conversion), control)?;
        if !is_for_llama_cpp(plan.source()) || plan.source().metadata.array(key::TOKENS).is_none() {
            bail!(
                "{address}: llama.cpp cannot run it, since it is no language model with settings and a tokenizer"
            );
        }
        let is_plain_gguf = model.format == Format::Gguf && matches!(model.origin, Origin::Opened { .. });
        let own_file = model.files.first().and_then(|file| file.source.path()).filter(|_| is_plain_gguf);
        Ok(Self { plan, own_file: own_file.map(std::path::absolute).transpose()? })
    }

    /// Returns the model under llama.cpp's names and keys.
    pub fn model(&self) -> &Checkpoint {
        self.plan.source()
    }

    pub fn temporary_bytes(&self) -> u64 {
        if self.own_file.is_some() { 0 } else { self.plan.bytes() }
    }

    /// Calls `run` with the path of the model's GGUF. A temporary GGUF is written to `scratch` and deleted
    /// afterwards.
    pub fn with_file<T>(
        &self,
        scratch: &Path,
        control: &Control,
        run: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<T> {
        if let Some(path) = &self.own_file {
            let outcome = run(path);
            self.model().verify()?;
            return outcome;
        }
        let path = scratch.join(TEMPORARY_NAME);
        self.plan.part(&path, 0, 1, |_| true)?.write(control)?;
        let outcome = run(&path);
        std::fs::remove_file(path)?;
        outcome
    }
}
