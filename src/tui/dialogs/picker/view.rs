//! Draws the library, and keeps its scan running for as long as it is on the screen.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::Picker;
use super::items::{EnterAction, PickerItem, address_of};
use super::order::SortField;
use crate::compute::control::Control;
use crate::display::human;
use crate::engine::{Answer, Query};
use crate::error::Result;
use crate::library::{self, Copies, Library};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::Pane;
use crate::tui::widgets::table::{Column, Table, fitted};
use crate::tui::widgets::{bars, input};

/// The query that scans a library. It is hashed by pointer, and the answer keeps the library alive so that a later one
/// cannot reuse the pointer.
struct LibraryQuery(Arc<Library>);

impl Hash for LibraryQuery {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl Query for LibraryQuery {
    type Answer = Arc<Library>;

    fn answer(&self, control: &Control) -> Result<Arc<Library>> {
        self.0.scan(control).map(|()| self.0.clone())
    }
}

/// The query that finds the duplicates in a scanned library and stores them in the cell. The answer keeps the cell
/// alive, since its pointer is the hash.
struct FindCopies(Arc<Library>, Arc<OnceLock<Copies>>);

impl Hash for FindCopies {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.1).hash(state);
    }
}

impl Query for FindCopies {
    type Answer = Arc<OnceLock<Copies>>;

    fn answer(&self, control: &Control) -> Result<Self::Answer> {
        _ = self.1.set(library::copies(&self.0.models(), control)?);
        Ok(self.1.clone())
    }
}

impl Picker {
    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let title = match self.library.roots.first() {
            Some(root) if !self.has_only_offers => format!("Library · {}", root.folder.display()),
            _ => "There are several models; choose one".into(),
        };
        let mut area = canvas.pane(area, Pane::Dialog, &title, &[]);
        let mut row = area.cut_top(1);
        if !self.has_only_offers {
            let status = self.status(canvas);
            canvas.line(row.cut_right((status.width() as u16).min(row.width / 2)), status);
            row.cut_right(2);
        }
        canvas.line(row.cut_left(2), Span::styled("›", theme::KEY));
        input::draw(canvas, row, &self.input, "a filter, a path, hf://OWNER/REPO or a URL", true);
        area.cut_top((area.height > 24).into());

