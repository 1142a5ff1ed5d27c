//! What is typed after `/`: words and globs, `dtype:Q4_K`, `size>10M`, `rank:2`, each negated by `!`.

use std::cmp::Ordering;

use regex::{Regex, RegexBuilder};

use crate::dtype::DType;
use crate::error::{Result, bail, failure};
use crate::format::Entry;

enum Test {
    Name(Regex),
    /// Any of these, in capitals: whole, or else as a start.
    Type(Vec<(String, bool)>),
    Number {
        of: fn(&Entry) -> u64,
        order: Ordering,
        or_equal: bool,
        than: u64,
    },
}

/// A tensor passes when it passes every term.
#[derive(Default)]
pub struct Filter {
    pub text: String,
    /// Each with whether it is negated.
    terms: Vec<(Test, bool)>,
}

/// Finds `word` anywhere, in any case; `*` and `?` are wild if `is_glob`.
pub fn pattern(word: &str, is_glob: bool) -> Result<Regex> {
    let escaped = regex::escape(word);
    let source = if is_glob { escaped.replace(r"\*", ".*").replace(r"\?", ".") } else { escaped };
    RegexBuilder::new(&source)
        .case_insensitive(true)
        .build()
        .map_err(|_| failure!("the text is too long to search for"))
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self> {
        let mut terms = Vec::new();
        for word in text.split_whitespace() {
            let term = word.strip_prefix(['!', '-']);
            terms.extend(Test::parse(term.unwrap_or(word))?.map(|test| (test, term.is_some())));
        }
        Ok(Self { text: text.trim().into(), terms })
    }

    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn passes(&self, entry: &Entry) -> bool {
        self.terms.iter().all(|(test, is_negated)| test.passes(entry) != *is_negated)
    }

    /// For the two sides of a pair: a term holds if it holds for either.
    pub fn passes_either(&self, entries: [Option<&Entry>; 2]) -> bool {
        self.terms
            .iter()
            .all(|(test, is_negated)| entries.iter().flatten().any(|entry| test.passes(entry)) != *is_negated)
    }
}

impl Test {
    /// `None` for a term that is still being typed.
    fn parse(term: &str) -> Result<Option<Self>> {
        let (field, rest) = term.split_at(term.find([':', '<', '>', '=']).unwrap_or(0));
        let value = rest.trim_start_matches([':', '<', '>', '=']);
        let (of, step): (fn(&Entry) -> u64, f64) = match &*field.to_lowercase() {
            _ if term.is_empty() => return Ok(None),
            "dtype" | "type" => return Ok(Some(Self::Type(value.split(',').map(type_name).collect()))),
            "size" => (|entry| entry.bytes, 1024.0),
            "params" => (Entry::elements, 1000.0),
            "rank" => (|entry| entry.shape.len() as u64, 1000.0),
            _ => return Ok(Some(Self::Name(pattern(term, true)?))),
        };
        let order = if rest.contains('<') {
            Ordering::Less
        } else if rest.contains('>') {
            Ordering::Greater
        } else {
            Ordering::Equal
        };
        let than = if value.is_empty() { return Ok(None) } else { amount(value, step)? };
        Ok(Some(Self::Number { of, order, or_equal: rest.contains('='), than }))
    }

    fn passes(&self, entry: &Entry) -> bool {
        match self {
            Self::Name(pattern) => pattern.is_match(&entry.name),
            Self::Type(names) => names.iter().any(|(name, is_whole)| {
                let own = entry.type_name();
                own.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
                    && (!is_whole || own.len() == name.len())
            }),
            Self::Number { of, order, or_equal, than } => {
                of(entry).cmp(than) == *order || *or_equal && of(entry) == *than
            }
        }
    }
}

fn type_name(text: &str) -> (String, bool) {
    text.parse::<DType>()
        .ok()
        .filter(|_| text.len() > 1)
        .map_or((text.to_uppercase(), false), |dtype| (dtype.name().into(), true))
}

/// `10M`, `1.5GiB`, `7b`.
fn amount(text: &str, step: f64) -> Result<u64> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = match unit.to_uppercase().chars().next() {
        Some('B') if step == 1000.0 => Some(3),
        None | Some('B') => Some(0),
        Some(prefix) => "KMGT".find(prefix).map(|at| at + 1),
    };
    match (digits.replace([',', '_'], "").parse::<f64>(), power) {
        (Ok(number), Some(power)) => Ok((number * step.powi(power as i32)) as u64),
        _ => bail!("`{text}` is not an amount such as 10M"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Storage;

    #[test]
    fn terms_combine() {
        let storage = Storage::RowMajor(DType::Q4_K.into());
        let entry = Entry::new("blk.3.FFN_up.weight".into(), [512, 4096][..].into(), storage, 0, 11 << 20);
        for (text, passes) in [
            ("ffn_UP blk.3", true),
            ("blk.*.ffn", true),
            ("blk.4", false),
            ("!ffn", false),
            ("dtype:q4", true),
            ("dtype:fp16,q4_k", true),
            ("-dtype:Q4_K", false),
            ("size>10M rank:2 params<=3m", true),
            ("size>11MiB", false),
            ("size>=11MiB", true),
            ("size> !", true),
        ] {
            assert_eq!(Filter::parse(text).unwrap().passes(&entry), passes, "{text}");
        }
        assert!(Filter::parse("size>big").is_err());
    }
}
