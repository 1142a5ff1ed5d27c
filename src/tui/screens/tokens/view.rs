//! Draws the prompt, and below it each model's tokens: as coloured running text, and as a table.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::splitting::{ModelPane, ShownToken, SplitText, Splitting};
use super::{TokensAction, TokensScreen};
use crate::checkpoint::companions::tokenizer::TokenKind;
use crate::display::human;
use crate::display::palette::Rgb;
use crate::engine::Answer;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme::{self, Colors};
use crate::tui::events::action::{Action, Pane};
use crate::tui::widgets::table::{Column, Table};

/// The backgrounds that tokens take in turn. White text reads on each, in a light terminal as in a dark one.
const TINTS: [Rgb; 5] = [[86, 66, 140], [32, 104, 76], [128, 84, 28], [26, 96, 118], [122, 56, 98]];
const SPECIAL_TINT: Rgb = [70, 76, 90];
const DIFFERENT_TINT: Rgb = [196, 44, 52];
const UNDER_CURSOR: Style = Style::new().add_modifier(Modifier::REVERSED);
/// From this width on, a model's table stands beside its running text.
const WIDE: u16 = 110;

impl TokensScreen {
    pub(super) fn draw_all(&self, canvas: &mut Canvas, mut area: Rect, is_enlarged: bool) {
        for model in &self.models {
            let query =
                Splitting { model: model.clone(), prompt: self.prompt.clone(), revision: self.revision };
            if let Answer::Failed(cause) = canvas.ask(query) {
                return canvas.note(area, &cause.to_string(), theme::BAD);
            }
        }
        if !is_enlarged || self.is_typing {
            self.draw_prompt(canvas, &mut area);
        }
        let models = self.shown_models();
        if models.len() == 2 {
            canvas.leave_pane();
            canvas.line(area.cut_top(1), self.verdict());
        }
        let width = area.width.div_ceil(models.len().max(1) as u16);
        for (side, model) in models.iter().enumerate() {
            self.draw_model(canvas, area.cut_left(width), model, side);
        }
    }

    fn draw_prompt(&self, canvas: &mut Canvas, area: &mut Rect) {
        let rows = self.editor.rows(area.width.saturating_sub(4));
        let lines = if self.editor.text().is_empty() { self.example().lines().count() } else { rows.len() };
        let own = area.cut_top(2 + lines.min(usize::from(area.height / 4).max(1)) as u16);
        let tabs = [
            ("Text".into(), Action::own(&TokensAction::ReadAsChat(false)), !self.prompt.is_chat),
            ("Chat".into(), Action::own(&TokensAction::ReadAsChat(true)), self.prompt.is_chat),
        ];
        let title = match (self.prompt.is_chat, self.is_typing) {
            (true, _) => "Start a line with system:, user: or assistant:",
            (false, true) => "Type or paste a text",
            (false, false) => "Prompt",
        };
        // Whichever pane takes the keys is drawn as the one with the focus.
        let inner = canvas.pane(own, if self.is_typing { Pane::List } else { Pane::Detail }, title, &tabs);
        self.editor.draw(canvas, inner, &rows, self.example(), self.is_typing);
        canvas.clickable(inner, Action::own(&TokensAction::Type));
    }

