//! Dialogs speak in command-line arguments, so the command that they show is the one that runs.

use std::fmt::Write;

use crate::checkpoint::Checkpoint;
use crate::error::{Result, failure};
use crate::human;
use crate::request::reading;

pub fn parse<T: clap::Parser>(arguments: &[String]) -> Result<T> {
    T::try_parse_from([""].into_iter().chain(arguments.iter().map(|word| &**word))).map_err(|error| {
        let text = error.to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or("");
        failure!("{}", cause.split_once("': ").map_or(cause, |(_, reason)| reason))
    })
}

/// `tenzr-tui VERB PATH`, with the options that the checkpoint was opened with.
pub fn start(verb: &str, checkpoint: &Checkpoint) -> Vec<String> {
    let mut words =
        vec![env!("CARGO_PKG_NAME").into(), verb.into(), operand(&checkpoint.address().to_string_lossy())];
    words.extend(reading::flags_of(checkpoint));
    words
}

/// `path`, in a form that cannot be taken for a flag.
pub fn operand(path: &str) -> String {
    if path.starts_with('-') { format!("./{path}") } else { path.into() }
}

/// One line that a shell splits into exactly `words`, and that is safe to paste.
pub fn shell_line(words: &[String]) -> String {
    let quoted = |word: &String| {
        if !word.contains(human::is_unprintable) {
            return quote(word);
        }
        let mut escaped = String::new();
        word.bytes().for_each(|byte| {
            _ = if byte.is_ascii_alphanumeric() {
                escaped.write_char(byte.into())
            } else {
                write!(escaped, "\\x{byte:02x}")
            }
        });
        format!("$'{escaped}'")
    };
    human::joined(words.iter().map(quoted), " ")
}

fn quote(word: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default().into()
}

/// Patterns that select exactly `entries`, which are in natural order: one glob if that is enough.
pub fn patterns(checkpoint: &Checkpoint, entries: &[usize]) -> String {
    let names = || entries.iter().map(|&entry| &*checkpoint.entries[entry].name);
    let Some(first) = names().next().filter(|_| entries.len() > 1) else {
        return human::joined(names().map(quote), " ");
    };
    let start = first
        .rmatch_indices('.')
        .map(|(at, _)| &first[..=at])
        .find(|start| names().all(|name| name.starts_with(start)))
        .unwrap_or("");
    let end = first
        .match_indices('.')
        .map(|(at, _)| &first[at..])
        .find(|end| names().all(|name| name.ends_with(end)))
        .unwrap_or("");
    let [start, end] = [start, end].map(globset::escape);
    let sorted = |mut entries: Vec<usize>| {
        entries.sort_unstable();
        entries
    };
    let globs = ["*".into(), format!("{start}*"), format!("{start}*{end}")];
    let exact = globs
        .into_iter()
        .find(|glob| sorted(checkpoint.matching(glob).unwrap_or_default()) == sorted(entries.into()));
    exact.map_or_else(|| human::joined(names().map(quote), " "), |glob| quote(&glob))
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
