//! A rule that turns names into other names.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use regex::{Captures, Regex};

use crate::error::{Error, Result, bail, failure};

/// `REGEX=REPLACEMENT`, which replaces every match in a name.
#[derive(Debug, Clone)]
pub struct Rename {
    /// As it was typed.
    text: String,
    pattern: Regex,
    replacement: String,
}

impl Rename {
    pub fn apply<'a>(&self, name: &'a str) -> Cow<'a, str> {
        self.pattern.replace_all(name, &self.replacement)
    }
}

impl FromStr for Rename {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((pattern, replacement)) = text.rsplit_once('=') else {
            bail!("`{text}` is not REGEX=REPLACEMENT");
        };
        let compile = |pattern| Regex::new(pattern).map_err(|cause| failure!("{cause}"));
        let pattern = compile(pattern)?;
        // `\1` is what sed and Python users type, and `$1_x` would otherwise name a group `1_x`.
        let numbered = compile(r"[\\$](\d+)")?;
        for reference in numbered.captures_iter(replacement) {
            if !reference[1].parse().is_ok_and(|group: usize| group < pattern.captures_len()) {
                bail!("`{pattern}` has no group {}", &reference[1]);
            }
        }
        let replacement = numbered.replace_all(replacement, |group: &Captures| format!("${{{}}}", &group[1]));
        Ok(Self { text: text.into(), pattern, replacement: replacement.into() })
    }
}

impl fmt::Display for Rename {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PartialEq for Rename {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Rename {}

impl Hash for Rename {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}
