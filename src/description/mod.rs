//! What a checkpoint is a model of: its sizes, its order of execution, and what each tensor is for.
//!
//! It is worked out once, from headers alone. The facts come from the atlas where that has the architecture, from a
//! GGUF's keys and standard names, and otherwise from the structure itself. Code that needs to know what a tensor is
//! asks here, and reads no names.

mod cache;
mod dimensions;
mod facts;
mod gguf;
mod loading;
pub mod optimizer;
mod order;
mod place;
mod structure;

use std::sync::OnceLock;

pub use cache::LayerCache;
pub use dimensions::{COMMON_SETTINGS, Dimensions};
pub use facts::{Heads, TensorFacts};
pub use gguf::{GGUF_EMBEDDING, GGUF_HEAD, has_gguf_names};
pub use loading::Loading;
pub use place::Place;
pub use structure::unwrapped;

pub use crate::atlas::transformers::{Axis, LayerKind, Projection, Sublayer};

use crate::atlas::transformers::{Settings, Slot};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::Vocabulary;
use crate::compute::parallel;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::format::Entry;
use crate::shape::Shape;
use crate::tensor::Tensor;

/// The setting that ties the head, and any other copies, to the embedding.
pub const TIED: &str = "tie_word_embeddings";

/// Where the facts of a description come from.
pub enum Basis {
    /// The atlas has its class.
    Atlas(Box<Loading>),
    /// A GGUF's keys and standard names.
    Gguf,
    /// Shapes, numbered siblings and the usual meaning of names. These facts are guesses.
    Structure,
}

pub struct Description {
    pub basis: Basis,
    /// Its `config.json` as transformers resolves it, if the atlas has its `model_type`.
    pub settings: Option<Settings>,
    /// Why no model can be built from those settings.
    pub failure: Option<Error>,
    pub dimensions: Dimensions,
    /// For each entry.
    pub tensors: Vec<TensorFacts>,
    order: OnceLock<Vec<usize>>,
}

/// A parameter of a known model, as an optimizer has it.
pub struct Parameter<'a> {
    /// As the loaded model calls it.
    pub name: &'a str,
    pub shape: Option<Shape>,
    pub kind: LayerKind,
}

impl Description {
    /// The first call for a checkpoint works it out, so a view must have its final entries by then.
    pub fn of(checkpoint: &Checkpoint) -> &Self {
        checkpoint.described_by(|checkpoint| Self::as_class(checkpoint, None))
    }

    /// Describes `checkpoint` as it is now, and as `class` would load it, or else its own class. Nothing is cached.
    pub fn as_class(checkpoint: &Checkpoint, class: Option<&str>) -> Self {
        // A GGUF's header is all that counts, whatever lies beside it.
        let is_gguf = checkpoint.format.is_self_contained();
        let settings = Settings::of(checkpoint.config()).filter(|_| !is_gguf);
        let dimensions = match &settings {
            Some(settings) => Dimensions::of_settings(settings),
            None if is_gguf => Dimensions::of_gguf(&checkpoint.metadata),
            None => Dimensions::of_config(checkpoint.config()),
        };
        let loading = settings.as_ref().and_then(|settings| match class {
            Some(class) => Loading::as_class(&checkpoint.entries, settings, class),
            None => Loading::of(checkpoint, settings),
        });
        let (basis, failure) = match loading {
            Some(Ok(loading)) if class.is_some() || is_described_by(checkpoint, &loading) => {
                (Basis::Atlas(loading.into()), None)
            }
            Some(Err(cause)) => (Basis::Structure, Some(cause)),
            _ if has_gguf_names(checkpoint) || is_gguf && dimensions.layers.is_some() => (Basis::Gguf, None),
            _ if checkpoint.metadata.text(crate::format::gguf::KIND) == Some("mmproj") => (Basis::Gguf, None),
            _ => (Basis::Structure, None),
        };
        let mut description =
            Self { basis, settings, failure, dimensions, tensors: Vec::new(), order: OnceLock::new() };
        description.tensors = description.facts_of_all(checkpoint);
        description
    }

    fn facts_of_all(&self, checkpoint: &Checkpoint) -> Vec<TensorFacts> {
        let mut all = parallel::map_indexed(&checkpoint.entries, |index, entry| self.facts_of(index, entry));
        match self.loading().filter(|loading| fills_most_slots(loading)) {
            Some(loading) => {
                loading.homeless_entries().for_each(|(entry, _)| all[entry].is_no_parameter = true)
            }
            None => all.iter_mut().zip(checkpoint.twins()).for_each(|(facts, twin)| facts.copy_of = twin),
        }
        all
    }

    fn facts_of(&self, index: usize, entry: &Entry) -> TensorFacts {
        let known = match &self.basis {
            Basis::Atlas(loading) => loading.facts_of(index, entry),
            Basis::Gguf => Some(gguf::facts_of(entry, &self.dimensions)),
            Basis::Structure => None,
        };
        let facts = known.unwrap_or_else(|| structure::facts_of(entry, &self.dimensions));
        let place = Place::of(&entry.name);
        TensorFacts { layer: place.layer, expert: place.expert(), ..facts }
    }

