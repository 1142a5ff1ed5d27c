//! What llama.cpp needs of a GGUF's tokenizer before it loads the model.

use foldhash::HashSet;

use crate::checkpoint::companions::tokenizer::{key, model};
use crate::format::{Code, Metadata, Problem, quotable};

/// For a model that takes ids, and no text.
const WITHOUT_TOKENS: &[&str] = &["none", "no_vocab"];
#[rustfmt::skip]
const KINDS: &[&str] = &[
    model::BYTE_PAIRS, model::SENTENCEPIECE, model::UNIGRAM, model::WORD_PIECES, "gemma4", "hybriddna", "plamo2",
    "plamo3", "rwkv", "test", "whitespace",
];
/// Its merges follow from the order of its tokens.
const WITHOUT_MERGES: &str = "kimi-k2";

/// llama.cpp gains one of these every few weeks, so any other is only worth a warning.
#[rustfmt::skip]
const PRE_TOKENIZERS: &[&str] = &[
    "a.x-4.0", "afmoe", "bailingmoe", "bailingmoe2", "bloom", "chameleon", "chatglm-bpe", "codeshell",
    "cohere2moe", "command-r", "dbrx", "deepseek-coder", "deepseek-llm", "deepseek-r1-qwen", "deepseek-v3",
    "default", "domyn-edge", "domyn-small", "exaone", "exaone-moe", "exaone4", "f2llmv2", "falcon",
    "falcon-h1", "falcon3", "flint", "gemma4", "gigachat", "glm4", "glm5", "gpt-2", "gpt-4o", "gpt3-finnish",
    "granite-docling", "granite-embed-multi-311m", "granite-embed-multi-97m", "grok-2", "hunyuan",
    "hunyuan-dense", "hy_v4", "inkling2", "jais", "jais-2", "jina-de", "jina-es", "jina-v1-en",
    "jina-v2-code", "jina-v2-de", "jina-v2-es", "jina-v5-nano", "joyai-llm", "k2-horizon", "kanana2",
    "kimi-k2", "kormo", "laguna", "lfm2", "llada-moe", "llama-bpe", "llama-v3", "llama3", "llama4", "megrez",
    "mellum", "mellum2", "midm-2.0", "minerva-7b", "minicpm5", "minimax-m2", "mmbert", "modern-bert", "mpt",
    "nemotron-3.5-embed", "olmo", "phi-2", "pixtral", "poro-chat", "qwen2", "qwen35", "refact", "roberta-bpe",
    "sarvam-moe", "seed-coder", "smaug-bpe", "smollm", "solar-open", "soprano", "spark2_5", "stablelm2",
    "starcoder", "superbpe", "talkie", "tekken", "tekken-num3", "tiny_aya", "trillion", "ufakzeka", "viking",
    "whitespace", "youtu", "zonos3",
];

/// A model that `must_have_one` is known to be for llama.cpp. Others may keep their tokenizer elsewhere.
pub fn gguf_loading_problems(keys: &Metadata, must_have_one: bool) -> Vec<Problem> {
    let lacks = |key: &str| mismatch(format!("it lacks the key {key}"));
    let tokens = keys.array(key::TOKENS);
    let kind = match keys.text(key::MODEL) {
        Some(kind) if !WITHOUT_TOKENS.contains(&kind) => kind,
        None if must_have_one || tokens.is_some() => return vec![lacks(key::MODEL)],
        _ => return Vec::new(),
    };
    let Some(tokens) = tokens else { return vec![lacks(key::TOKENS)] };
    let mut problems = Vec::new();
    if !KINDS.contains(&kind) {
        problems.push(unknown_name(key::MODEL, kind));
    }
    if kind == model::BYTE_PAIRS {
        let splitting = keys.text(key::PRE).filter(|name| !name.is_empty());
        if keys.array(key::MERGES).is_none() && splitting != Some(WITHOUT_MERGES) {
            problems.push(lacks(key::MERGES));
        }
        if let Some(name) = splitting.filter(|name| !PRE_TOKENIZERS.contains(name)) {
            problems.push(unknown_name(key::PRE, name));
        }
    }
    let mut seen = HashSet::default();
    // llama.cpp gives each empty token a text of its own.
    if let Some(id) = tokens.texts().position(|text| !text.is_empty() && !seen.insert(text)) {
        let text = tokens.text(id).unwrap_or_default();
        problems
            .push(mismatch(format!("token {id} repeats `{}`, on which llama.cpp aborts", quotable(&text))));
    }
    problems
}

fn mismatch(message: String) -> Problem {
    Problem::error(Code::ModelMismatch, message)
}

fn unknown_name(key: &str, name: &str) -> Problem {
    Problem::warning(
        Code::Unloadable,
        format!("{key} is `{}`, and llama.cpp refuses a name that it does not know", quotable(name)),
    )
}
