//! The texts and chats on which tokenizers and templates are tried.

use serde_json::{Value as Json, json};

use super::Vocabulary;
use super::chat::Chat;
use super::tokenizer::{LoadedTokenizer, Tokenizer};
use crate::checkpoint::companions::tokenizer::{SPACE_MARK, TokenKind};
use crate::format::metadata::Value;

/// How far llama.cpp can be expected to split a text as transformers does, given the right file.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Difficulty {
    /// One line of ASCII, which no usual normalizer changes.
    Simple,
    /// Every correct conversion of a `tokenizer.json` tokenizes such a text as transformers does.
    Ordinary,
    /// The text runs into a known limit of llama.cpp, which never normalizes, knows the case of ASCII letters only, and
    /// has its own rules for spaces at the start of a text and beside special tokens.
    Hard,
}

pub(super) struct Probe {
    pub text: String,
    pub difficulty: Difficulty,
}

const SIMPLE: &[&str] = &[
    "Hello world",
    "The quick brown fox jumps over the lazy dog.",
    "I'm sure they'll say it's what we've done, and HE'S right",
    "In 2024 it cost $1,234.56, or 7 times 1234567890",
    "call(a_b, [x], {y: z}); f(\"q\") != a.b->c <= 3 // ok?!",
    "camelCase HTTPServer snake_case mp3 x86_64 A1B2",
    "see https://example.org/a/b?c=d&e=f#g or mail me@example.org...",
];

const ORDINARY: &[&str] = &[
    "One line.\nThe next:\n\nA paragraph;\r\nand Windows",
    "name\tvalue\n(a)\t[b]\n/path\n",
    "Où est la crème brûlée? Größe, año, não, čeština, İstanbul",
    "Привет, мир! Ελληνικά",
    "中文和标点。日本語のテキスト、한국어 문장",
    "مرحبا بالعالم שלום עולם",
    "नमस्ते दुनिया สวัสดีชาวโลก",
    "Smile 🙂 🚀 → € ± “quoted” — done",
];

const HARD: &[&str] = &[
    " leading space",
    "trailing space ",
    "x =  1",
    "two  spaces,   three and    four",
    "def f(x):\n    if x:\n        return  1\n\t\treturn 22 \n",
    " ",
    "\n",
    "  \n \n\n\n   \t \t\t",
    "a                                   b",
    "cafe\u{301} A\u{30a} \u{1112}\u{1161}\u{11ab}",
    "ﬁne ｆｕｌｌ ① ½ x² ٣٤٥ …",
    "no\u{a0}break\u{3000}wide\u{200b}zero\u{feff}",
    "ÉCOLEÉcole привЕТмир 中A文b",
    "👨\u{200d}👩\u{200d}👧 🇫🇷 ❤\u{fe0f} 𝔘 \u{e000}",
    "'tis ''quoted'' !!!!!! ------- `code` ~~~",
    "bell\u{7} escape\u{1b}[0m",
    "a▁mark",
];

/// How many words are taken from a vocabulary, and how many of its added tokens.
const SAMPLED_WORDS: usize = 200;
const SAMPLED_ADDED: usize = 300;
/// The long text has this many copies of the simple ones, which is past the usual limits of truncation.
const COPIES: usize = 8;

/// The texts that hold no special token and are the same for every tokenizer.
pub(super) fn fixed() -> Vec<Probe> {
    let all = [(SIMPLE, Difficulty::Simple), (ORDINARY, Difficulty::Ordinary), (HARD, Difficulty::Hard)];
    let probes = all
        .into_iter()
        .flat_map(|(texts, difficulty)| texts.iter().map(move |&text| (text.into(), difficulty)));
    let long = (vec![SIMPLE.join(" "); COPIES].join(" "), Difficulty::Simple);
    probes.chain([long]).map(|(text, difficulty)| Probe { text, difficulty }).collect()
}

