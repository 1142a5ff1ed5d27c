//! Looking for typed text in keys, values and tokens.

use regex::{Regex, RegexBuilder};

use crate::error::{Result, failure};

/// Returns a regex that finds the literal `text` anywhere, ignoring case.
pub fn finder(text: &str) -> Result<Regex> {
    let pattern = RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build();
    pattern.map_err(|_| failure!("the text is too long to search for"))
}