        let items = self.items();
        let cursor = self.cursor_in(&items);
        if area.height > 8 {
            self.draw_current(canvas, area.cut_bottom(2), items.get(cursor.at));
            area.cut_bottom((area.height > 24).into());
        }
        let columns = SortField::ALL.map(|field| column(field, &items, area.width));
        let sorted = Some((self.sort.0 as usize, self.sort.1)).filter(|_| !self.has_only_offers);
        let table = Table { columns: &columns, len: items.len(), cursor: Some(cursor), sorted };
        table.draw(canvas, area, |row, column, width| self.cell(&items, row, SortField::ALL[column], width));
    }

    /// Returns the number of models, or the progress of the scan. The scan runs only while this keeps asking for it.
    fn status(&self, canvas: &mut Canvas) -> Span<'static> {
        let is_scanned = matches!(canvas.ask(LibraryQuery(self.library.clone())), Answer::Ready(_));
        let models = self.library.models();
        let count = human::counted(models.len(), "model");
        if !is_scanned {
            return Span::styled(format!("reading… {count}"), theme::ACCENT);
        }
        let Some(cell) = &self.copies else {
            let sizes = models.iter().filter_map(|model| Some(model.headers()?.bytes));
            return Span::styled(
                format!("{count} · {}", human::bytes(sizes.fold(0, u64::saturating_add))),
                theme::DIM,
            );
        };
        match (canvas.ask(FindCopies(self.library.clone(), cell.clone())), cell.get()) {
            (Answer::Failed(cause), _) => Span::styled(cause.to_string(), theme::BAD),
            (Answer::Pending(Some(share)), _) => {
                Span::styled(format!("comparing files… {:.0} %", share * 100.0), theme::ACCENT)
            }
            (_, None) => Span::styled("comparing files…", theme::ACCENT),
            (_, Some(copies)) if copies.count() == 0 => {
                Span::styled(format!("no copies in {count}"), theme::GOOD)
            }
            (_, Some(copies)) => {
                Span::styled(format!("copies take {}", human::bytes(copies.spare_bytes)), theme::WARNING)
            }
        }
    }

    fn copies_of(&self, item: &PickerItem) -> &[std::path::PathBuf] {
        match (self.copies.as_ref().and_then(|cell| cell.get()), &item.model) {
            (Some(copies), Some(model)) => copies.of(model),
            _ => &[],
        }
    }

    /// Draws the path of the model under the cursor, and its problem or its copies.
    fn draw_current(&self, canvas: &mut Canvas, mut area: Rect, item: Option<&PickerItem>) {
        let Some((item, model)) = item.and_then(|item| Some((item, item.model.as_ref()?))) else { return };
        let width = usize::from(area.width);
        let path = address_of(&model.path);
        canvas.line(area.cut_bottom(1), Span::styled(fitted(&path.to_string_lossy(), width), theme::DIM));
        let copies = self.copies_of(item).iter().map(|path| address_of(path).to_string_lossy().into_owned());
        let (text, style) = match model.headers().and_then(|headers| headers.problem.clone()) {
            _ if copies.len() > 0 => {
                (format!("Same weights as {}", human::some_of(copies, 3)), theme::WARNING)
            }
            Some(problem) => (problem, theme::BAD),
            None => return,
        };
        canvas.line(area, Span::styled(human::truncate(&text, width), style));
    }

    fn cell(&self, items: &[PickerItem], row: usize, field: SortField, width: usize) -> Line<'static> {
        let item = &items[row];
        let Some(model) = &item.model else {
            let style =
                if matches!(item.on_enter, EnterAction::Into(_)) { theme::ACCENT } else { theme::PLAIN };
            let label = Span::styled(fitted(&item.label, width), style);
            let detail = Span::styled(format!("  {}", item.detail), theme::DIM);
            return if field == SortField::Name { vec![label, detail].into() } else { Line::default() };
        };
        let text = fitted(&field.text(model), width);
        match (field, model.headers()) {
            (SortField::Name, headers) => {
                let above = items[..row].last().and_then(|above| above.model.as_ref());
                let is_copy = above.is_some_and(|above| self.copies_of(item).contains(&above.path));
                let is_broken = headers.is_some_and(|headers| headers.problem.is_some());
                name_cell(&model.name, is_copy, is_broken, width)
            }
            (SortField::Family, None) => Line::styled("…", theme::FRAME),
            (SortField::Bar, headers) => {
                let sizes = items.iter().filter_map(|item| Some(item.model.as_ref()?.headers()?.bytes));
                let share = headers.map_or(0, |headers| headers.bytes) as f64
                    / sizes.max().unwrap_or(0).max(1) as f64;
                Line::styled(bars::slim(share, width), theme::FRAME)
            }
            (SortField::Type, _) => Line::styled(text, theme::ACCENT),
            (SortField::Format | SortField::Store, _) => Line::styled(text, theme::DIM),
            (SortField::Family | SortField::Parameters | SortField::Size, _) => text.into(),
        }
    }
}

/// Returns the cell for a model's name, with its folders dimmed so that the last part stands out.
fn name_cell(name: &str, is_copy: bool, is_broken: bool, width: usize) -> Line<'static> {
    let before = if is_copy { "  = " } else { "" };
    let after = if is_broken { " ✖" } else { "" };
    let name = fitted(name, width.saturating_sub(before.width() + after.width()));
    let (folders, last) = name.split_at(name.rfind('/').map_or(0, |at| at + 1));
    Line::from(vec![
        Span::styled(before, theme::WARNING),
        Span::styled(folders.to_owned(), theme::DIM),
        last.to_owned().into(),
        Span::styled(after, theme::BAD),
    ])
}

/// Returns the table column for `field`. A column that is empty in every row gets no width.
fn column(field: SortField, items: &[PickerItem], width: u16) -> Column {
    let models = || items.iter().filter_map(|item| item.model.as_deref());
    let widest = |heading: &str, most: usize| {
        let widest = models().map(|model| field.text(model).width()).max().unwrap_or(0);
        if widest == 0 { 0 } else { widest.clamp(heading.len(), most) as u16 }
    };
    let if_any = |width: u16| if models().next().is_some() { width } else { 0 };
    match field {
        SortField::Name => Column::text("model", (width / 3).min(40), 0),
        SortField::Family => Column::text("family", widest("family", usize::from(width / 7).max(6)), 3),
        SortField::Parameters => Column::number("params", if_any(7), 2),
        SortField::Type => Column::text("type", widest("type", 12), 2),
        SortField::Size => Column::number("size", if_any(8), 1),
        SortField::Bar => {
            let names =
                items.iter().map(|item| item.label.width() + item.detail.len() + 2).max().unwrap_or(0);
            // What the names and the other columns leave.
            let spare = usize::from(width).saturating_sub(names.max(24) + 68);
            Column::text("", if_any(if spare < 6 { 0 } else { spare.min(40) as u16 }), 6)
        }
        SortField::Format => Column::text("format", widest("format", 12), 5),
        SortField::Store => Column::text("in", widest("in", 9), 4),
    }
}