    /// Returns how transformers would load it, if the atlas has its class.
    pub fn loading(&self) -> Option<&Loading> {
        if let Basis::Atlas(loading) = &self.basis { Some(loading) } else { None }
    }

    /// Returns the slot of the loaded model that `entry` fills.
    pub fn slot_of(&self, entry: usize) -> Option<&Slot> {
        let loading = self.loading()?;
        Some(&loading.blueprint.slots[loading.slot_of(entry)?])
    }

    /// Returns the entries of `checkpoint`, which this describes, in the order of execution.
    pub fn in_order<'a>(&'a self, checkpoint: &Checkpoint) -> &'a [usize] {
        // Sorted outside the cell, since `by_name` runs on other threads too.
        self.order.get().unwrap_or_else(|| {
            let order =
                order::Sorter::new(checkpoint, &self.tensors, self.loading()).sort(checkpoint.by_name());
            self.order.get_or_init(|| order)
        })
    }

    /// Returns the number of parameters as transformers counts them: tied tensors once, and no buffers.
    pub fn parameters(&self, checkpoint: &Checkpoint) -> u64 {
        let counted = checkpoint.entries.iter().zip(&self.tensors).filter(|(_, facts)| facts.is_counted());
        counted.map(|(entry, _)| entry.elements()).fold(0, u64::saturating_add)
    }

    /// Returns the parameters in the order of `named_parameters()`, if every one of them is known.
    pub fn named_parameters(&self) -> Option<Vec<Parameter<'_>>> {
        let loading = self.loading().filter(|loading| loading.blueprint.opaque.is_empty())?;
        let slots = &loading.blueprint.slots;
        let defined = |&slot: &usize| &slots[slot].order_of_definition;
        let is_first_name = |slot: &usize| loading.tied_with(*slot).min_by_key(defined) == Some(*slot);
        let mut parameters: Vec<usize> =
            (0..slots.len()).filter(|&slot| slots[slot].is_parameter()).filter(is_first_name).collect();
        parameters.sort_by_key(defined);
        let described = parameters.into_iter().map(|slot| &slots[slot]).map(|slot| {
            let shape = slot.shape.as_ref().and_then(|lengths| lengths.iter().copied().collect());
            slot.is_certain.then(|| Parameter { name: &slot.name, shape, kind: slot.kind() })
        });
        described.collect()
    }

    /// Returns the entry in which the model looks its tokens up. It is the head's, if only that of the two was saved.
    pub fn embedding(&self, checkpoint: &Checkpoint) -> Option<usize> {
        let tied_head = || self.own_head(checkpoint).filter(|_| self.is_head_tied() == Some(true));
        self.longest(checkpoint, TensorFacts::is_embedding).or_else(tied_head)
    }

    /// Returns the entry that is stored as the head over the tokens.
    pub fn own_head(&self, checkpoint: &Checkpoint) -> Option<usize> {
        self.longest(checkpoint, TensorFacts::is_head)
    }

    /// Of several, such as those of text and of sound, returns the one with the most rows, and then the narrowest
    /// place in the model: one outside the layers, under its first name.
    fn longest(&self, checkpoint: &Checkpoint, is_wanted: fn(&TensorFacts) -> bool) -> Option<usize> {
        let wanted = (0..self.tensors.len()).filter(|&entry| is_wanted(&self.tensors[entry]));
        wanted.min_by_key(|&entry| {
            let (own, facts) = (&checkpoint.entries[entry], &self.tensors[entry]);
            (
                facts.layer.is_some(),
                std::cmp::Reverse(own.shape.first()),
                facts.copy_of.is_some(),
                own.name.len(),
            )
        })
    }

    /// Returns whether the loader ties the head to the embedding. `None` where it has no head, or that is not known.
    pub fn is_head_tied(&self) -> Option<bool> {
        let loading = self.loading()?;
        let is_head = |slot: &Slot| slot.kind() == LayerKind::Linear && slot.axis(0) == Some(Axis::Tokens);
        let head = loading.blueprint.slots.iter().position(is_head)?;
        Some(loading.tied_with(head).count() > 1)
    }

    /// Returns whether it needs a head apart from its embedding. A GGUF, like a bare file, is tied by having none.
    pub fn needs_own_head(&self, checkpoint: &Checkpoint) -> bool {
        let by_settings = || match &self.settings {
            Some(settings) => settings.get(TIED).truth(),
            None => checkpoint.config()[TIED].as_bool(),
        };
        !checkpoint.format.is_self_contained() && self.is_head_tied().or_else(by_settings) == Some(false)
    }

    /// Returns whether transformers keeps `entry` in F32 when it loads the model as `dtype`.
    pub fn stays_f32(&self, entry: usize, dtype: DType) -> bool {
        let (Some(loading), Some(slot)) = (self.loading(), self.slot_of(entry)) else { return false };
        if dtype == DType::F16 {
            loading.blueprint.is_f32_in_f16(slot)
        } else {
            loading.blueprint.is_f32_in_bf16(slot)
        }
    }

    /// Returns whether `entry` is a mask or a table that an older transformers saved, and that a model now makes anew.
    pub fn is_stale_buffer(&self, checkpoint: &Checkpoint, entry: usize) -> bool {
        self.slot_of(entry).is_none() && structure::is_stale_buffer(&checkpoint.entries[entry])
    }

    /// Returns what each layer keeps as the model generates: nothing if it does not, and `None` if that is not known.
    pub fn cache(&self, checkpoint: &Checkpoint) -> Option<Vec<LayerCache>> {
        let of_layers = |window_of: &dyn Fn(u64) -> Option<u64>| {
            cache::of_layers(
                checkpoint,
                &self.tensors,
                self.embedding(checkpoint)?,
                &self.dimensions,
                window_of,
            )
        };
        match &self.basis {
            Basis::Atlas(loading) if !loading.blueprint.generates() => Some(Vec::new()),
            Basis::Atlas(loading) => {
                let text = loading.blueprint.whole().settings.of_text();
                of_layers(&|layer| cache::window_by_settings(&text, layer))
            }
            Basis::Gguf if is_encoder(checkpoint) => Some(Vec::new()),
            Basis::Gguf => of_layers(&cache::windows_of_gguf(&checkpoint.metadata, self.dimensions.layers)),
            Basis::Structure => None,
        }
    }
}

