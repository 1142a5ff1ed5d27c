//! What the converter does with the models of one `model_type`.

use super::formula::KeyFormula;
use super::text::{self, FactLine};

#[derive(Default)]
pub struct Conversion {
    /// The value of `general.architecture`.
    pub architecture: String,
    /// Words that may come before the names of its tensors, beyond those that any model may have.
    pub wrappers: Vec<&'static str>,
    pub keys: Vec<GgufKey>,
    pub rules: Vec<TensorRule>,
    /// How the names start, or after `*` how they end, of the tensors that go into no tensor of the GGUF.
    pub left_out: Vec<(&'static str, Omission)>,
    /// The kinds of rope scaling that the GGUF holds as tensors.
    pub scalings_in_tensors: Vec<&'static str>,
    pub limits: Vec<Limit>,
    /// Settings that need no comparing, since others or the tensors show all that they do.
    pub covered: Vec<&'static str>,
    /// The values of `model_type` that `cast` converts to this architecture.
    pub cast_types: Vec<&'static str>,
}

pub struct GgufKey {
    /// Without the architecture that it starts with.
    pub name: &'static str,
    pub kind: GgufKeyType,
    /// Null where the converter leaves the key out.
    pub formula: KeyFormula,
}

#[derive(Clone, Copy, PartialEq)]
pub enum GgufKeyType {
    Count,
    Real,
    /// A flag, a text or a list, whose value shows its type.
    Other,
}

/// How one tensor of the GGUF is made. In its names `#` is the number of a layer, and `*` that of an expert.
pub struct TensorRule {
    pub target: &'static str,
    pub sources: Vec<&'static str>,
    /// A list of layout steps. It may read `shape`, and with several sources `shapes`.
    pub steps: KeyFormula,
    /// The GGUF's number for the source's `layer`, unless they are the same.
    pub layer: Option<KeyFormula>,
    /// Whether llama.cpp reads it only as F32, though it is a matrix.
    pub is_f32: bool,
    /// Whether the converter makes it only when it is given an option.
    pub is_on_request: bool,
}

/// Why a tensor is in no tensor of the GGUF.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Omission {
    /// It is of a part that has its own file: a tower, or the language model if the GGUF is an mmproj.
    OtherPart,
    /// The usual task of the model does without it.
    Unused,
    /// It is a mask, or a table of positions or frequencies.
    Buffer,
    /// It is for rounding activations.
    Activations,
    /// It is of a layer for multi-token prediction.
    Draft,
}

/// A setting that llama.cpp has built in for this architecture.
pub struct Limit {
    pub setting: &'static str,
    /// What the setting amounts to in transformers, and in llama.cpp.
    pub own: KeyFormula,
    pub built_in: KeyFormula,
    /// Whether llama.cpp cannot even load a model in which the two differ.
    pub is_fatal: bool,
}

impl Conversion {
    /// For a model of one `model_type`, or of several: that of the whole, and then that of the text model in it.
    pub fn of(model_types: &[&str], architecture: &str) -> Option<Self> {
        let lines_of =
            |model_type: &str, architecture: &str| text::lines(&format!("model {model_type} {architecture}"));
        let mut lines: Vec<FactLine> =
            model_types.iter().flat_map(|own| lines_of(own, architecture)).collect();
        if lines.is_empty() {
            return None;
        }
        // The whole may have been probed with another text model in it, which still shows what its towers are called.
        for (whole, other) in
            super::conversions().filter(|&(own, other)| own == model_types[0] && other != architecture)
        {
            let is_tower = |line: &FactLine| line[0] == "left_out" && line[2] == "part";
            let are_of_text = ![architecture, other].contains(&super::PROJECTOR);
            lines.extend(lines_of(whole, other).into_iter().filter(|line| are_of_text && is_tower(line)));
        }
        Some(Self::of_lines(architecture, lines))
    }

    /// For a model of which only the GGUF's architecture is known: the rules of every `model_type` that becomes it.
    /// There are none for an architecture that is not in the atlas.
    pub fn of_any(architecture: &str) -> Self {
        let mut types: Vec<&str> =
            super::conversions().filter(|(_, own)| *own == architecture).map(|(kind, _)| kind).collect();
        // Later lines win, and the shortest name is usually that of the plain text model.
        types.sort_by_key(|model_type| (*model_type == architecture, std::cmp::Reverse(model_type.len())));
        let lines =
            types.iter().flat_map(|model_type| text::lines(&format!("model {model_type} {architecture}")));
        Self::of_lines(architecture, lines.collect())
    }

    /// For an architecture that is not in the atlas, or whose entries do not apply.
    pub fn unknown(architecture: &str) -> Self {
        Self { architecture: architecture.into(), ..Self::of_lines("", Vec::new()) }
    }

    fn of_lines(architecture: &str, lines: Vec<FactLine>) -> Self {
        let mut conversion = Self { architecture: architecture.into(), ..Self::default() };
        for line in lines.into_iter().chain(text::architecture_lines(architecture)) {
            conversion.add(line);
        }
        conversion
    }

    fn add(&mut self, line: FactLine) {
        match line {
            ["wrapper", word, ..] => self.wrappers.push(word),
            ["key", name, kind, formula, _] => {
                self.keys.retain(|key| key.name != name);
                self.keys.push(GgufKey {
                    name,
                    kind: GgufKeyType::named(kind),
                    formula: KeyFormula(formula),
                });
            }
            ["tensor", target, sources, steps, notes] => {
                let rule = TensorRule::new(target, sources, steps, notes);
                self.rules.retain(|old| old.target != target || old.sources != rule.sources);
                self.rules.push(rule);
            }
            ["left_out", names, why, ..] => {
                self.left_out.extend(names.split(' ').map(|name| (name, Omission::named(why))));
            }
            ["computed", scaling, ..] => self.scalings_in_tensors.push(scaling),
            ["limit", setting, own, built_in, effect] => self.limits.push(Limit {
                setting,
                own: KeyFormula(own),
                built_in: KeyFormula(built_in),
                is_fatal: effect == "fatal",
            }),
            ["covered", settings, ..] => self.covered.extend(settings.split(' ')),
            ["cast", types, ..] => self.cast_types.extend(types.split(' ')),
            _ => {}
        }
    }
}

impl GgufKeyType {
    fn named(name: &str) -> Self {
        match name {
            "uint32" => Self::Count,
            "float32" => Self::Real,
            _ => Self::Other,
        }
    }
}

impl TensorRule {
    fn new(target: &'static str, sources: &'static str, steps: &'static str, notes: &'static str) -> Self {
        let mut notes = notes.split(", ");
        Self {
            target,
            sources: sources.split(' ').collect(),
            steps: KeyFormula(steps),
            layer: notes.clone().find_map(|note| note.strip_prefix("at ")).map(KeyFormula),
            is_f32: notes.clone().any(|note| note == "f32"),
            is_on_request: notes.any(|note| note == "on request"),
        }
    }
}

impl Omission {
    fn named(name: &str) -> Self {
        match name {
            "part" => Self::OtherPart,
            "buffer" => Self::Buffer,
            "activations" => Self::Activations,
            _ => Self::Unused,
        }
    }
}
