//! Compares two tokenizers by running them.

use super::{ComparedTokenizer, Example, TokenizerComparison, TokenizerDifference};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::{key, model};
use crate::display::human;
use crate::error::Result;
use crate::format::metadata::Value;
use crate::format::{Metadata, gguf};
use crate::tokens::Vocabulary;
use crate::tokens::convert::{self, ExpectedIds};
use crate::tokens::llama_cpp::{self, table::TABLE};
use crate::tokens::probes::Difficulty;
use crate::tokens::tokenizer::{LoadedTokenizer, Tokenizer};
use crate::tokens::trial::{self, ProbeSet, Splits};

/// The key of a difference that no single setting explains.
const SPLITTING: &str = "tokenizer.splitting";
const DECODER: &str = "tokenizer.decoder";

/// A tokenizer that can be run.
pub(super) struct RunnableTokenizer<'a> {
    pub side: &'a ComparedTokenizer<'a>,
    pub tokenizer: &'a Tokenizer<'a>,
    pub vocabulary: Vocabulary<'a>,
}

/// Compares the tokens that are put around every text.
pub(super) fn compare_frames([a, b]: [&RunnableTokenizer; 2], out: &mut TokenizerComparison) {
    let [x, y] = [a, b].map(|side| &side.tokenizer.frame);
    let ends =
        [(key::ADD_BOS, key::BOS, [&x.before, &y.before]), (key::ADD_EOS, key::EOS, [&x.after, &y.after])];
    for (flag_key, id_key, ids) in ends {
        out.compared += 1;
        let is_added = ids.map(|ids| !ids.is_empty());
        let is_reported = is_added == [true; 2] && out.differences.iter().any(|row| row.key == id_key);
        if ids[0] == ids[1] || is_reported {
            continue;
        }
        let whole = [x, y].map(|frame| [&frame.before[..], &frame.after].concat());
        let example = trial::example("", [&whole[0], &whole[1]], [&a.vocabulary, &b.vocabulary]);
        let is_forced = |side: &RunnableTokenizer| matches!(&side.tokenizer.loader, LoadedTokenizer::LlamaCpp(it) if it.forces_bos());
        let is_across_formats = a.side.is_gguf() != b.side.is_gguf();
        if flag_key == key::ADD_BOS && is_across_formats && (is_forced(a) || is_forced(b)) {
            let example = if a.side.is_gguf() { example.swapped() } else { example };
            out.caveats
                .push(format!("llama.cpp adds BOS whatever the file says: {}", example.across_programs()));
        } else {
            let [a, b] = is_added.map(|is_added| Some(Value::flag(is_added)));
            out.differences.push(TokenizerDifference { key: flag_key.into(), a, b, example: Some(example) });
        }
    }
}

/// Returns a probe that is tokenized differently, to illustrate a difference between the vocabularies.
pub(super) fn first_example([a, b]: [&RunnableTokenizer; 2]) -> Option<Example> {
    let trial = ProbeSet::new(&[(a.tokenizer, &a.vocabulary), (b.tokenizer, &b.vocabulary)]);
    let splits = [&trial.run(a.tokenizer).ok()?, &trial.run(b.tokenizer).ok()?];
    Some(trial.example(*trial.differing(splits).first()?, splits, [&a.vocabulary, &b.vocabulary]))
}

