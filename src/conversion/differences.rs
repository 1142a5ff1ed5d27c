//! The settings in which a GGUF differs from the model that it was made of, or from another GGUF.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::folder::SourceFolder;
use super::keys::{Keys, key};
use super::limits;
use super::rope::{self, Rope};
use crate::atlas::converter::{Architecture, Conversion, PROJECTOR};
use crate::checkpoint::Checkpoint;
use crate::format::gguf;
use crate::format::metadata::{Array, Value};

const ARCHITECTURE: &str = "architecture";

/// What the converter copies unchanged in every architecture that has it, as it does for Llama.
#[rustfmt::skip]
const UNIVERSAL: &[&str] = &[
    key::LAYERS, key::WIDTH, key::HEADS, key::RMS_EPSILON, key::ROPE_BASE,
];

/// Settings side by side, for the caller to compare.
#[derive(Default)]
pub struct PairedSettings {
    /// A value on one side only is a difference.
    pub rows: Vec<(String, [Option<Value>; 2])>,
    /// The names of the settings that could not be put beside anything.
    pub uncompared: Vec<String>,
}

impl PairedSettings {
    fn add(&mut self, key: &str, a: Option<Value>, b: Option<Value>) {
        self.rows.push((key.into(), [a, b]));
    }

    pub fn swapped(mut self) -> Self {
        self.rows.iter_mut().for_each(|(_, sides)| sides.reverse());
        self
    }
}

pub fn settings_of_ggufs(sides: [&Checkpoint; 2]) -> PairedSettings {
    let mut paired = PairedSettings::default();
    let [a, b] = sides.map(|side| {
        let architecture = side.metadata.text(gguf::ARCHITECTURE).unwrap_or_default();
        let mut keys = Keys::of_gguf(&side.metadata);
        // The tokens and the embedding each show a difference in size.
        keys.0.remove(key::TOKENS);
        // A file that only holds tensors names an architecture too, but nothing runs it.
        if !keys.0.is_empty() {
            keys.set(ARCHITECTURE, Value::text(architecture));
        }
        keys.with_defaults(&Architecture::of(architecture))
    });
    if a.0.is_empty() || b.0.is_empty() {
        return paired;
    }
    for name in BTreeSet::from_iter(a.0.keys().chain(b.0.keys())) {
        match [&a, &b].map(|keys| keys.get(name).cloned()) {
            [a @ Some(_), b @ Some(_)] => paired.add(name, a, b),
            _ => paired.uncompared.push(name.clone()),
        }
    }
    paired
}

/// What a right conversion of `source` has, beside what `gguf` has.
pub fn settings_across_formats(source: &Checkpoint, gguf: &Checkpoint) -> PairedSettings {
    let name = gguf.metadata.text(gguf::ARCHITECTURE).unwrap_or_default();
    let found = Keys::of_gguf(&gguf.metadata);
    let is_model = found.get(key::LAYERS).is_some() || name == PROJECTOR;
    let Some(folder) = SourceFolder::of(source).filter(|_| is_model) else {
        return PairedSettings::default();
    };
    let folder = if name == PROJECTOR { folder.with_preprocessor() } else { folder };
    match folder.conversion_to(name) {
        Some(conversion) => by_conversion(&folder, &conversion, gguf, found),
        None => outside_the_atlas(&folder, name, &found),
    }
}

