//! One line of text that is being typed.

use crossterm::event::Event;
use ratatui::layout::Rect;
use ratatui::text::Span;
pub use tui_input::Input;
use tui_input::InputRequest;
use tui_input::backend::crossterm::to_input_request;
use unicode_width::UnicodeWidthChar;

use crate::tui::canvas::Canvas;
use crate::tui::theme;

/// Applies a key or a paste. Returns whether the text changed.
pub fn edit(input: &mut Input, event: &Event) -> bool {
    let requests: Vec<InputRequest> = match event {
        Event::Paste(text) => {
            text.chars().filter(|c| !c.is_control()).map(InputRequest::InsertChar).collect()
        }
        _ => to_input_request(event).into_iter().collect(),
    };
    requests.into_iter().filter_map(|request| input.handle(request)).filter(|changed| changed.value).count()
        > 0
}

pub fn draw(canvas: &mut Canvas, area: Rect, input: &Input, placeholder: &str, has_caret: bool) {
    let mut hidden = input.visual_scroll(area.width.saturating_sub(1).into());
    if has_caret && !area.is_empty() {
        canvas.drawn.caret =
            Some((area.x + input.visual_cursor().saturating_sub(hidden) as u16, area.y).into());
    }
    let is_scrolled_off = |c: &char| {
        let width = c.width().unwrap_or(0).max(1);
        let is_off = hidden > 0;
        hidden = hidden.saturating_sub(width);
        is_off
    };
    match input.value() {
        "" => canvas.line(area, Span::styled(placeholder, theme::DIM)),
        text => canvas.line(area, text.chars().skip_while(is_scrolled_off).collect::<String>()),
    }
}