    /// Returns a line that says whether the two models agree, or where they first differ.
    fn verdict(&self) -> Line<'static> {
        let Some([a, b]) = self.both_splits() else { return Line::default() };
        let Some(place) = self.difference() else {
            return Line::styled(" ✔ Both models give the same tokens", theme::GOOD);
        };
        let name = |split: &SplitText| match split.tokens.get(place) {
            Some(token) => format!("\"{}\" ({})", token.text, token.id),
            None => "no more".into(),
        };
        let has_other_ids = a.tokens.iter().zip(&b.tokens).take(place).any(|(a, b)| a.id != b.id);
        let headline = match has_other_ids {
            true => format!(" ✖ The ids differ, and token {} is the first with another text: ", place + 1),
            false => format!(" ✖ Token {} is the first to differ: ", place + 1),
        };
        Line::from(vec![
            Span::styled(headline, theme::BAD),
            Span::styled(format!("A has {}", name(&a)), theme::ACCENT),
            ", ".into(),
            Span::styled(format!("B has {}", name(&b)), theme::SECOND),
        ])
    }

    fn draw_model(&self, canvas: &mut Canvas, area: Rect, model: &ModelPane, side: usize) {
        let is_active = !self.is_typing && side == self.side;
        let letter = if std::ptr::eq(model, &*self.models[0]) { "A" } else { "B" };
        let title = match self.shown_models()[..] {
            [a, b] if a.checkpoint.title == b.checkpoint.title => {
                format!("{letter} {}", model.checkpoint.address().display())
            }
            _ if self.models.len() > 1 => format!("{letter} {}", model.checkpoint.title),
            _ => "Tokens".into(),
        };
        let area = canvas.pane(area, if is_active { Pane::List } else { Pane::Detail }, &title, &[]);
        match model.split() {
            None => canvas.note(area, "reading its tokenizer…", theme::DIM),
            Some(Err(cause)) => {
                canvas.note(area, &format!("{}: {cause}", model.checkpoint.title), theme::WARNING)
            }
            Some(Ok(split)) => self.draw_split(canvas, area, &split),
        }
        if !is_active {
            canvas.clickable(area, Action::own([&TokensAction::Browse(0), &TokensAction::Browse(1)][side]));
        }
    }

    fn draw_split(&self, canvas: &mut Canvas, mut area: Rect, split: &SplitText) {
        let width = area.width.into();
        canvas.line(area.cut_top(1), self.counts(split, width));
        let is_tall = area.height > 14;
        area.cut_top(is_tall.into());
        let at = self.place_in(split);
        if let Some(token) = split.tokens.get(at) {
            canvas.line(area.cut_bottom(1), details(token));
            area.cut_bottom(is_tall.into());
        }
        let beside = (area.width >= WIDE).then(|| area.cut_right(area.width / 2));
        let width = area.width.saturating_sub(if beside.is_some() { 3 } else { 0 });
        let rows = rows(&split.tokens, width.into(), gap(canvas).width());
        // It grows in steps, so that the table seldom moves while a text is typed.
        let height = (rows.len() + 1).next_multiple_of(4).min((area.height / 2).into());
        let text = Rect { width, ..if beside.is_some() { area } else { area.cut_top(height as u16) } };
        self.draw_running_text(canvas, text, split, &rows, at);
        self.draw_table(canvas, beside.unwrap_or(area), split, at);
    }

    /// Returns the number of tokens, and as many other facts as fit in `width`.
    fn counts(&self, split: &SplitText, width: usize) -> Line<'static> {
        let facts = [
            self.prompt.is_plain.then(|| "no special tokens".into()),
            Some(human::counted(split.characters, "character")),
            Some(format!("as {} splits it", split.program)),
        ];
        let mut line = Line::from(Span::styled(human::counted(split.tokens.len(), "token"), theme::STRONG));
        for fact in facts.into_iter().flatten().map(|fact: String| format!(" · {fact}")) {
            if line.width() + fact.width() <= width {
                line.push_span(Span::styled(fact, theme::DIM));
            }
        }
        line
    }

    fn draw_running_text(
        &self,
        canvas: &mut Canvas,
        mut area: Rect,
        split: &SplitText,
        rows: &[Range<usize>],
        at: usize,
    ) {
        let gap = gap(canvas);
        let row_of_cursor = rows.iter().position(|row| row.contains(&at)).unwrap_or(0);
        let page = usize::from(area.height);
        let top = row_of_cursor.saturating_sub(page / 2).min(rows.len().saturating_sub(page));
        let difference = self.difference();
        for row in rows.iter().skip(top).take(page) {
            let mut line = area.cut_top(1);
            for place in row.clone() {
                let token = &split.tokens[place];
                let own = line.cut_left(shown(token).width().min(line.width.into()) as u16);
                canvas.line(own, Span::styled(shown(token), style(token, place, difference == Some(place))));
                canvas.line(line.cut_left(gap.width() as u16), Span::styled(gap, theme::DIM));
                canvas.clickable(own, Action::Pick(place as u64));
                if place == at && !self.is_typing {
                    canvas.tint(own, UNDER_CURSOR);
                }
            }
        }
    }

    fn draw_table(&self, canvas: &mut Canvas, area: Rect, split: &SplitText, at: usize) {
        let columns = [
            Column::number("#", split.tokens.len().to_string().len() as u16, 5),
            Column::number("id", 6, 1),
            Column::text("token", 10, 0),
            Column::text("stored as", 13, 4),
            Column::text("bytes", 14, 3),
            Column::text("type", 7, 2),
        ];
        let mut cursor = self.cursor;
        cursor.at = at;
        let difference = self.difference();
        let table = Table { columns: &columns, len: split.tokens.len(), cursor: Some(cursor), sorted: None };
        table.draw(canvas, area, |place, column, width| {
            let token = &split.tokens[place];
            let (text, style) = match column {
                0 => ((place + 1).to_string(), theme::DIM),
                1 => {
                    (token.id.to_string(), if difference == Some(place) { theme::BAD } else { theme::PLAIN })
                }
                2 => (format!("\"{}\"", token.text), theme::STRONG),
                3 => (human::printable(&token.stored).into(), theme::DIM),
                4 => (hex(token), theme::DIM),
                _ if token.kind == Some(TokenKind::UserDefined) => ("added".into(), theme::PLAIN),
                _ => (
                    token.kind.map_or("", TokenKind::name).into(),
                    if is_special(token) { theme::PLAIN } else { theme::DIM },
                ),
            };
            Line::styled(human::truncate(&text, width).into_owned(), style)
        });
    }
}

