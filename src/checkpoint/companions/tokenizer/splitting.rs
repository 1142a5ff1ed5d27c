//! How a tokenizer splits text before merging, and llama.cpp's name for each way that it has built in.

use serde_json::Value as Json;

use super::fast::Fast;
use super::vocabulary::Vocabulary;
use super::{Files, model};
use crate::error::{Result, bail};
use crate::human;

const GPT_2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const DIGIT: &str = r"\p{N}";
const DIGITS: &str = r"\p{N}+";
/// Stands for the step that keeps each run of punctuation together.
const PUNCTUATION: &str = "punctuation";
const BLOOM: &str = r" ?[^(\s|[.,!?…。，、।۔،])]+";
const LLAMA_3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const QWEN_2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const QWEN_3_5: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const SEED_CODER: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1}",
    r"| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const GPT_4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const DEEPSEEK_3: &str = concat!(
    r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"##,
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);

/// The patterns that split a text, in order, and the names under which llama.cpp does the same. The first name
/// is the one that is written. A way without patterns is known only to differ from the others.
#[rustfmt::skip]
const WAYS: &[(&[&str], &[&str])] = &[
    (&[GPT_2], &[
        "gpt-2", "phi-2", "mpt", "olmo", "jais", "trillion", "granite-docling", "jina-es", "jina-de", "gigachat",
        "jina-v2-es", "jina-v2-de", "a.x-4.0", "mellum", "modern-bert", "jina-v1-en", "jina-v2-code",
        "roberta-bpe", "exaone4",
    ]),
    (&[DIGIT, GPT_2], &["smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"]),
    (&[LLAMA_3], &[
        "llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano", "lfm2", "dbrx",
        "smaug-bpe", "chatglm-bpe", "glm4", "glm5",
    ]),
    (&[QWEN_2], &[
        "qwen2", "deepseek-r1-qwen", "kormo", "f2llmv2", "domyn-edge", "megrez", "stablelm2", "hunyuan",
        "solar-open",
    ]),
    (&[QWEN_3_5], &["qwen35"]),
    (&[SEED_CODER], &["seed-coder"]),
    (&[TEKKEN], &["tekken", "pixtral", "nemotron-3.5-embed"]),
    (&[GPT_4O], &["gpt-4o", "llama4", "kanana2", "talkie", "inkling2", "minimax-m2"]),
    (&[r"\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+", DEEPSEEK_3], &["deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"]),
    (&[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\u{d7ff}]+", DIGIT], &["deepseek-coder"]),
    (&[PUNCTUATION, GPT_2, DIGITS, "[0-9][0-9][0-9]"], &["falcon"]),
    (&[BLOOM], &["bloom", "poro-chat", "gpt3-finnish"]),
    (&[BLOOM, DIGIT], &["viking"]),
    (&[], &["deepseek-llm"]),
    (&[], &["default"]),
];

/// The first of the names that split text as `name` does. `None` for a name that is not known.
pub fn usual_name(name: &str) -> Option<&'static str> {
    WAYS.iter().find(|(_, names)| names.contains(&name)).map(|(_, names)| names[0])
}

/// llama.cpp's name for the splitting of this tokenizer, or why it has none.
pub(super) fn name(vocabulary: &Vocabulary, files: &Files, adds_bos: bool) -> Result<&'static str> {
    match vocabulary.model {
        model::BYTE_PAIRS if is_told_to_add_space(files) => bail!(
            "its tokenizer_config.json has a space put before the text, which llama.cpp does not do for BPE"
        ),
        model::BYTE_PAIRS if files.fast.is_read() => by_rules(&files.fast, adds_bos),
        model::BYTE_PAIRS => by_class(files),
        model::SENTENCEPIECE if vocabulary.training.is_some() => Ok("default"),
        model::SENTENCEPIECE => check_sentencepiece(&files.fast).map(|()| "default"),
        model::UNIGRAM | model::WORD_PIECES => Ok("default"),
        _ => bail!("its tokenizer is neither byte-level BPE nor SentencePiece"),
    }
}

/// The setting overrules `tokenizer.json` where that has a lone step to set it on, and in the classes that
/// bring their own steps.
fn is_told_to_add_space(files: &Files) -> bool {
    let heeds_it = files.fast.pre_tokenizer["type"] == "ByteLevel" || by_class(files).is_ok();
    files.config["add_prefix_space"] == true && heeds_it
}

