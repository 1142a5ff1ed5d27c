//! JSON side files as Python reads and writes them: with `NaN` and `Infinity` among the numbers.
//!
//! In memory such a number is `{"__float__": "NaN"}`, which is also how transformers 5 saves one.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::LFS_POINTER;
use crate::display::human;
use crate::error::{Result, bail};
use crate::source::Source;

/// The most values in a file of settings. The largest real files list tens of thousands of labels or added tokens.
const MOST_VALUES: usize = 1_000_000;

/// Matches a bare `NaN` or infinity. It also matches whole strings, so that the words are not found inside them.
static BARE_FLOAT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#).expect("a valid pattern"));

/// Matches the wrapped form. A quote inside a string is escaped, so this cannot match there.
static WRAPPED_FLOAT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\{"__float__":"(NaN|-?Infinity)"\}"#).expect("a valid pattern"));

/// A string that is borrowed from the file, unless it has escapes.
#[derive(Deserialize)]
pub struct JsonString<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Parses a JSON side file, such as an index or `config.json`.
pub fn read<T: DeserializeOwned>(source: &Source) -> Result<T> {
    with_text(source, parse)?
}

/// Calls `take` with the text of a side file, decoded as its byte order mark says, or else as UTF-8.
pub fn with_text<T>(source: &Source, take: impl FnOnce(&str) -> T) -> Result<T> {
    // Copied first: another process could change a mapped file after it has been validated.
    let bytes = source.whole()?.into_owned();
    source.verify()?;
    Ok(take(&encoding_rs::UTF_8.decode(&bytes).0))
}

/// Returns the text of a file that is to be changed and written back. It fails where [`with_text`] would put U+FFFD.
pub fn exact_text(source: &Source) -> Result<String> {
    let bytes = source.whole()?.into_owned();
    source.verify()?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        bail!("this is not {} text, and writing it back would lose some of its bytes", encoding.name());
    }
    Ok(text.into_owned())
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let mut parsed = serde_json::from_str(text);
    if parsed.is_err() && (text.contains("NaN") || text.contains("Infinity")) {
        let wrap = |found: &Captures| match found.get(1) {
            Some(word) => format!(r#"{{"__float__":"{}"}}"#, word.as_str()),
            None => found[0].to_string(),
        };
        parsed = serde_json::from_str(&BARE_FLOAT.replace_all(text, wrap));
    }
    match parsed {
        Ok(value) => Ok(value),
        Err(_) if text.starts_with(LFS_POINTER) => {
            bail!("it is a Git LFS pointer; `git lfs pull` fetches the file")
        }
        Err(_) if text.trim().is_empty() => bail!("it is empty"),
        Err(cause) if cause.is_eof() => bail!("it is cut short, at line {}", cause.line()),
        Err(cause) => bail!("{cause}"),
    }
}

/// Like [`parse`], but limits the number of values, since each takes about a hundred bytes in a tree.
pub fn parse_settings<T: DeserializeOwned>(text: &str) -> Result<T> {
    // Every value but the first follows one of these. Those within strings count too, and are few.
    if memchr::memchr3_iter(b',', b'[', b'{', text.as_bytes()).nth(MOST_VALUES).is_some() {
        bail!("it has more than the limit of {} values", human::grouped(MOST_VALUES as u64));
    }
    parse(text)
}

/// Returns whether `object` stands for `NaN` or an infinity.
pub fn is_float(object: &Map<String, Value>) -> bool {
    object.contains_key("__float__")
}

/// Formats `value` on one line, with `NaN` and `Infinity` bare as Python writes them.
pub fn to_line(value: &Value) -> String {
    let text = value.to_string();
    if !text.contains("__float__") {
        return text;
    }
    WRAPPED_FLOAT.replace_all(&text, "$1").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pythons_floats_parse_and_are_written_back() {
        let text = r#"{"limit":[0.0,Infinity,-Infinity],"loss":NaN,"say":"NaN \" Infinity"}"#;
        let value: Value = parse(text).unwrap();
        assert_eq!(value["say"], "NaN \" Infinity");
        assert_eq!(to_line(&value), text);
    }

    #[test]
    fn a_failure_names_its_cause() {
        let cause = |text| parse::<Value>(text).unwrap_err().to_string();
        assert_eq!(cause("{\"a\": NaN,\n\"b\": "), "it is cut short, at line 2");
        assert_eq!(cause(" \n"), "it is empty");
        let crowded = format!("[{}0]", "0,".repeat(MOST_VALUES));
        assert!(parse_settings::<Value>(&crowded).unwrap_err().to_string().contains("limit"));
        assert!(cause("version https://git-lfs.github.com/spec/v1").contains("git lfs pull"));
    }
}