/// Returns probes made from a tokenizer's own special tokens, rules and vocabulary. The vocabulary is sampled, unless
/// `every_token` is set.
pub(super) fn of_tokenizer(tokenizer: &Tokenizer, vocabulary: &Vocabulary, every_token: bool) -> Vec<Probe> {
    let mut probes = Vec::new();
    let mut add = |text: String, difficulty| probes.push(Probe { text, difficulty });
    let added: Vec<(usize, &str)> = match &tokenizer.loader {
        LoadedTokenizer::Transformers(loaded) => {
            // A class adds its default tokens even where the model has none, and no conversion keeps those.
            let known = loaded.added.iter().filter(|token| token.id < vocabulary.len());
            known.map(|token| (token.id, &*token.content)).collect()
        }
        LoadedTokenizer::LlamaCpp(loaded) => {
            loaded.special.iter().map(|token| (token.id as usize, &*token.text)).collect()
        }
    };
    for &(id, token) in added.iter().step_by(added.len().div_ceil(SAMPLED_ADDED).max(1)) {
        let starts_with_space = token.starts_with(|letter: char| letter.is_whitespace() || letter == '▁');
        // llama.cpp makes some tokens special by their text alone, such as the `</s>` that Qwen has as a word.
        let is_unmarked = vocabulary.kind(id) == Some(TokenKind::Normal);
        add(
            token.into(),
            if starts_with_space || is_unmarked { Difficulty::Hard } else { Difficulty::Ordinary },
        );
        add(format!("a{token}b {token} c\n{token}\nd").replace(SPACE_MARK, " "), Difficulty::Hard);
    }
    for (_, rules) in &tokenizer.settings().0 {
        if let Value::Json(rules) = rules {
            literals(rules, &mut |literal| add(format!("a {literal} b{literal}c"), Difficulty::Hard));
        }
    }
    let step = if every_token { 1 } else { vocabulary.len().div_ceil(SAMPLED_WORDS).max(1) };
    let ids = (0..vocabulary.len())
        .rev()
        .step_by(step)
        .filter(|&id| vocabulary.kind(id).is_none_or(|kind| kind == TokenKind::Normal));
    let mut previous = String::new();
    for word in ids.filter_map(|id| String::from_utf8(vocabulary.bytes(id)?).ok()) {
        let letters = word.strip_prefix(' ').unwrap_or(&word);
        let is_word = !letters.is_empty() && letters.bytes().all(|byte| byte.is_ascii_lowercase());
        let difficulty = if is_word { Difficulty::Simple } else { Difficulty::Hard };
        // A text that starts with a space is a hard one, so something comes before it.
        add(if word.starts_with(' ') { format!("a{word}") } else { word.clone() }, difficulty);
        if !every_token {
            add(format!("{previous}{letters}"), Difficulty::Hard);
        }
        previous = letters.into();
    }
    probes
}

/// Calls `found` with each text that `rules` replace or split at.
fn literals(rules: &Json, found: &mut impl FnMut(&str)) {
    if let Some(text) = rules["pattern"]["String"].as_str().or(rules["delimiter"].as_str()) {
        found(text);
    }
    for list in ["normalizers", "pretokenizers"] {
        rules[list].as_array().into_iter().flatten().for_each(|step| literals(step, found));
    }
}

/// The answer in [`answered_chat`].
pub(super) const ANSWER: &str = "It is in Paris";
const QUESTION: (&str, &str) = ("user", "Where is the Louvre?");

/// The shortest chat that a template should lay out.
pub(super) fn simplest_chat() -> Chat {
    Chat::of_turns([QUESTION])
}

/// A question and its answer, as a model is trained on them.
pub(super) fn answered_chat() -> Chat {
    Chat::of_turns([QUESTION, ("assistant", ANSWER)]).finished()
}

/// A question whose content is a list of parts, one of them an image.
pub(super) fn chat_in_parts() -> Chat {
    let parts = json!([{"type": "image"}, {"type": "text", "text": QUESTION.1}]);
    simplest_chat().with("messages", json!([{"role": QUESTION.0, "content": parts}]))
}

/// Returns `chat` with one tool defined.
pub(super) fn with_tools(chat: Chat) -> Chat {
    let name = json!({"type": "string", "description": "Its name"});
    let parameters = json!({"type": "object", "properties": {"name": name}, "required": ["name"]});
    let function =
        json!({"name": "find_place", "description": "Finds a café or museum.", "parameters": parameters});
    chat.with("tools", json!([{"type": "function", "function": function}]))
}

/// Chats with and without a system turn and tools, each with a description.
pub(super) fn chats() -> Vec<(String, Chat)> {
    let system = ("system", "Answer briefly.");
    let later =
        [QUESTION, ("assistant", " <think>\nA museum.\n</think>\n\nIn Paris.\n"), ("user", " Où? <b>&\"\n")];
    let call = json!({"id": "call00001", "type": "function", "function": {"name": "find_place", "arguments": {"name": "Louvre"}}});
    let with_call = json!([
        {"role": QUESTION.0, "content": QUESTION.1},
        {"role": "assistant", "content": "", "reasoning_content": "Look it up.", "tool_calls": [call]},
        {"role": "tool", "name": "find_place", "tool_call_id": "call00001", "content": "Paris"},
    ]);
    let chats = [
        ("a question", simplest_chat()),
        ("a question and its answer", answered_chat()),
        ("a chat with a system turn", Chat::of_turns([system, QUESTION])),
        ("a chat of three turns", Chat::of_turns(later)),
        ("a chat with tools", with_tools(simplest_chat())),
        ("a chat with a system turn and tools", with_tools(Chat::of_turns([system, QUESTION]))),
        ("a chat with a call of a tool", with_tools(simplest_chat().with("messages", with_call))),
        ("a question about an image", chat_in_parts()),
    ];
    chats.into_iter().map(|(description, chat)| (description.into(), chat)).collect()
}
