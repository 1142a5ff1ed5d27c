//! The numbers in a tensor's name: its layer and its expert.

/// What separates the words of a name. On words this short, a set of characters is found sooner than a `char`.
pub(super) const DOT: [char; 1] = ['.'];

/// A name, taken apart at its first number. In `model.layers.3.mlp.experts.7.up_proj.weight` the stack is
/// `model.layers`, the layer is 3 and the expert is 7.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place<'a> {
    /// Empty for a tensor outside the layers.
    pub stack: &'a str,
    pub layer: Option<u64>,
    /// The name within its layer, or else the whole name.
    pub rest: &'a str,
}

impl<'a> Place<'a> {
    pub fn of(name: &'a str) -> Self {
        let mut start = 0;
        for word in name.split(DOT) {
            if let Some(layer) = number(word) {
                let rest = name[start + word.len()..].trim_start_matches('.');
                return Self { stack: name[..start].trim_end_matches('.'), layer: Some(layer), rest };
            }
            start += word.len() + 1;
        }
        Self { stack: "", layer: None, rest: name }
    }

    /// Returns the number of the expert, if the tensor belongs to a single one.
    pub fn expert(&self) -> Option<u64> {
        let word = self.rest.split(DOT).skip_while(|word| !word.ends_with("experts")).nth(1)?;
        number(word.strip_prefix("expert_").unwrap_or(word))
    }

    /// Returns what the tensor has in common with its like in other layers and experts: `mlp.experts.*.up_proj`.
    pub fn role(&self) -> String {
        let rest = self.rest.strip_suffix(".weight").unwrap_or(self.rest);
        if rest.is_empty() {
            return "weight".into();
        }
        let words = rest.split(DOT).map(|word| if number(word).is_some() { "*" } else { word });
        words.collect::<Vec<_>>().join(".")
    }
}

pub(super) fn number(word: &str) -> Option<u64> {
    // Parsing alone would take `+3` too.
    if word.bytes().all(|byte| byte.is_ascii_digit()) { word.parse().ok() } else { None }
}

/// Returns the last word of `name` before its `weight` or `bias` that is no number, and that ending itself.
pub(super) fn module_and_leaf(name: &str) -> (&str, &str) {
    let mut words = name.rsplit(DOT);
    let leaf = words.next().unwrap_or_default();
    (words.find(|word| number(word).is_none()).unwrap_or_default(), leaf)
}
