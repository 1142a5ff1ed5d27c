//! A text or a chat, split into tokens as it is typed, by one model or by two side by side.

mod editor;
mod splitting;
mod view;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crossterm::event::Event;
use ratatui::layout::Rect;

use super::screen::{Intent, Screen, ScreenInfo, ScreenScope, UpdateContext, ViewContext};
use crate::checkpoint::Checkpoint;
use crate::description::Description;
use crate::display::human;
use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Motion, Pane, ScreenCommand};
use crate::tui::events::keymap::{Section, bind};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::workspace::Workspace;
use editor::Editor;
use splitting::{ModelPane, SplitText, TypedText};

/// What is split until something is typed.
const EXAMPLE_TEXT: &str = "Hello, world! In 2024, naïve code() and Ελληνικά cost tokens too.";
const EXAMPLE_CHAT: &str = "system: Answer briefly.\nuser: Where is the Louvre?";

pub static INFO: ScreenInfo = ScreenInfo {
    name: "Tokens",
    help: "split a text or a chat into tokens",
    scope: ScreenScope::Model,
    keys: &[&KEYS, &TYPING_KEYS],
    make: |_| Box::new(TokensScreen { is_typing: true, ..TokensScreen::default() }),
};

#[rustfmt::skip]
static KEYS: Section = Section { title: "Tokens", bindings: &[
    bind("e Tab", Action::own(&TokensAction::Type), "edit", "type or paste the text"),
    bind("Enter", Action::Enter, "embedding", "go to the token's row of the embedding, with its nearest tokens"),
    bind("t Ctrl-T", Action::own(&TokensAction::ToggleChat), "text/chat", "split the text as it is, or lay it out as a chat"),
    bind("p", Action::own(&TokensAction::TogglePlain), "plain", "add and recognize special tokens, or not"),
    bind("f", Action::own(&TokensAction::FirstDifference), "", "to the first token in which two models differ"),
    bind("b", Action::own(&TokensAction::OtherSide), "", "to the other model's tokens"),
    bind("Y", Action::own(&TokensAction::CopyIds), "", "copy all ids"),
]};

#[rustfmt::skip]
static TYPING_KEYS: Section = Section { title: "Typing a prompt", bindings: &[
    bind("Esc Tab", Action::own(&TokensAction::StopTyping), "to the tokens and the other keys", "stop typing, and go to the tokens"),
    bind("Ctrl-T", Action::own(&TokensAction::ToggleChat), "text/chat", "split the text as it is, or lay it out as a chat"),
    bind("Enter", Action::own(&TokensAction::NewLine), "", "start a new line"),
    bind("Ctrl-U", Action::own(&TokensAction::Clear), "clear", "delete the whole text"),
]};

#[derive(Clone, Copy)]
enum TokensAction {
    Type,
    StopTyping,
    /// Stops typing, and goes to the tokens of this side.
    Browse(usize),
    OtherSide,
    NewLine,
    Clear,
    ToggleChat,
    ReadAsChat(bool),
    TogglePlain,
    FirstDifference,
    CopyIds,
}

impl ScreenCommand for TokensAction {}

#[derive(Default)]
struct TokensScreen {
    editor: Editor,
    is_typing: bool,
    prompt: TypedText,
    /// A number that changes whenever the prompt or the models do. It is part of the key of the query.
    revision: u64,
    /// The current model, or the two that stand side by side.
    models: Vec<Arc<ModelPane>>,
    /// The index, among the shown models, of the one whose tokens have the focus.
    side: usize,
    cursor: Cursor,
}

impl Screen for TokensScreen {
    fn sync(&mut self, workspace: &Workspace) {
        let wanted = side_by_side(workspace);
        if !wanted.iter().map(|model| model.id).eq(self.models.iter().map(|model| model.checkpoint.id)) {
            let known = |id| self.models.iter().find(|model| model.checkpoint.id == id).cloned();
            let model = |checkpoint: Arc<Checkpoint>| {
                known(checkpoint.id).unwrap_or_else(|| ModelPane::new(checkpoint).into())
            };
            self.models = wanted.into_iter().map(model).collect();
            self.revise();
        }
        self.side = self.side.min(self.shown_models().len().saturating_sub(1));
    }

    fn keys(&self) -> Vec<&'static Section> {
        vec![if self.is_typing { &TYPING_KEYS } else { &KEYS }]
    }

    fn is_typing(&self) -> bool {
        self.is_typing
    }

    fn take_text(&mut self, event: &Event, context: &mut UpdateContext) {
        match event {
            Event::Paste(text) => {
                self.is_typing = true;
                // Terminals send a line break as a carriage return.
                if !self.editor.insert(&text.replace("\r\n", "\n").replace('\r', "\n")) {
                    let limit = human::bytes(editor::MOST_BYTES as u64);
                    context.say(
                        format!("The text was cut at {limit}; `tokenize --file` takes a longer one"),
                        theme::WARNING,
                    );
                }
            }
            _ => self.editor.press(event),
        }
        self.revise();
    }

    fn act(&mut self, action: Action, context: &mut UpdateContext) {
        let len = self.split().map_or(0, |split| split.tokens.len());
        match (action.as_own(), action) {
            (Some(command), _) => self.run(command, context),
            (None, Action::Enter) => self.go_to_embedding(context),
            (None, Action::Move(Motion::Left)) => {
                self.cursor.apply(Action::Move(Motion::Up), context.pane_size.rows, len)
            }
            (None, Action::Move(Motion::Right)) => {
                self.cursor.apply(Action::Move(Motion::Down), context.pane_size.rows, len)
            }
            (None, _) => self.cursor.apply(action, context.pane_size.rows, len),
        }
    }

    fn text_under_cursor(&self, _: &Workspace, _: Pane) -> Option<String> {
        let split = self.split()?;
        Some(split.tokens.get(self.place_in(&split))?.stored.clone())
    }

    fn draw(&self, context: &ViewContext, canvas: &mut Canvas, area: Rect) {
        self.draw_all(canvas, area, context.is_enlarged);
    }
}

