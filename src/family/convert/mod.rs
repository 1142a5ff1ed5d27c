//! A transformers model as llama.cpp would hold it: a view, for which no value is read.

mod card;
mod keys;

use std::sync::Arc;

use super::config::Config;
use super::mapping::{Link, Links, Translator};
use super::names::{self, GGUF_EMBEDDING, GGUF_HEAD, NameParts, block_of};
use super::rope_scaling::RopeScaling;
use super::settings::{self, Settings};
use super::table::{Family, Head};
use super::{check, tables};
use crate::checkpoint::{Checkpoint, Derivation};
use crate::dtype::DType;
use crate::error::{About, Error, Remedy, Result, bail};
use crate::format::{Code, Entry, Format, Storage};
use crate::tensor::Tensor;
use crate::{human, shape, tokens};

pub(super) use keys::architecture_keys;

/// How the names of matrices end that llama.cpp's kernels read only as F32. Every vector is read so too.
const ALWAYS_F32: &[&str] = &["ffn_gate_inp.weight", "position_embd.weight"];

pub struct Converted {
    pub checkpoint: Checkpoint,
    /// What was left out, and where llama.cpp will not do as transformers does.
    pub notes: Vec<String>,
}

struct ForLlamaCpp;

impl Derivation for ForLlamaCpp {
    fn again(&self, base: Arc<Checkpoint>) -> Result<Checkpoint> {
        Ok(for_llama_cpp(&base)?.checkpoint)
    }
}

/// `source` with the names, layouts, settings and vocabulary of a GGUF that runs. This reads its tokenizer.
///
/// Whatever is not known, or does not add up, is refused with [`Remedy::KeepNames`].
pub fn for_llama_cpp(source: &Arc<Checkpoint>) -> Result<Converted> {
    source.require_all_files(&[])?;
    // A failure to fetch these is no reason to advise another kind of file.
    source.late()?;
    let refusal = |error| match error {
        Error::Failed(cause) => Error::Refused { cause, remedy: Remedy::KeepNames },
        other => other,
    };
    let subject = format!("{}: cannot be made a model for llama.cpp", source.address().display());
    convert(source).map_err(refusal).about(subject)
}

fn convert(source: &Arc<Checkpoint>) -> Result<Converted> {
    let mut problems = source.problems.iter().chain(&source.late()?.problems);
    if let Some(problem) =
        problems.find(|problem| matches!(problem.code, Code::BadConfig | Code::PackedLayout))
    {
        bail!("{problem}");
    }
    let Some(config) = Config::of(source) else { bail!("it has no config.json") };
    let family = known_family(&config)?;
    let settings = Settings::of_config(&config);
    let mut notes = Vec::new();
    keys::require_built_in(family, &config)?;
    (family.limits)(&settings, &mut notes)?;
    let scaling = RopeScaling::of(family, &settings)?;

    let links = Translator::new(Some(family), &settings).usual_links(source);
    if let Some(problem) = check::against_table(source, &config, family, &settings, &links).first() {
        bail!("{problem}");
    }
    account_for_unplaced(source, &links, &mut notes)?;
    require_called_for(family, &settings, &links.sound)?;
    let links = with_head(links.sound, family, &config)?;

    let mut view = Checkpoint::derived(source, ForLlamaCpp);
    view.entries = entries(source, links, &scaling)?;
    view.metadata = keys::all(source, family, &settings, &scaling)?;
    let rows = settings.count(settings::key::TOKENS).unwrap_or(0) as usize;
    view.metadata.0.extend(tokens::gguf_keys(source, family.architecture, rows, &mut notes)?.0);
    view.format = Format::Gguf;
    view.version = String::new();
    view.has_packed = view.entries.iter().any(|entry| !entry.parts().is_empty());
    Ok(Converted { checkpoint: view, notes })
}

fn known_family(config: &Config) -> Result<&'static Family> {
    let model_type = config.model_type().unwrap_or("unnamed");
    let class = config.class().unwrap_or(model_type);
    let Some(family) = config.family else {
        let known = tables::all().flat_map(|family| family.model_types).map(|known| known.names[0]);
        bail!("{class} (`{model_type}`) is not of a known family. Those are {}", human::joined(known, ", "));
    };
    if class.contains("For") && !config.predicts_tokens() {
        bail!("{class} does not predict tokens");
    }
    Ok(family)
}