/// Returns the token of each row, if `entry` is an embedding or a head. This may read the tokenizer.
pub fn row_tokens(checkpoint: &Checkpoint, entry: usize) -> Option<Vocabulary<'_>> {
    let &[rows, _] = &checkpoint.entries[entry].shape[..] else { return None };
    if !Description::of(checkpoint).tensors[entry].is_by_token() {
        return None;
    }
    let tokens = Vocabulary::of(checkpoint.tokenizer().ok()?)?;
    // Rows are often padded, and a few tokens may have none. Much more or fewer, and they are something else.
    (rows / 2..=rows.saturating_mul(2)).contains(&(tokens.len() as u64)).then_some(tokens)
}

/// Returns the values of `entry`, laid out as in a model that is not packed.
pub fn plain_tensor(checkpoint: &Checkpoint, entry: &Entry) -> Result<Tensor> {
    let tensor = checkpoint.tensor_of(entry)?;
    Ok(if is_packed_transposed(checkpoint, entry) { tensor.transposed() } else { tensor })
}

/// Returns whether `entry` is a packed weight whose plain form has its last two axes swapped.
pub fn is_packed_transposed(checkpoint: &Checkpoint, entry: &Entry) -> bool {
    let is_turned = |&index: &usize| Description::of(checkpoint).tensors[index].is_packed_transposed;
    !entry.parts().is_empty() && checkpoint.named(&entry.name).iter().any(is_turned)
}

/// Returns whether it is a model that transformers describes, rather than some tensors.
pub fn is_transformers(checkpoint: &Checkpoint) -> bool {
    let config = checkpoint.config();
    // A config that cannot be parsed is a fault of such a model, and must not make it pass for tensors.
    let is_of_transformers = !config["model_type"].is_null()
        || !config["architectures"].is_null()
        || config.is_null() && checkpoint.has_broken_config();
    let has_layers_and_end = || {
        checkpoint.entries.len() > 2
            && Description::of(checkpoint).tensors.iter().any(TensorFacts::is_by_token)
    };
    let is_named_so = checkpoint.has_standard_name() || config.is_object() && has_layers_and_end();
    !checkpoint.format.is_self_contained() && is_of_transformers && is_named_so
}

fn is_encoder(checkpoint: &Checkpoint) -> bool {
    let architecture = checkpoint.architecture().unwrap_or_default();
    checkpoint.metadata.flag(&format!("{architecture}.attention.causal")) == Some(false)
}

/// A file that transformers would not load by its name may lie beside a config that has nothing to do with it. A
/// model that brings its own code is the library's class of the same name only if all its tensors fit.
fn is_described_by(checkpoint: &Checkpoint, loading: &Loading) -> bool {
    let own_classes = checkpoint.config()["auto_map"].as_object();
    if own_classes.is_some_and(|classes| classes.keys().any(|class| class.starts_with("AutoModel"))) {
        return loading.homeless_entries().all(|(_, name)| loading.blueprint.overlooks(name))
            && fills_most_slots(loading);
    }
    let placed = loading.placements.iter().filter(|placement| !placement.slots.is_empty()).count();
    checkpoint.has_standard_name() || 2 * placed > checkpoint.entries.len()
}

fn fills_most_slots(loading: &Loading) -> bool {
    2 * loading.sources.iter().filter(|sources| !sources.is_empty()).count() >= loading.sources.len()
}