impl TokensScreen {
    fn run(&mut self, command: TokensAction, context: &mut UpdateContext) {
        match command {
            TokensAction::Type => self.is_typing = true,
            TokensAction::StopTyping => self.stop_typing(self.side),
            TokensAction::Browse(side) => self.stop_typing(side),
            TokensAction::OtherSide => self.side = (self.side + 1) % self.shown_models().len().max(1),
            TokensAction::NewLine => _ = self.editor.insert("\n"),
            TokensAction::Clear => self.editor = Editor::default(),
            TokensAction::ToggleChat => self.prompt.is_chat ^= true,
            TokensAction::ReadAsChat(is_chat) => self.prompt.is_chat = is_chat,
            TokensAction::TogglePlain => self.prompt.is_plain ^= true,
            TokensAction::FirstDifference => self.cursor.at = self.difference().unwrap_or(self.cursor.at),
            TokensAction::CopyIds => {
                let ids =
                    self.split().map(|split| split.tokens.iter().map(|token| token.id).collect::<Vec<_>>());
                context.intents.extend(ids.map(|ids| Intent::Copy(format!("{ids:?}"))));
            }
        }
        self.revise();
    }

    /// Stops typing and gives the focus to the tokens of `side`. The cursor stays on the token that it was following.
    fn stop_typing(&mut self, side: usize) {
        self.side = side;
        self.cursor.at = self.split().map_or(0, |split| self.place_in(&split));
        self.is_typing = false;
    }

    fn example(&self) -> &'static str {
        if self.prompt.is_chat { EXAMPLE_CHAT } else { EXAMPLE_TEXT }
    }

    /// Copies the editor's text to the prompt and takes a new revision, so that it is split again.
    fn revise(&mut self) {
        // Answers are kept by revision, so no two screens may use the same one.
        static REVISIONS: AtomicU64 = AtomicU64::new(0);
        self.revision = REVISIONS.fetch_add(1, Ordering::Relaxed);
        self.prompt.text =
            if self.editor.text().is_empty() { self.example() } else { self.editor.text() }.into();
    }

    /// Returns the models to show. One without a tokenizer is left out, unless none has one.
    fn shown_models(&self) -> Vec<&ModelPane> {
        let all = self.models.iter().map(|model| &**model);
        let with_tokenizer: Vec<&ModelPane> = all.clone().filter(|model| !model.lacks_tokenizer()).collect();
        if with_tokenizer.is_empty() { all.take(1).collect() } else { with_tokenizer }
    }

    /// Returns the tokens of the side that has the focus, once they are known.
    fn split(&self) -> Option<Arc<SplitText>> {
        self.shown_models().get(self.side)?.split()?.ok()
    }

    fn both_splits(&self) -> Option<[Arc<SplitText>; 2]> {
        let [a, b] = self.shown_models()[..] else { return None };
        Some([a.split()?.ok()?, b.split()?.ok()?])
    }

    fn difference(&self) -> Option<usize> {
        let [a, b] = self.both_splits()?;
        splitting::first_difference([&a, &b])
    }

    /// Returns the index of the token under the cursor. While typing, it is estimated from how far the caret is into
    /// the text.
    fn place_in(&self, split: &SplitText) -> usize {
        let typed = self.editor.text().len();
        let place = match self.is_typing {
            true => (split.tokens.len() * self.editor.caret()).checked_div(typed).unwrap_or(0),
            false => self.cursor.at,
        };
        place.min(split.tokens.len().saturating_sub(1))
    }

    fn go_to_embedding(&self, context: &mut UpdateContext) {
        let (Some(split), Some(model)) = (self.split(), self.shown_models().get(self.side).copied()) else {
            return;
        };
        let Some(token) = split.tokens.get(self.place_in(&split)) else { return };
        let checkpoint = &model.checkpoint;
        let place = context.workspace.models().iter().position(|open| open.checkpoint.id == checkpoint.id);
        let (Some(place), Some(entry)) = (place, Description::of(checkpoint).embedding(checkpoint)) else {
            return context
                .say(format!("{} has no embedding that is known as one", checkpoint.title), theme::WARNING);
        };
        if checkpoint.entries[entry].shape.first().is_none_or(|&rows| u64::from(token.id) >= rows) {
            return context.say(format!("The embedding has no row for token {}", token.id), theme::WARNING);
        }
        context.workspace.go_to(place);
        context.workspace.model_mut().wanted = Some(entry);
        context.intents.push(Intent::ShowNearestRows(token.id.into()));
    }
}

/// Returns the two models that are being compared if the current one is among them, and otherwise it and the next one
/// open.
fn side_by_side(workspace: &Workspace) -> Vec<Arc<Checkpoint>> {
    let current = &workspace.model().checkpoint;
    let is_open =
        |side: &Arc<Checkpoint>| workspace.models().iter().any(|model| model.checkpoint.id == side.id);
    if let Some(sides @ [a, b]) = workspace.compared.as_ref().map(|compared| &compared.comparison.sides)
        && a.id != b.id
        && sides.iter().all(is_open)
        && sides.iter().any(|side| side.id == current.id)
    {
        return sides.to_vec();
    }
    [current].into_iter().chain(workspace.others().next()).cloned().collect()
}