/// Compares two tokenizers of one format that have the same vocabulary.
pub(super) fn compare_alike([a, b]: [&RunnableTokenizer; 2], out: &mut TokenizerComparison) -> Result<()> {
    out.compared += 1;
    let settings = [a, b].map(|side| side.tokenizer.settings());
    let cause = first_change(&settings);
    if cause.is_none()
        && a.side.saved_scores() == b.side.saved_scores()
        && a.side.has_merges() == b.side.has_merges()
    {
        return Ok(());
    }
    let trial = ProbeSet::new(&[(a.tokenizer, &a.vocabulary), (b.tokenizer, &b.vocabulary)]);
    let splitters = [trial.splitter(a.tokenizer, "")?, trial.splitter(b.tokenizer, "")?];
    let splits = [&trial.split(&splitters[0])?, &trial.split(&splitters[1])?];
    if let Some(&place) = trial.differing(splits).first() {
        out.differences.push(difference_with_example(
            cause,
            trial.example(place, splits, [&a.vocabulary, &b.vocabulary]),
        ));
        return Ok(());
    }
    if let [Some(x), Some(y)] = splitters.each_ref().map(|splitter| splitter.pipeline()) {
        for probe in &trial.probes {
            let texts = [x.round_trip(&probe.text)?, y.round_trip(&probe.text)?];
            if texts[0] != texts[1] {
                let [a, b] = texts.map(|text| format!("{} once it is decoded", trial::quoted(&text)));
                let example = Some(Example { input: trial::quoted(&probe.text), a, b });
                let [a, b] = settings.each_ref().map(|settings| settings.get(DECODER).cloned());
                out.differences.push(TokenizerDifference { key: DECODER.into(), a, b, example });
                return Ok(());
            }
        }
    }
    if let Some(TokenizerDifference { key, .. }) = cause {
        let count = human::counted(trial.probes.len(), "probe text");
        out.caveats.push(format!("{key} differs, but all {count} are split alike"));
    }
    Ok(())
}

/// Compares a folder's tokenizer with that of a GGUF that has the same vocabulary.
///
/// llama.cpp cannot do everything that transformers does. So a text that is tokenized differently counts against the
/// GGUF only if a correct conversion would also tokenize it differently from this GGUF.
pub(super) fn compare_across(sides: [&RunnableTokenizer; 2], out: &mut TokenizerComparison) -> Result<()> {
    out.compared += 1;
    let is_swapped = sides[0].side.is_gguf();
    let (folder, gguf) = if is_swapped { (sides[1], sides[0]) } else { (sides[0], sides[1]) };
    let trial = ProbeSet::new(&[(folder.tokenizer, &folder.vocabulary), (gguf.tokenizer, &gguf.vocabulary)]);
    let (reference, found) =
        rayon::join(|| ExpectedIds::new(folder.tokenizer, &trial), || trial.run(gguf.tokenizer));
    let (reference, found) = (reference?, found?);
    let splits = if is_swapped { [&found, &reference.splits] } else { [&reference.splits, &found] };
    let mut differing = trial.differing(splits);
    // A conversion leaves out the added tokens for which the embedding has no row.
    differing
        .retain(|&place| reference.splits[place].iter().all(|&id| (id as usize) < gguf.vocabulary.len()));
    let Some(&first) = differing.first() else { return Ok(()) };
    let example = |place| trial.example(place, splits, sides.map(|side| &side.vocabulary));

    let is_hard = trial.probes[first].difficulty == Difficulty::Hard;
    let keys = gguf.side.keys;
    let has_converters_pre_tokenizer = keys.text(key::MODEL) == Some(model::BYTE_PAIRS)
        && reference.converters_name == Some(llama_cpp::pre_name(keys));
    let strips_spaces = match &gguf.tokenizer.loader {
        LoadedTokenizer::LlamaCpp(loaded) => loaded.special.iter().any(|token| token.rstrip),
        LoadedTokenizer::Transformers(_) => false,
    };
    let is_as_converted = is_hard && has_converters_pre_tokenizer && !strips_spaces;
    let right = if is_as_converted { None } else { correct_conversion(folder, gguf, &trial) };
    let fault = match &right {
        Some((_, right)) => differing.iter().copied().find(|&place| found[place] != right[place]),
        None => (!is_hard).then_some(first),
    };
    let Some(place) = fault else {
        let example = if is_swapped { example(first).swapped() } else { example(first) }.across_programs();
        out.caveats.push(format!("llama.cpp splits some texts otherwise than transformers: {example}"));
        return Ok(());
    };
    let cause = right.and_then(|(settings, _)| {
        let mut both = [settings, gguf.tokenizer.settings()];
        if is_swapped {
            both.reverse();
        }
        first_change(&both)
    });
    out.differences.push(difference_with_example(cause, example(place)));
    Ok(())
}

