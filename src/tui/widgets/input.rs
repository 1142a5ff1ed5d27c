//! One line of text that is being typed.

use crossterm::event::Event;
use ratatui::layout::Rect;
use ratatui::text::Span;
pub use tui_input::Input;
use tui_input::InputRequest;
use tui_input::backend::crossterm::to_input_request;
use unicode_width::UnicodeWidthChar;

use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;

pub fn inserts_text(event: &Event) -> bool {
    matches!(event, Event::Paste(_)) || matches!(to_input_request(event), Some(InputRequest::InsertChar(_)))
}

/// Applies a key or a paste. Returns whether the text changed.
pub fn edit(input: &mut Input, event: &Event) -> bool {
    let requests: Vec<InputRequest> = match event {
        Event::Paste(text) => {
            text.chars().filter(|c| !c.is_control()).map(InputRequest::InsertChar).collect()
        }
        _ => to_input_request(event).into_iter().collect(),
    };
    let mut has_changed = false;
    for request in requests {
        let change = input.handle(request);
        has_changed |= change.is_some_and(|change| change.value);
    }
    has_changed
}

pub fn draw(canvas: &mut Canvas, area: Rect, input: &Input, placeholder: &str, has_caret: bool) {
    let scrolled = input.visual_scroll(area.width.saturating_sub(1).into());
    if has_caret && !area.is_empty() {
        let column = input.visual_cursor().saturating_sub(scrolled) as u16;
        canvas.drawn.caret = Some((area.x + column, area.y).into());
    }
    if input.value().is_empty() {
        canvas.line(area, Span::styled(placeholder, theme::DIM));
    } else {
        canvas.line(area, after_columns(input.value(), scrolled));
    }
}

fn after_columns(text: &str, columns: usize) -> &str {
    let mut passed = 0;
    for (at, c) in text.char_indices() {
        if passed >= columns {
            return &text[at..];
        }
        passed += c.width().unwrap_or(0).max(1);
    }
    ""
}