/// Every tensor must have a place, or a reason to stay behind.
fn account_for_unplaced(source: &Checkpoint, links: &Links, notes: &mut Vec<String>) -> Result<()> {
    let mut unknown = Vec::new();
    let mut for_images = 0;
    let mut for_activations = 0;
    for entry in links.unplaced.iter().map(|&entry| &source.entries[entry]) {
        let name = &entry.name;
        match names::one_sided(name) {
            Some(names::VISION) => for_images += 1,
            Some(names::ACTIVATIONS) => for_activations += 1,
            Some(_) => {}
            None if entry.serves_packing => {}
            None => unknown.push(name),
        }
    }
    if !unknown.is_empty() {
        bail!("its family has no place for {}", human::some_of(unknown.iter(), 3));
    }
    if for_images > 0 {
        let count = human::counted(for_images, "tensor");
        notes.push(format!("the GGUF takes only text: the vision tower ({count}) is left out"));
    }
    if for_activations > 0 {
        notes.push("the scales for activations are left out, since llama.cpp has no use for them".into());
    }
    Ok(())
}

/// transformers ignores a tensor that the settings do not call for, such as a bias. llama.cpp would use it.
fn require_called_for(family: &Family, settings: &Settings, links: &[Link]) -> Result<()> {
    for link in links {
        let target = NameParts::of(&link.target);
        let rule = family.rules().find(|rule| rule.target == target.pattern && !rule.shape.is_empty());
        let is_expected = rule.is_some_and(|rule| {
            let is_in_layer = check::is_in_layer(rule, settings, block_of(&link.target));
            is_in_layer && (target.leaf == "weight" || rule.has_bias(settings))
        });
        if !is_expected {
            bail!("its family has no place for {} under these settings", link.name);
        }
    }
    Ok(())
}

/// A tied model may hold either or both of its embedding and its head. llama.cpp is more particular.
fn with_head(mut links: Vec<Link>, family: &Family, config: &Config) -> Result<Vec<Link>> {
    let has_head = links.iter().any(|link| link.target == GGUF_HEAD);
    // A class without a head makes embeddings, for which llama.cpp needs none.
    if !has_head && config.is_tied() == Some(false) && config.class().is_none() {
        bail!("it has no lm_head.weight, and its configuration says that the head is not tied");
    }
    let mut stand_in = |present: &str, absent: &str| {
        let find = |target: &str| links.iter().find(|link| link.target == target);
        if let (Some(link), None) = (find(present), find(absent)) {
            links.push(Link { target: absent.into(), ..link.clone() });
        }
    };
    stand_in(GGUF_HEAD, GGUF_EMBEDDING);
    match family.head {
        Head::Optional => {}
        Head::Required => stand_in(GGUF_EMBEDDING, GGUF_HEAD),
        Head::Refused if config.is_tied() == Some(true) => links.retain(|link| link.target != GGUF_HEAD),
        Head::Refused => bail!("its head is not tied, and llama.cpp has only the embedding for this family"),
    }
    Ok(links)
}

fn entries(source: &Checkpoint, links: Vec<Link>, scaling: &RopeScaling) -> Result<Vec<Entry>> {
    let mut entries = links.iter().map(|link| entry(source, link)).collect::<Result<Vec<_>>>()?;
    for (name, factors) in &scaling.tensors {
        let tensor = Tensor::of_values(&[factors.len() as u64], factors);
        entries.push(computed(
            Entry { name: (*name).into(), replaced_type: None, ..entries[0].clone() },
            tensor,
        ));
    }
    // Layer by layer, which is the order in which llama.cpp reads them.
    entries.sort_by_cached_key(|entry| (block_of(&entry.name), entry.name.to_string()));
    Ok(entries)
}

fn entry(source: &Checkpoint, link: &Link) -> Result<Entry> {
    let mut tensor = link.tensor(source)?;
    let original = &source.entries[link.sources[0]];
    if original.dtype().is_some_and(DType::is_integral) {
        bail!("{} holds {} codes, and nothing says how they become weights", link.name, original.type_name());
    }
    let is_vector = shape::squeezed(tensor.shape()).len() < 2;
    let needs_f32 = is_vector || ALWAYS_F32.iter().any(|end| link.target.ends_with(end));
    // An adapted weight would otherwise be written in the type that it had in its base.
    let replaced_type = original.replaced_type.filter(|_| !needs_f32);
    let renamed = Entry { name: link.target.as_str().into(), replaced_type, ..original.clone() };
    if needs_f32 && tensor.dtype() != DType::F32 {
        // Adding −0 changes no value, not even −0.
        tensor = tensor.plus(-0.0);
    } else if link.steps.is_empty() {
        return Ok(renamed);
    }
    Ok(computed(renamed, tensor))
}

fn computed(main: Entry, tensor: Tensor) -> Entry {
    Entry {
        shape: tensor.shape().into(),
        bytes: tensor.dtype().bytes_for(tensor.len()),
        storage: Storage::Computed(Arc::new(tensor)),
        ..main
    }
}
