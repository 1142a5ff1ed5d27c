//! A transformers model as llama.cpp would hold it: a view, which holds no values of its own.

use std::sync::Arc;

use foldhash::HashSet;

use super::folder::SourceFolder;
use super::header::header;
use super::keys::{Keys, key};
use super::mapping::{Link, Links};
use super::rope::Rope;
use super::translator::Translator;
use super::{block_of, limits};
use crate::atlas::converter::{Architecture, Conversion, Omission, conversions};
use crate::checkpoint::{Checkpoint, Derivation};
use crate::description::{Description, GGUF_EMBEDDING, GGUF_HEAD};
use crate::display::human;
use crate::dtype::DType;
use crate::error::{About, Error, Remedy, Result, bail, refuse};
use crate::format::metadata::Value;
use crate::format::{Code, Entry, Format, Storage};
use crate::tensor::{Tensor, stretches};
use crate::{check, shape, tokens};

pub struct Converted {
    pub checkpoint: Checkpoint,
    /// What was left out, and where llama.cpp will not do as transformers does.
    pub notes: Vec<String>,
}

/// What to do with a model that no GGUF computes exactly.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Fidelity {
    #[default]
    Exact,
    Approximate,
}

struct ForLlamaCpp(Fidelity);

impl Derivation for ForLlamaCpp {
    fn again(&self, base: Arc<Checkpoint>) -> Result<Checkpoint> {
        Ok(for_llama_cpp(&base, self.0)?.checkpoint)
    }
}

/// The values of `model_type` that [`for_llama_cpp`] takes.
pub fn cast_types() -> Vec<&'static str> {
    let is_cast = |&(model_type, architecture): &(&str, &str)| {
        Conversion::of(&[model_type], architecture).is_some_and(|own| own.cast_types.contains(&model_type))
    };
    conversions().filter(is_cast).map(|(model_type, _)| model_type).collect()
}

/// Whether a GGUF of `source` would lack a setting that changes what it computes. This reads nothing.
pub fn loses_settings(source: &Checkpoint) -> bool {
    let Some(folder) = SourceFolder::of(source) else { return false };
    let Ok(conversion) = proven_conversion(&folder) else { return false };
    let differences = differences_from_transformers(&folder, &conversion, &folder.keys(&conversion).0);
    differences.is_ok_and(|differences| !differences.is_empty())
}

/// `source` with the names, layouts, settings and vocabulary of a GGUF that runs. This reads its tokenizer.
///
/// Whatever is not known, or does not add up, is refused with [`Remedy::KeepNames`].
pub fn for_llama_cpp(source: &Arc<Checkpoint>, fidelity: Fidelity) -> Result<Converted> {
    source.require_all_files(&[])?;
    // A failure to fetch these is no reason to advise another kind of file.
    source.late()?;
    let refusal = |error| match error {
        Error::Failed(cause) => Error::Refused { cause, remedy: Remedy::KeepNames },
        other => other,
    };
    let subject = format!("{}: cannot be made a model for llama.cpp", source.address().display());
    convert(source, fidelity).map_err(refusal).about(subject)
}

fn convert(source: &Arc<Checkpoint>, fidelity: Fidelity) -> Result<Converted> {
    let mut problems = source.problems.iter().chain(&source.late()?.problems);
    if let Some(problem) =
        problems.find(|problem| matches!(problem.code, Code::BadConfig | Code::PackedLayout))
    {
        bail!("{problem}");
    }
    let Some(folder) = SourceFolder::of(source) else { bail!("it has no config.json") };
    let translator = Translator::new(proven_conversion(&folder)?, &folder.settings);
    let conversion = &translator.conversion;
    let architecture = Architecture::of(&conversion.architecture);

    let (mut keys, unknown) = folder.keys(conversion);
    if let Some(key) = unknown.first() {
        bail!("its config.json does not give what {key} is worked out from");
    }
    keys.imply(key::POOLING, folder.pooling()?.map(Value::u32));
    let differences = differences_from_transformers(&folder, conversion, &keys)?;
    let factors =
        Rope::of(&folder.settings).tensors(conversion, &keys.clone().with_defaults(&architecture))?;

    let mut notes = Vec::new();
    let mut view = Checkpoint::derived(source, ForLlamaCpp(fidelity));
    view.metadata = header(source, &conversion.architecture, keys)?;
    let links = every_link(source, &translator, &mut notes)?;
    require_as_configured(source, &translator, &links)?;
    view.entries = entries(source, with_head(source, links, &architecture, &folder)?, &factors)?;
    let rows = folder.get("vocab_size").as_f64().unwrap_or(0.0) as usize;
    view.metadata.0.extend(tokens::gguf_keys(source, &conversion.architecture, rows, &mut notes)?.0);
    view.format = Format::Gguf;
    view.version = String::new();
    view.has_packed = view.entries.iter().any(|entry| !entry.parts().is_empty());

    // This comes last, so that its advice is given only where it is enough.
    if fidelity == Fidelity::Exact && !differences.is_empty() {
        refuse!(Remedy::Approximate, "{}", differences.join("; "));
    }
    notes.extend(
        differences.into_iter().map(|text| format!("{text}, so the GGUF may compute something else")),
    );
    Ok(Converted { checkpoint: view, notes })
}

/// The conversion of a family whose GGUFs have been run beside transformers.
fn proven_conversion(folder: &SourceFolder) -> Result<Conversion> {
    let model_type = folder.model_type();
    let class = folder.class().unwrap_or(model_type);
    let Some(conversion) = folder.usual_conversion().filter(|own| own.cast_types.contains(&model_type))
    else {
        let known = human::joined(cast_types(), ", ");
        bail!("{class} (`{model_type}`) is not of a known family. Those are {known}");
    };
    if folder.class().is_some() && !folder.has_own_class() {
        bail!("{class} is not a class that transformers has for `{model_type}`");
    }
    let predicts_tokens =
        ["ForCausalLM", "ForConditionalGeneration"].iter().any(|task| class.ends_with(task));
    if class.contains("For") && !predicts_tokens {
        bail!("{class} does not predict tokens");
    }
    Ok(conversion)
}

