//! Builds and parses the command-line arguments of dialogs, so the command that they show is the one that runs.

use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::error::{Result, failure};
use crate::request::reading;

pub fn parse<T: clap::Parser>(arguments: &[String]) -> Result<T> {
    T::try_parse_from([""].into_iter().chain(arguments.iter().map(|word| &**word))).map_err(|error| {
        let text = error.to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or("");
        failure!("{}", cause.split_once("': ").map_or(cause, |(_, reason)| reason))
    })
}

/// Returns the words `tenzr-tui VERB PATH`, followed by the flags that the checkpoint was opened with.
pub fn start(verb: &str, checkpoint: &Checkpoint) -> Vec<String> {
    let mut words =
        vec![env!("CARGO_PKG_NAME").into(), verb.into(), operand(&checkpoint.address().to_string_lossy())];
    words.extend(reading::flags_of(checkpoint));
    words
}

/// Returns `path` in a form that cannot be taken for a flag: `-x` becomes `./-x`.
pub fn operand(path: &str) -> String {
    if path.starts_with('-') { format!("./{path}") } else { path.into() }
}

/// Returns one line that a shell splits into exactly `words`, and that is safe to paste.
pub fn shell_line(words: &[String]) -> String {
    human::joined(
        words
            .iter()
            .map(|word| if word.contains(human::is_unprintable) { spelled_out(word) } else { quote(word) }),
        " ",
    )
}

/// Quotes `word` as `$'…'`, with a hex escape for every byte other than an ASCII letter or digit.
fn spelled_out(word: &str) -> String {
    let mut escaped = String::new();
    for byte in word.bytes() {
        if byte.is_ascii_alphanumeric() {
            escaped.push(byte.into());
        } else {
            escaped += &format!("\\x{byte:02x}");
        }
    }
    format!("$'{escaped}'")
}

/// Quotes `word` for a shell. Of a word such as `--lora=my adapter`, only the value is quoted.
fn quote(word: &str) -> String {
    let is_flag =
        |flag: &str| flag.starts_with("--") && flag.chars().all(|c| c.is_ascii_lowercase() || c == '-');
    let value_start =
        word.split_once('=').filter(|(flag, _)| is_flag(flag)).map_or(0, |(flag, _)| flag.len() + 1);
    let (flag, value) = word.split_at(value_start);
    format!("{flag}{}", shlex::Quoter::new().allow_nul(true).quote(value).unwrap_or_default())
}

/// Returns [`pattern_list`] as one shell-quoted string, for use as the text of a field.
pub fn patterns(checkpoint: &Checkpoint, entries: &[usize]) -> String {
    human::joined(pattern_list(checkpoint, entries).iter().map(|pattern| quote(pattern)), " ")
}

/// Returns patterns that select exactly `entries`: one glob if that is enough, and otherwise their names.
pub fn pattern_list(checkpoint: &Checkpoint, entries: &[usize]) -> Vec<String> {
    let names: Vec<&str> = entries.iter().map(|&entry| &*checkpoint.entries[entry].name).collect();
    if names.len() > 1 {
        let mut wanted = entries.to_vec();
        wanted.sort_unstable();
        for glob in globs_around(&names) {
            let mut matched = checkpoint.matching(&glob).unwrap_or_default();
            matched.sort_unstable();
            if matched == wanted {
                return vec![glob];
            }
        }
    }
    names.into_iter().map(Into::into).collect()
}

/// Returns three globs that match all of `names`, from the widest to the narrowest.
fn globs_around(names: &[&str]) -> [String; 3] {
    let first = names[0];
    let mut starts = first.rmatch_indices('.').map(|(at, _)| &first[..=at]);
    let start = starts.find(|start| names.iter().all(|name| name.starts_with(start))).unwrap_or("");
    let mut ends = first.match_indices('.').map(|(at, _)| &first[at..]);
    let end = ends.find(|end| names.iter().all(|name| name.ends_with(end))).unwrap_or("");
    let [start, end] = [start, end].map(globset::escape);
    ["*".into(), format!("{start}*"), format!("{start}*{end}")]
}

#[cfg(test)]
mod tests {
    use super::shell_line;

    #[test]
    fn a_name_stays_one_word_of_text() {
        let words = ["a.b".into(), "x; rm $(y)".into(), "a\n\x1b'".into()];
        assert_eq!(shell_line(&words), r"a.b 'x; rm $(y)' $'a\x0a\x1b\x27'");
    }
}
