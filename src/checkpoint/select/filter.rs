//! One pattern: words and globs, `dtype:Q4_K`, `size>10M`, `rank:2`, each negated by `!`.

use std::cmp::Ordering;

use globset::GlobBuilder;
use regex::bytes::{Regex, RegexBuilder};

use crate::dtype::DType;
use crate::error::{Result, bail, failure};
use crate::format::Entry;

const GLOB_MARKS: [char; 5] = ['*', '?', '[', '{', '\\'];
const RELATIONS: [char; 4] = [':', '<', '>', '='];

/// A tensor passes when it passes every term.
#[derive(Clone, Default)]
pub struct Filter {
    pub text: String,
    terms: Vec<Term>,
}

#[derive(Clone)]
struct Term {
    test: Test,
    is_negated: bool,
}

#[derive(Clone)]
enum Test {
    Name(Regex),
    /// Any of these.
    Type(Vec<TypeMatch>),
    Number {
        of: fn(&Entry) -> u64,
        order: Ordering,
        or_equal: bool,
        than: u64,
    },
}

#[derive(Clone)]
enum TypeMatch {
    Whole(DType),
    Start(String),
}

/// Where a glob has to match.
#[derive(Clone, Copy, PartialEq)]
enum GlobAnchor {
    WholeName,
    Anywhere,
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self> {
        Self::with_anchor(text, GlobAnchor::WholeName)
    }

    /// Parses text that is still being typed. If its globs match no whole name yet, they are looked for inside names.
    pub fn while_typing<'a>(text: &str, mut entries: impl Iterator<Item = &'a Entry>) -> Result<Self> {
        let strict = Self::parse(text)?;
        if !text.contains(GLOB_MARKS) || entries.any(|entry| strict.passes(entry)) {
            return Ok(strict);
        }
        Self::with_anchor(text, GlobAnchor::Anywhere)
    }

    fn with_anchor(text: &str, anchor: GlobAnchor) -> Result<Self> {
        let mut terms = Vec::new();
        for word in text.split_whitespace() {
            let negated = word.strip_prefix(['!', '-']);
            if let Some(test) = Test::parse(negated.unwrap_or(word), anchor)? {
                terms.push(Term { test, is_negated: negated.is_some() });
            }
        }
        Ok(Self { text: text.trim().into(), terms })
    }

    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn passes(&self, entry: &Entry) -> bool {
        self.terms.iter().all(|term| term.test.passes(entry) != term.is_negated)
    }

    /// Like [`Self::passes`] for the two sides of a compared pair: a term holds if it holds for either.
    pub fn passes_either(&self, entries: [Option<&Entry>; 2]) -> bool {
        let holds = |term: &Term| entries.iter().flatten().any(|entry| term.test.passes(entry));
        self.terms.iter().all(|term| holds(term) != term.is_negated)
    }
}

impl Test {
    /// Parses one term. Returns `None` for a term that is not finished, such as `size>`.
    fn parse(term: &str, anchor: GlobAnchor) -> Result<Option<Self>> {
        if term.is_empty() {
            return Ok(None);
        }
        let (field, rest) = term.split_at(term.find(RELATIONS).unwrap_or(0));
        let value = rest.trim_start_matches(RELATIONS);
        let (of, step): (fn(&Entry) -> u64, f64) = match &*field.to_lowercase() {
            "dtype" | "type" => {
                return Ok(Some(Self::Type(value.split(',').map(TypeMatch::parse).collect())));
            }
            "size" => (|entry| entry.bytes, 1024.0),
            "params" => (Entry::elements, 1000.0),
            "rank" => (|entry| entry.shape.len() as u64, 1000.0),
            _ => return Ok(Some(Self::Name(name_pattern(term, anchor)?))),
        };
        if value.is_empty() {
            return Ok(None);
        }
        let order = if rest.contains('<') {
            Ordering::Less
        } else if rest.contains('>') {
            Ordering::Greater
        } else {
            Ordering::Equal
        };
        Ok(Some(Self::Number { of, order, or_equal: rest.contains('='), than: amount(value, step)? }))
    }

    fn passes(&self, entry: &Entry) -> bool {
        match self {
            Self::Name(pattern) => {
                pattern.is_match(entry.name.as_bytes())
                    || entry.alias.as_ref().is_some_and(|alias| pattern.is_match(alias.as_bytes()))
            }
            Self::Type(names) => names.iter().any(|name| name.describes(entry.type_name())),
            Self::Number { of, order, or_equal, than } => {
                of(entry).cmp(than) == *order || *or_equal && of(entry) == *than
            }
        }
    }
}

/// Compiles `term` as a glob, or else as a substring to look for. Both ignore case.
fn name_pattern(term: &str, anchor: GlobAnchor) -> Result<Regex> {
    let glob = GlobBuilder::new(term).backslash_escape(true).build();
    let source = match glob {
        Ok(glob) if term.contains(GLOB_MARKS) && anchor == GlobAnchor::WholeName => glob.regex().to_owned(),
        Ok(glob) if term.contains(GLOB_MARKS) => {
            let anchored = glob.regex();
            anchored.strip_suffix('$').unwrap_or(anchored).replacen('^', "", 1)
        }
        // A bracket that is never closed is just a part of a name.
        _ => regex::escape(term),
    };
    let pattern = RegexBuilder::new(&source).case_insensitive(true).dot_matches_new_line(true).build();
    pattern.map_err(|_| failure!("the pattern is too long to search for"))
}

impl TypeMatch {
    fn parse(text: &str) -> Self {
        match text.parse() {
            // `f` alone would be F32, and is more likely the start of any float's name.
            Ok(dtype) if text.len() > 1 => Self::Whole(dtype),
            _ => Self::Start(text.into()),
        }
    }

    fn describes(&self, name: &str) -> bool {
        match self {
            Self::Whole(dtype) => dtype.name() == name,
            Self::Start(start) => name.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start)),
        }
    }
}

/// Parses an amount such as `10M`, `1.5GiB` or `7b`. `step` is 1000 for counts, where `b` is a billion, and 1024 for
/// bytes.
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
            ("blk.*.ffn", false),
            ("blk.[0-3].{ffn,attn}_*", true),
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
        assert!(Filter::while_typing("blk.*.ffn", [&entry].into_iter()).unwrap().passes(&entry));
        assert!(Filter::parse("size>big").is_err());
    }
}