/// Each way in which llama.cpp would not, or might not, compute what transformers does. Fails if it would not load.
fn differences_from_transformers(
    folder: &SourceFolder,
    conversion: &Conversion,
    keys: &Keys,
) -> Result<Vec<String>> {
    let dropped = limits::dropped(folder, conversion, keys);
    if let Some(fatal) = dropped.deviations.iter().find(|deviation| deviation.is_fatal) {
        bail!("{fatal}");
    }
    let unknown = dropped
        .unknown
        .iter()
        .map(|name| format!("a GGUF has no key for its `{name}`, which is not the usual one"));
    Ok(dropped.deviations.iter().map(ToString::to_string).chain(unknown).collect())
}

/// Every tensor must have a place, or a reason to stay behind.
fn every_link(source: &Checkpoint, translator: &Translator, notes: &mut Vec<String>) -> Result<Vec<Link>> {
    let Links { sound, broken, unplaced } = translator.links(source, |_, is_on_request| !is_on_request);
    if let Some((name, fault)) = broken.first() {
        bail!("{name}: {fault}");
    }
    let mut unknown = Vec::new();
    let mut for_images = 0;
    let mut for_activations = 0;
    for entry in unplaced.iter().map(|&entry| &source.entries[entry]) {
        match translator.omission(&entry.name) {
            Some(Omission::OtherPart) => for_images += 1,
            Some(Omission::Activations) => for_activations += 1,
            Some(_) => {}
            None if entry.serves_packing => {}
            None => unknown.push(&entry.name),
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
    Ok(sound)
}

/// transformers must find every tensor that the settings call for, and use every one that goes into the GGUF.
fn require_as_configured(source: &Checkpoint, translator: &Translator, links: &[Link]) -> Result<()> {
    let description = Description::of(source);
    if let Some(cause) = &description.failure {
        bail!("{cause}");
    }
    let Some(loading) = description.loading() else {
        bail!("transformers would not load it as a model of its family")
    };
    let mut findings = check::Findings::default();
    check::check_tensors(source, description, loading, &mut findings);
    let is_left_out = |name: &str| translator.omission(name) == Some(Omission::OtherPart);
    let mut errors = findings.problems.iter().filter(|problem| problem.is_error());
    if let Some(problem) = errors.find(|problem| !problem.tensor.as_deref().is_some_and(is_left_out)) {
        bail!("{problem}");
    }
    // It ignores a bias that the settings do not call for, and llama.cpp would use it.
    let homeless: HashSet<usize> = loading.homeless_entries().map(|(entry, _)| entry).collect();
    match links.iter().find(|link| link.target != GGUF_HEAD && homeless.contains(&link.sources[0])) {
        Some(link) => bail!("its family has no place for {} under these settings", link.name),
        None => Ok(()),
    }
}

/// A tied model may hold either or both of its embedding and its head. llama.cpp is more particular.
fn with_head(
    source: &Checkpoint,
    mut links: Vec<Link>,
    architecture: &Architecture,
    folder: &SourceFolder,
) -> Result<Vec<Link>> {
    let is_tied = *folder.get("tie_word_embeddings") == true;
    let [embedding, head] =
        [GGUF_EMBEDDING, GGUF_HEAD].map(|name| links.iter().find(|link| link.target == name).cloned());
    let has_no_place = architecture.refused.contains(&GGUF_HEAD);
    match (embedding, head) {
        (None, Some(head)) => links.push(Link { target: GGUF_EMBEDDING.into(), ..head }),
        // A class without a head makes embeddings, for which llama.cpp needs none.
        (_, None) if !is_tied && folder.class().is_none() => {
            bail!("it has no lm_head.weight, and its configuration says that the head is not tied");
        }
        (Some(embedding), None) if architecture.always.contains(&GGUF_HEAD) => {
            links.push(Link { target: GGUF_HEAD.into(), ..embedding });
        }
        // transformers uses a head that differs from the embedding, even if the config says that they are tied.
        (Some(embedding), Some(head))
            if has_no_place && !are_equal(&embedding.tensor(source)?, &head.tensor(source)?)? =>
        {
            bail!("its head is not its embedding, and llama.cpp has only the embedding for this family");
        }
        _ => {}
    }
    links.retain(|link| link.target != GGUF_HEAD || !has_no_place);
    Ok(links)
}

fn are_equal(a: &Tensor, b: &Tensor) -> Result<bool> {
    if a.shape() != b.shape() {
        return Ok(false);
    }
    for stretch in stretches(0..a.len()) {
        let count = (stretch.end - stretch.start) as usize;
        if a.values::<f32>(stretch.start, count)? != b.values::<f32>(stretch.start, count)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn entries(source: &Checkpoint, links: Vec<Link>, factors: &[(&str, Vec<f32>)]) -> Result<Vec<Entry>> {
    let mut entries = links.iter().map(|link| entry(source, link)).collect::<Result<Vec<_>>>()?;
    let Some(first) = entries.first().cloned() else { bail!("it has no tensor of its family") };
    for (name, factors) in factors {
        let tensor = Tensor::of_values(&[factors.len() as u64], factors);
        entries.push(computed(Entry { name: (*name).into(), replaced_type: None, ..first.clone() }, tensor));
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
    // llama.cpp's kernels read every vector only as F32.
    let needs_f32 = link.is_f32 || shape::squeezed(tensor.shape()).len() < 2;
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