fn by_conversion(
    folder: &SourceFolder,
    conversion: &Conversion,
    gguf: &Checkpoint,
    found: Keys,
) -> PairedSettings {
    let architecture = Architecture::of(&conversion.architecture);
    let (mut written, unknown) = folder.keys(conversion);
    // Only some converters write it, and the embedding shows it in any case.
    written.0.remove(key::TOKENS);
    if let Some(tokens) = folder.get("vocab_size").as_u64().filter(|_| found.get(key::TOKENS).is_some()) {
        written.set(key::TOKENS, Value::count(tokens));
    }
    if let Some(pooling) = folder.pooling().ok().flatten().filter(|_| conversion.architecture != PROJECTOR) {
        written.set(key::POOLING, Value::u32(pooling));
    }
    let [expected, loaded] =
        [&written, &found].map(|keys| in_effect(keys.clone().with_defaults(&architecture)));

    let mut paired = PairedSettings::default();
    paired.add(
        ARCHITECTURE,
        Some(Value::text(&conversion.architecture)),
        gguf.metadata.get(gguf::ARCHITECTURE).cloned(),
    );
    for name in BTreeSet::from_iter(expected.0.keys().chain(loaded.0.keys())) {
        let has_formula = conversion.keys.iter().any(|key| key.name == name) && !unknown.contains(&&**name);
        let is_known = has_formula || written.get(name).is_some();
        let is_defaulted = [&written, &found].iter().any(|keys| keys.get(name).is_none());
        match [&expected, &loaded].map(|keys| keys.get(name).cloned()) {
            _ if unknown.contains(&&**name) && !is_known => paired.uncompared.push(name.clone()),
            // llama.cpp takes 0 for a count or a scale that is absent, and 1 then means the same.
            [Some(a), Some(b)] if is_defaulted && is_zero_and_one(&a, &b) => {}
            [a @ Some(_), b @ Some(_)] if is_known || found.get(name).is_none() => paired.add(name, a, b),
            // The converter does not write it, so it may rightly hold what llama.cpp would not assume.
            [Some(a), Some(b)] if a.as_f64().is_some() && a.as_f64() == b.as_f64() || a == b => {}
            [Some(value), None] | [None, Some(value)] if is_known && is_off(&value) => {}
            [a @ Some(_), None] if architecture.required_keys.contains(&&**name) => paired.add(name, a, None),
            [None, b @ Some(_)] if has_formula => paired.add(name, None, b),
            _ => paired.uncompared.push(name.clone()),
        }
    }
    if conversion.architecture != PROJECTOR {
        match Rope::of(&folder.settings).tensors(conversion, &expected) {
            Ok(wanted) => add_rope_factors(&wanted, gguf, &mut paired),
            Err(_) => paired.uncompared.push("rope_parameters".into()),
        }
    }
    let dropped = limits::dropped(folder, conversion, &written);
    for deviation in dropped.deviations {
        let [own, built_in] = [deviation.own, deviation.built_in]
            .map(|value| (!value.is_null()).then(|| Value::from_json(value)));
        paired.add(deviation.setting, own, built_in);
    }
    paired.uncompared.extend(dropped.unknown);
    paired
}

/// `keys` without what cannot change a result: layers that draft further tokens, and a window that cuts nothing.
fn in_effect(mut keys: Keys) -> Keys {
    if let (Some(all), Some(main)) = (keys.count(key::LAYERS), keys.main_layers()) {
        keys.0.remove(key::DRAFT_LAYERS);
        keys.set(key::LAYERS, Value::count(main));
        for value in keys.0.values_mut() {
            let Some(mut items) = items_of(value) else { continue };
            if items.len() as u64 != all {
                continue;
            }
            items.truncate(main as usize);
            // A number that is the same in every layer may be given once.
            let is_even =
                items.first().is_some_and(Json::is_number) && items.iter().all(|item| *item == items[0]);
            *value = Value::Json(if is_even { items.swap_remove(0) } else { items.into() });
        }
    }
    if keys
        .count(key::WINDOW)
        .zip(keys.count(key::CONTEXT))
        .is_some_and(|(window, context)| window >= context)
    {
        keys.set(key::WINDOW, Value::count(0));
    }
    // Lists are compared as JSON, whichever side they come from.
    for value in keys.0.values_mut().filter(|value| value.as_array().is_some()) {
        *value = Value::Json(items_of(value).into());
    }
    keys
}