/// Returns the tokenizer settings of the GGUF that `cast` would make from `folder`, and its ids for the probes.
fn correct_conversion(
    folder: &RunnableTokenizer,
    gguf: &RunnableTokenizer,
    trial: &ProbeSet,
) -> Option<(Metadata, Splits)> {
    let architecture = gguf.side.keys.text(gguf::ARCHITECTURE).unwrap_or_default();
    let rows = gguf.vocabulary.len();
    let mut keys = convert::gguf_keys(folder.side.checkpoint, architecture, rows, &mut Vec::new()).ok()?;
    // Only a model's name can make llama.cpp take the spaces after special tokens.
    if folder.tokenizer.added_token("</s>").is_some_and(|token| token.rstrip) {
        keys.set("general.name", Value::text("phi-3"));
    }
    let tokenizer = llama_cpp::load(&keys).ok()?;
    Some((tokenizer.settings(), trial.run(&tokenizer).ok()?))
}

/// Returns the first setting that differs. Two names for the same pre-tokenizer count as equal.
fn first_change([a, b]: &[Metadata; 2]) -> Option<TokenizerDifference> {
    let meaning = |name: &Value| {
        let pre = TABLE.names.get(name.as_str()?)?;
        Some((pre.word_rules(), pre.ignore_merges, pre.escape_whitespaces))
    };
    let (key, value) = a.0.iter().find(|(key, value)| match b.get(key) {
        Some(other) if &**key == key::PRE => meaning(value) != meaning(other),
        other => other != Some(value),
    })?;
    Some(TokenizerDifference {
        key: key.to_string(),
        a: Some(value.clone()),
        b: b.get(key).cloned(),
        example: None,
    })
}

fn difference_with_example(cause: Option<TokenizerDifference>, example: Example) -> TokenizerDifference {
    let unexplained = TokenizerDifference { key: SPLITTING.into(), a: None, b: None, example: None };
    TokenizerDifference { example: Some(example), ..cause.unwrap_or(unexplained) }
}

/// Compares the rules of two tokenizers of one format as they are written, since one of them cannot be run.
pub(super) fn compare_as_written(sides: [&ComparedTokenizer; 2], out: &mut TokenizerComparison) {
    let [a, b] = sides.map(|side| written_rules(side.checkpoint));
    for (key, value) in &a.0 {
        out.record(key, [Some(value), b.get(key)], b.get(key) == Some(value));
    }
    for (key, value) in b.0.iter().filter(|(key, _)| a.get(key).is_none()) {
        out.record(key, [None, Some(value)], false);
    }
}

fn written_rules(checkpoint: &Checkpoint) -> Metadata {
    const COMPARED_ELSEWHERE: [&str; 5] = [key::MODEL, key::TOKENS, key::TYPES, key::SCORES, key::MERGES];
    let mut rules = Metadata::default();
    if checkpoint.format.is_self_contained() {
        let is_rule = |key: &str| {
            key.starts_with("tokenizer.ggml.")
                && !key.ends_with("_token_id")
                && !COMPARED_ELSEWHERE.contains(&key)
        };
        rules.0.extend(checkpoint.metadata.distinct().filter(|(key, _)| is_rule(key)).cloned());
    } else if let Ok(late) = checkpoint.late() {
        let of_file = late.saved_tokenizer.iter().filter_map(|saved| saved.rules.as_object()).flatten();
        let of_file = of_file.filter(|(name, _)| !["truncation", "padding"].contains(&name.as_str()));
        let of_config = late.tokenizer_config.as_object().into_iter().flatten();
        let of_config =
            of_config.filter(|(name, _)| !["chat_template", "name_or_path"].contains(&name.as_str()));
        let all =
            of_file.map(|rule| ("tokenizer", rule)).chain(of_config.map(|rule| ("tokenizer_config", rule)));
        rules.0.extend(
            all.map(|(file, (name, value))| (format!("{file}.{name}").into(), Value::Json(value.clone()))),
        );
    }
    rules
}
