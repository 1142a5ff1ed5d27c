//! The Tokens screen, and tokens on the other screens.

use crossterm::event::Event;
use serde_json::json;
use tenzr_tui::tui::drawing::theme::Colors;

use super::{CHATML, Folder, ids};
use crate::support::explorer::Explorer;
use crate::support::items;

#[test]
fn a_text_is_split_as_it_is_typed() {
    let folder = Folder::llama();
    let mut explorer = Explorer::open(&[&folder.path], 120, 24);
    // While a text is typed, these are letters and no commands.
    explorer.press("7 q1 Space the Enter 中");
    let count = items(&ids(&folder.path, "q1 the\n中")).len();
    explorer.shows(&format!("{count} tokens")).shows("Ġthe").shows("20 74 68 65");
    insta::assert_snapshot!("typed", explorer.screen());
    explorer.press("↑ Home x").shows("xq1 the").press("Ctrl-U").shows("Hello, world!");
    explorer.press("Esc 1").shows("embed_tokens");
}

#[test]
fn a_pasted_chat_is_laid_out_by_the_template() {
    let folder = Folder::llama().with_template(CHATML);
    let mut explorer = Explorer::open(&[&folder.path], 120, 30);
    explorer.press("7 Esc t").send(Event::Paste("system: a\rb\ruser: \u{1b}[2J".into()));
    let count = items(&ids(&folder.path, "<s>system\na\nb</s>\n<s>user\n\u{1b}[2J</s>\n")).len();
    explorer.settle().shows(&format!("{count} tokens")).shows("control").hides("\u{1b}");
    explorer.press("Esc p").shows("no special tokens").hides("control");
}

#[test]
fn two_models_stand_side_by_side_with_their_first_difference() {
    let (a, b) = (Folder::llama(), Folder::llama().rule("/normalizer", json!({"type": "Lowercase"})));
    let mut explorer = Explorer::open(&[&a.path, &b.path], 140, 30);
    explorer.press("7 a Space b").shows("Both models give the same tokens");
    explorer.press("Q").shows("is the first to differ: A has \"Q\"").shows("B has \"q\"");
}

#[test]
fn enter_on_a_token_goes_to_its_nearest_rows() {
    let folder = Folder::llama();
    let id = ids(&folder.path, " the")[0].as_u64().unwrap();
    let mut explorer = Explorer::open(&[&folder.path], 140, 30);
    explorer.press("7 Space the Esc Enter").shows(&format!("nearest to \" the\", row {id}"));
    explorer.press("Enter").shows(&format!("[{id}, 0]"));
    explorer.click("Rows").press("↓ n").hides(&format!("row {id} ")).shows("nearest to");
    explorer.press("Esc").shows("median norm").hides("nearest to");
}

#[test]
fn a_model_without_a_tokenizer_or_a_template_says_so() {
    let folder = Folder::llama();
    Explorer::open(&[&folder.path], 100, 24).press("7 Ctrl-T").shows("it has no chat template");
    std::fs::remove_file(folder.path.join("tokenizer.json")).unwrap();
    Explorer::open(&[&folder.path], 100, 24).press("7").shows("it has no tokenizer");
}

#[test]
fn metadata_highlights_a_template_and_reads_tokens_as_text() {
    let folder = Folder::llama().with_template(CHATML);
    let mut explorer = Explorer::open_in(Colors::Full, &[&folder.path], 140, 30);
    explorer.press("3 / chat_template Enter Tab z");
    let colours = ["{%", "endfor", "messages", "<s>"].map(|text| format!("{:?}", explorer.cell_of(text).fg));
    assert_eq!(std::collections::HashSet::from(colours).len(), 4);
    explorer.press("z Esc Esc / ggml.tokens Enter Tab / the Enter").shows("\" the\"  Ġthe");
}

#[test]
fn folders_with_only_a_tokenizer_open_on_every_screen() {
    let [a, b] = ["GPT2Tokenizer", "RobertaTokenizer"]
        .map(|class| Folder::new("bytes.json", "tokenizer.json", &json!({"tokenizer_class": class})));
    let mut explorer = Explorer::open(&[&a.path, &b.path], 140, 30);
    explorer.press("1 Enter Tab c Esc e Esc 2 3 4 5 6 7 a").shows("B has \"<s>\"");
    explorer.press("Esc Enter").shows("has no embedding");
}
