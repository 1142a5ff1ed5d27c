//! Compares two models' chat templates by running them.

use std::collections::{BTreeMap, BTreeSet};

use super::{ComparedTokenizer, Example, TokenizerComparison, TokenizerDifference};
use crate::checkpoint::companions::tokenizer::key;
use crate::display::human;
use crate::error::Result;
use crate::format::metadata::Value;
use crate::tokens::chat::Chat;
use crate::tokens::probes;
use crate::tokens::template::Template;

/// The most variables of a template, such as `enable_thinking`, that are tried on and off.
const MOST_SWITCHES: usize = 16;

/// Compares the templates of both sides. If `have_tokenizers`, a template on only one side counts as a difference.
pub(super) fn compare(sides: [&ComparedTokenizer; 2], have_tokenizers: bool, out: &mut TokenizerComparison) {
    // A bare `tokenizer.json` does not say that the model has no template.
    let would_have_one = |side: &ComparedTokenizer| {
        side.is_gguf() || side.checkpoint.late().is_ok_and(|late| late.tokenizer_config.is_object())
    };
    let absence_counts = have_tokenizers && sides.into_iter().all(would_have_one);
    let all = sides.map(|side| Template::all(side.keys));
    for &key in all[0].keys().chain(all[1].keys()).collect::<BTreeSet<_>>() {
        let templates = all.each_ref().map(|all| all.get(key).copied());
        let [a, b] = templates.map(|template| template.map(|template| Value::text(template.0)));
        match templates {
            [Some(x), Some(y)] if x != y => {
                out.compared += 1;
                match first_difference([x, y], sides, key) {
                    ChatOutcome::Alike(chats) => {
                        let chats = human::counted(chats, "probe chat");
                        out.caveats.push(format!("{key} is written differently, but lays out {chats} alike"));
                    }
                    ChatOutcome::Different(example) => {
                        out.differences.push(TokenizerDifference { key: key.into(), a, b, example })
                    }
                }
            }
            [None, _] | [_, None] if !absence_counts => {}
            _ => out.record(key, [a.as_ref(), b.as_ref()], a == b),
        }
    }
}

enum ChatOutcome {
    /// Both templates rendered this many chats identically.
    Alike(usize),
    /// The templates differ. There is no example if neither can be run.
    Different(Option<Example>),
}

fn first_difference(templates: [Template; 2], sides: [&ComparedTokenizer; 2], key: &str) -> ChatOutcome {
    // A difference in the special tokens themselves has a row of its own, so both get the same ones.
    let named = sides.iter().find_map(|side| side.tokenizer.as_ref().ok()).map(|it| it.named_tokens.clone());
    let named = named.unwrap_or_default();
    let mut laid_out = 0;
    for (input, chat) in chats(templates, &named) {
        let chat = if key == key::TEMPLATE || chat.has_tools() { chat } else { probes::with_tools(chat) };
        match templates.map(|template| template.render(&chat, &named)) {
            [Ok(a), Ok(b)] if a == b => laid_out += 1,
            // Most templates refuse some kind of chat, but one that fails on the simplest would only waste time.
            [Err(_), Err(_)] if laid_out == 0 => return ChatOutcome::Different(None),
            [Err(_), Err(_)] => {}
            texts => return ChatOutcome::Different(Some(example(input, texts))),
        }
    }
    ChatOutcome::Alike(laid_out)
}

/// Returns the standard probe chats, plus one for each value of each switch that either template reads.
fn chats(templates: [Template; 2], named: &BTreeMap<String, String>) -> Vec<(String, Chat)> {
    let given: BTreeSet<String> = probes::simplest_chat().variables().map(|(name, _)| name).collect();
    let read: BTreeSet<String> =
        templates.iter().flat_map(|template| template.variables()).flatten().collect();
    let switches = read.iter().filter(|name| !given.contains(*name) && !named.contains_key(*name));
    let mut chats = probes::chats();
    for switch in switches.take(MOST_SWITCHES) {
        for is_on in [true, false] {
            chats.push((
                format!("a question with {switch} {is_on}"),
                probes::simplest_chat().with(switch, is_on),
            ));
        }
    }
    chats
}

/// Returns an example that shows each side's text around the first character that differs.
fn example(input: String, texts: [Result<String>; 2]) -> Example {
    const BEFORE: usize = 24;
    const WIDTH: usize = 72;
    let alike = match &texts {
        [Ok(a), Ok(b)] => human::common_start(a.as_bytes(), b.as_bytes()),
        _ => 0,
    };
    let [a, b] = texts.map(|text| match text {
        Ok(text) => {
            let start = text.floor_char_boundary(alike.saturating_sub(BEFORE));
            let shown = human::printable(&text[start..]);
            format!("\"{}{}\"", if start > 0 { "…" } else { "" }, human::truncate(&shown, WIDTH))
        }
        Err(cause) => format!("an error: {cause}"),
    });
    Example { input, a, b }
}