fn items_of(value: &Value) -> Option<Vec<Json>> {
    let as_json = |item: &Value| {
        let number = || item.whole_number().map(Json::from).or(item.as_f64().map(Json::from));
        item.as_flag().map(Json::from).or_else(number).unwrap_or_else(|| item.as_str().into())
    };
    match value {
        Value::Array(items) => Some(items.iter().map(|item| as_json(&item)).collect()),
        Value::Json(Json::Array(items)) => Some(items.clone()),
        _ => None,
    }
}

fn is_off(value: &Value) -> bool {
    value.as_f64() == Some(0.0) || value.as_flag() == Some(false)
}

fn is_zero_and_one(a: &Value, b: &Value) -> bool {
    matches!((a.as_f64(), b.as_f64()), (Some(0.0), Some(1.0)) | (Some(1.0), Some(0.0)))
}

/// Some scalings are settings in a config and tensors in a GGUF. No tensor is a factor of 1 throughout.
fn add_rope_factors(wanted: &[(&str, Vec<f32>)], gguf: &Checkpoint, paired: &mut PairedSettings) {
    const MOST_FACTORS: u64 = 1 << 16;
    for name in rope::TENSORS {
        let stored =
            gguf.entries.iter().find(|entry| &*entry.name == name && entry.elements() <= MOST_FACTORS);
        let stored =
            stored.and_then(|entry| gguf.tensor_of(entry).ok()?.values(0, entry.elements() as usize).ok());
        let wanted = wanted.iter().find(|(own, _)| *own == name).map(|(_, factors)| factors.clone());
        let Some(count) = wanted.as_ref().or(stored.as_ref()).map(Vec::len) else { continue };
        let [wanted, stored] = [wanted, stored]
            .map(|factors| Some(Value::Array(Array::of_f32(factors.unwrap_or_else(|| vec![1.0; count])))));
        paired.add(name.trim_end_matches(".weight"), wanted, stored);
    }
}

/// Compares the few keys that mean the same in every architecture, and names the rest.
fn outside_the_atlas(folder: &SourceFolder, architecture: &str, found: &Keys) -> PairedSettings {
    let mut paired = PairedSettings::default();
    // The converter makes one architecture of such a model, and this is another.
    if let Some(usual) =
        folder.usual_conversion().filter(|usual| usual.cast_types.contains(&folder.model_type()))
        && architecture != PROJECTOR
    {
        paired.add(ARCHITECTURE, Some(Value::text(&usual.architecture)), Some(Value::text(architecture)));
    }
    let (expected, _) = Keys::of_settings(&Conversion::of_any("llama"), &folder.settings);
    for (name, value) in &found.0 {
        // The converter writes 0, or a list, for what an architecture has none of, or has in only some layers.
        let is_plain = value.as_f64().is_some_and(|number| number != 0.0);
        match expected.get(name).filter(|_| is_plain && UNIVERSAL.contains(&&**name)) {
            Some(own) if !may_be_reworked(name, own, folder, found) => {
                paired.add(name, Some(own.clone()), Some(value.clone()));
            }
            _ => paired.uncompared.push(name.clone()),
        }
    }
    paired
}

/// Whether a converter that the atlas does not know may rightly have written another value than the config's `own`.
fn may_be_reworked(name: &str, own: &Value, folder: &SourceFolder, found: &Keys) -> bool {
    match name {
        // A GGUF counts draft layers, and each pass of a model that goes through its layers several times.
        key::LAYERS => {
            let counts = own.whole_number().zip(found.count(name));
            let is_looped = counts.is_some_and(|(own, counted)| counted > own && counted.is_multiple_of(own));
            is_looped || found.get(key::DRAFT_LAYERS).is_some()
        }
        // Dynamic scaling may be folded into the base.
        key::ROPE_BASE => folder.get("rope_parameters")["rope_type"] == "dynamic",
        _ => false,
    }
}
