//! `tokenize`: the tokens of a text or a chat.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use clap::ValueHint;
use serde::Serialize;

use super::flags::{Style, keep_until_exit};
use super::table::PrintedTable;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::TokenKind;
use crate::display::human;
use crate::error::{About, Result, bail, failure};
use crate::request::reading::Reading;
use crate::tokens::{Chat, Special, Template, TextScope, Tokenizer, Vocabulary};
use crate::{format, limits, output};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tenzr-tui tokenize model.gguf --text 'Hello, world'\n  \
    tenzr-tui tokenize model/ --messages chat.json --json")]
#[command(group = clap::ArgGroup::new("input").required(true))]
pub struct TokenizeCommand {
    /// A GGUF, or a folder with a tokenizer
    #[arg(value_name = "PATH", value_hint = ValueHint::AnyPath)]
    path: OsString,
    /// The text to split
    #[arg(long, group = "input", allow_hyphen_values = true)]
    text: Option<String>,
    /// A file with the text, in UTF-8; - is standard input
    #[arg(long, group = "input", value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// A chat to format with the model's template: a JSON list of messages, or an object with `messages` and other
    /// variables such as `tools`
    #[arg(long, group = "input", value_name = "CHAT.json", value_hint = ValueHint::FilePath)]
    messages: Option<PathBuf>,
    /// Add no special tokens, and treat those in the text as ordinary text
    #[arg(long)]
    plain: bool,
    #[command(flatten)]
    style: Style,
}

#[derive(Serialize)]
struct TokenizeReport<'a> {
    ids: &'a [u32],
    /// The tokens as the vocabulary stores them.
    tokens: Vec<Option<Cow<'a, str>>>,
    text: &'a str,
}

pub fn run(request: &TokenizeCommand, reading: &Reading, out: &mut impl Write) -> Result<()> {
    let checkpoint = keep_until_exit(match Checkpoint::open_tokenizer(&request.path)? {
        Some(side_files) => side_files,
        None => reading.open_other(&request.path)?,
    });
    let name = request.path.display();
    let tokenizer = Tokenizer::of(&checkpoint).about(&name)?;
    let keys = checkpoint.tokenizer()?;
    let (text, special) = match (&request.messages, &request.file) {
        (Some(path), _) => {
            let chat = read_chat(path).about(path.display())?;
            let template = Template::for_chat(keys, &chat).about(&name)?;
            let text = template
                .render(&chat, &tokenizer.named_tokens)
                .about("its chat template fails")
                .about(&name)?;
            (text, Special::InChat)
        }
        (None, Some(path)) => (read_text(path).about(path.display())?, Special::AddAndRead),
        (None, None) => (request.text.clone().unwrap_or_default(), Special::AddAndRead),
    };
    let special = if request.plain { Special::Ignore } else { special };
    let splitter = tokenizer.splitter(TextScope::Only(&[&text])).about("its tokenizer").about(&name)?;
    let ids = splitter.split(&text, special).about("its tokenizer").about(&name)?;
    let vocabulary = Vocabulary::of(keys).ok_or_else(|| failure!("{name}: it has no tokenizer"))?;
    if request.style.json {
        let tokens = ids.iter().map(|&id| vocabulary.stored(id as usize)).collect();
        return output::json::write(out, &TokenizeReport { ids: &ids, tokens, text: &text });
    }
    if request.messages.is_some() {
        writeln!(out, "{}\n", human::printable_lines(text.strip_suffix('\n').unwrap_or(&text)))?;
    }
    print_tokens(&ids, &vocabulary, out)?;
    Ok(writeln!(out, "{}, as {} splits it", human::counted(ids.len(), "token"), tokenizer.program())?)
}

/// Reads a UTF-8 file, or standard input for `-`. Line endings and a byte order mark are kept, since they affect the
/// tokens.
fn read_text(path: &Path) -> Result<String> {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(limits::PROMPT_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limits::PROMPT_BYTES {
        bail!("it is longer than the limit of {}", human::bytes(limits::PROMPT_BYTES));
    }
    String::from_utf8(bytes)
        .map_err(|cause| failure!("it is not UTF-8, from byte {} on", cause.utf8_error().valid_up_to()))
}

fn read_chat(path: &Path) -> Result<Chat> {
    Chat::from_json(format::json::parse_settings(read_text(path)?.trim_start_matches('\u{feff}'))?)
}

fn print_tokens(ids: &[u32], vocabulary: &Vocabulary, out: &mut impl Write) -> Result<()> {
    let mut table = PrintedTable::new(&[">id", "token", "stored as", "type"]);
    for id in ids.iter().map(|&id| id as usize) {
        let kind = vocabulary.kind(id).filter(|&kind| kind != TokenKind::Normal).map_or("", TokenKind::name);
        let stored = vocabulary.stored(id).unwrap_or_default();
        table.add([&id.to_string(), &vocabulary.quoted(id).unwrap_or_default(), &*stored, kind]);
    }
    Ok(table.print(out)?)
}