/// Returns a line with all that is known of a token, since the table may show only a part.
fn details(token: &ShownToken) -> Line<'static> {
    let kind = token.kind.map_or("", TokenKind::name);
    Line::from(vec![
        Span::styled(format!("{} \"{}\"", token.id, token.text), theme::STRONG),
        Span::styled(format!("  {}  {kind}  {}", token.stored, hex(token)), theme::DIM),
    ])
}

fn hex(token: &ShownToken) -> String {
    human::joined(token.bytes.iter().map(|byte| format!("{byte:02x}")), " ")
}

/// Returns the separator after each token: a bar on a terminal without colours, and otherwise nothing.
fn gap(canvas: &Canvas) -> &'static str {
    if canvas.colors == Colors::None { "│" } else { "" }
}

fn is_special(token: &ShownToken) -> bool {
    matches!(token.kind, Some(TokenKind::Control | TokenKind::Unknown))
}

/// Returns the text to draw for a token. One of no width, such as a lone combining mark, gets a dotted circle.
fn shown(token: &ShownToken) -> String {
    if token.text.width() == 0 { format!("◌{}", token.text) } else { token.text.clone() }
}

fn style(token: &ShownToken, place: usize, is_first_difference: bool) -> Style {
    let tint = match token {
        _ if is_first_difference => DIFFERENT_TINT,
        special if is_special(special) => SPECIAL_TINT,
        _ => TINTS[place % TINTS.len()],
    };
    let style = Style::new().fg(theme::color(theme::WHITE)).bg(theme::color(tint));
    if is_first_difference { style.bold().underlined() } else { style }
}

/// Returns the tokens of each row of running text. A row ends after a line break, or before a token that does not fit.
fn rows(tokens: &[ShownToken], width: usize, gap: usize) -> Vec<Range<usize>> {
    let mut rows = Vec::new();
    let (mut start, mut used) = (0, 0);
    for (place, token) in tokens.iter().enumerate() {
        let columns = token.text.width().max(1) + gap;
        let follows_line_break = place > 0 && tokens[place - 1].bytes.contains(&b'\n');
        if place > start && (used + columns > width || follows_line_break) {
            rows.push(start..place);
            (start, used) = (place, 0);
        }
        used += columns;
    }
    rows.push(start..tokens.len());
    rows
}
