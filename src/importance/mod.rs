//! Importance matrices: how much each column of a weight matters.
//!
//! llama-imatrix runs a model on some text and records the mean square of every input of every weight.
//! An error in a column reaches the output in proportion to that.

mod columns;
mod lookup;

use std::ffi::OsStr;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;

pub use columns::{Importance, NormalizedImportance};
pub use lookup::Lookup;

use crate::checkpoint::{Checkpoint, Options};
use crate::conversion::block_of;
use crate::description::{GGUF_EMBEDDING, GGUF_HEAD};
use crate::display::human;
use crate::error::{About, Result, bail};
use crate::format::metadata::Value;
use crate::format::{Entry, gguf, imatrix};
use crate::shape;

/// The prefix of the keys under which a quantized model records its importance matrix.
pub const RECORD_PREFIX: &str = "quantize.imatrix.";

pub struct ImportanceMatrix {
    file: Checkpoint,
    /// For each weight's name, a mean square for each expert and column.
    means: HashMap<String, Arc<[f32]>>,
}

impl Hash for ImportanceMatrix {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.file.hash(state);
    }
}

impl ImportanceMatrix {
    /// Reads a whole matrix, in GGUF or the legacy format.
    pub fn open(address: &OsStr) -> Result<Self> {
        let file = Checkpoint::open(address, &Options::default())?;
        if !file.is_importance_matrix() || file.entries.is_empty() {
            bail!("{}: this is not an importance matrix; llama-imatrix makes one", address.display());
        }
        if let Some(problem) = file.problems.iter().find(|problem| problem.is_error()) {
            bail!("{}: {problem}", address.display());
        }
        let read = |entry: &Entry| Ok((entry.name.to_string(), read_means(&file, entry).about(&entry.name)?));
        let means: Result<Vec<_>> = file.entries.par_iter().map(read).collect();
        file.verify()?;
        Ok(Self { means: means.about(address.display())?.into_iter().collect(), file })
    }

    pub fn file(&self) -> &Checkpoint {
        &self.file
    }

    /// Returns the importance of the weight that llama.cpp calls `name`, in llama.cpp's layout.
    pub fn of(&self, name: &str, shape: &[u64]) -> Option<Importance> {
        Importance::new(self.means.get(name)?.clone(), shape)
    }

    /// Fails if it was made for a model with other tensors. `model` must have llama.cpp's names.
    pub fn require_fit(&self, model: &Checkpoint) -> Result<()> {
        let Some(cause) = self.misfit(model).or_else(|| self.missing_layers(model)) else { return Ok(()) };
        let own = self.file.address().display();
        let other = model.address().display();
        bail!("{own}: this importance matrix is for another model than {other}: {cause}")
    }

    /// Returns the keys that llama-quantize gives a model which it made with this matrix.
    pub fn record(&self) -> Vec<(&'static str, Value)> {
        // Record file names without folders, since a published model should not reveal its maker's paths.
        let text = |path: &str| Value::Text(path.rsplit(['/', '\\']).next().unwrap_or(path).into());
        let metadata = &self.file.metadata;
        let mut record = vec![("quantize.imatrix.file", text(&self.file.title))];
        let first_dataset =
            metadata.get(imatrix::DATASETS).and_then(Value::as_array).and_then(|all| all.get(0));
        if let Some(dataset) = first_dataset.as_deref().and_then(Value::as_str) {
            record.push(("quantize.imatrix.dataset", text(dataset)));
        }
        record.push(("quantize.imatrix.entries_count", Value::u32(self.means.len() as u32)));
        if let Some(chunks) = metadata.number(imatrix::CHUNKS).filter(|&chunks| chunks > 0) {
            record.push(("quantize.imatrix.chunks_count", Value::u32(chunks as u32)));
        }
        record
    }

    /// Describes the first weight of the matrix that `model` lacks or has in another shape.
    fn misfit(&self, model: &Checkpoint) -> Option<String> {
        for entry in &self.file.entries {
            // Some files hold a figure for each token here, and a tied model has no head.
            if &*entry.name == GGUF_EMBEDDING
                || (&*entry.name == GGUF_HEAD && model.named(GGUF_HEAD).is_empty())
            {
                continue;
            }
            let Some(&index) = model.named(&entry.name).first() else {
                return Some(format!("the model has no {}", entry.name));
            };
            let shape = &model.entries[index].shape;
            if columns::count(shape) != entry.elements() {
                let columns = human::counted(entry.elements(), "column");
                let shape = human::shape(shape);
                return Some(format!("it has {columns} for {}, whose shape is {shape}", entry.name));
            }
        }
        None
    }

    fn missing_layers(&self, model: &Checkpoint) -> Option<String> {
        let last = self.file.entries.iter().filter_map(|entry| block_of(&entry.name)).max()?;
        let own = last.saturating_add(1);
        let needed = layers_in_use(model)?;
        (own < needed).then(|| format!("it covers {} of {needed}", human::counted(own, "layer")))
    }
}

fn read_means(file: &Checkpoint, entry: &Entry) -> Result<Arc<[f32]>> {
    if entry.parts().is_empty() {
        bail!("the file lacks the sums or the counts that go with it");
    }
    let means = file.tensor_of(entry)?.values::<f32>(0, entry.elements() as usize)?;
    if let Some(at) = means.iter().position(|mean| !(0.0..=f32::MAX).contains(mean)) {
        let index = human::index(&shape::unravel(&entry.shape, at as u64));
        bail!("its importance at {index} is {}; make the matrix again", means[at]);
    }
    Ok(means.into())
}

/// Returns how many layers predict the next token. Multi-token prediction layers come after them and are not counted.
pub fn layers_in_use(model: &Checkpoint) -> Option<u64> {
    let further = setting(model, "nextn_predict_layers").unwrap_or(0);
    Some(setting(model, "block_count")?.saturating_sub(further))
}

/// Returns the number stored under `ARCHITECTURE.key`. If each layer has its own, returns the first layer's.
pub fn setting(model: &Checkpoint, key: &str) -> Option<u64> {
    let architecture = model.metadata.text(gguf::ARCHITECTURE)?;
    let value = model.metadata.get(&format!("{architecture}.{key}"))?;
    match value.as_array() {
        Some(by_layer) => by_layer.get(0)?.as_u64(),
        None => value.as_u64(),
    }
}