fn by_rules(fast: &Fast, adds_bos: bool) -> Result<&'static str> {
    if let Some(step) = fast.normalizers().find(|step| step["type"] != "NFC") {
        bail!("llama.cpp does not have the normalizer of its tokenizer.json: {}", brief(step));
    }
    let algorithm = fast.model.as_ref();
    let marks = algorithm.into_iter().flat_map(|it| [&it.continuing_subword_prefix, &it.end_of_word_suffix]);
    if let Some(mark) = marks.flatten().find(|mark| !mark.is_empty()) {
        bail!("its tokenizer.json marks the parts of words with `{mark}`, which llama.cpp does not");
    }
    let mut patterns = Vec::new();
    for step in fast.pre_tokenizers() {
        patterns.extend(pattern(step)?);
    }
    let Some((_, names)) = WAYS.iter().find(|(known, _)| !known.is_empty() && *known == patterns) else {
        bail!("the pre-tokenizer of its tokenizer.json is not a known one: {}", brief(&fast.pre_tokenizer));
    };
    // Under Llama 3's name llama.cpp also takes a word that is a token whole, whatever the merges say. Its
    // early files did not ask for that, and are told by their BOS.
    let takes_whole_words = algorithm.is_some_and(|it| it.ignore_merges == Some(true));
    if names[0] == "llama-bpe" && !takes_whole_words && !adds_bos {
        return Ok("dbrx");
    }
    Ok(names[0])
}

/// The pattern by which `step` splits, if it splits at all.
fn pattern(step: &Json) -> Result<Option<String>> {
    let keeps_matches =
        step["behavior"] == "Isolated" || step["behavior"] == "Removed" && step["invert"] == true;
    let pattern = match (step["type"].as_str(), step["pattern"]["Regex"].as_str()) {
        (Some("ByteLevel"), _) if step["add_prefix_space"] == true => {
            bail!("its pre-tokenizer puts a space before the text, which llama.cpp does not do for BPE")
        }
        (Some("ByteLevel"), _) if step["use_regex"] == false => return Ok(None),
        (Some("ByteLevel"), _) => GPT_2,
        (Some("Digits"), _) if step["individual_digits"] == true => DIGIT,
        (Some("Digits"), _) => DIGITS,
        (Some("Punctuation"), _) if step["behavior"] == "Contiguous" => PUNCTUATION,
        (Some("Split"), Some(pattern)) if keeps_matches => pattern,
        _ => bail!("the pre-tokenizer of its tokenizer.json is not a known one: {}", brief(step)),
    };
    Ok(Some(pattern.replace('\r', r"\r").replace('\n', r"\n")))
}

/// Beside `vocab.json` and `merges.txt`, the rules are in the code of a class.
fn by_class(files: &Files) -> Result<&'static str> {
    let class = files.config["tokenizer_class"].as_str().or(files.model_config["model_type"].as_str());
    match class.unwrap_or_default().trim_end_matches("Fast") {
        "GPT2Tokenizer" | "gpt2" => Ok("gpt-2"),
        "Qwen2Tokenizer" | "qwen2" | "qwen2_moe" | "qwen3" | "qwen3_moe" => Ok("qwen2"),
        _ => bail!("it has no tokenizer.json, and how its tokenizer's class splits text is not known"),
    }
}

/// llama.cpp marks spaces and merges, and does nothing else.
fn check_sentencepiece(fast: &Fast) -> Result<()> {
    let only_marks_spaces = |step: &&Json| match step["type"].as_str() {
        Some("Prepend" | "Metaspace") => true,
        Some("Replace" | "Split") => step["pattern"]["String"] == " ",
        _ => false,
    };
    match fast.normalizers().chain(fast.pre_tokenizers()).find(|step| !only_marks_spaces(step)) {
        Some(step) => bail!("llama.cpp does not have this step of its tokenizer.json: {}", brief(step)),
        None => Ok(()),
    }
}

fn brief(rules: &Json) -> String {
    human::truncate(&rules.to_string(), 300).into()
}

/// Whether llama.cpp starts each text with BOS under this name, unless a key says otherwise.
#[rustfmt::skip]
pub fn turns_bos_on(name: &str) -> bool {
    [
        "llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano", "lfm2", "tekken",
        "pixtral", "tekken-num3", "chameleon", "nemotron-3.5-embed",
    ]
    .contains(&name)
}
