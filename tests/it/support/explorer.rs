//! The explorer without a terminal: keys go in, and the screen comes out as text.

use std::ffi::OsStr;
use std::time::Duration;

use crossterm::event::{
    Event as Input, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use tenzr_tui::tui::session::{Event, Request, Session};
use tenzr_tui::tui::theme::Colors;

pub struct Explorer {
    pub session: Session,
    pub area: Rect,
    pub requests: Vec<Request>,
    pub frame: Buffer,
}

impl Explorer {
    pub fn open(addresses: &[impl AsRef<OsStr>], width: u16, height: u16) -> Self {
        let addresses: Vec<_> = addresses.iter().map(|address| address.as_ref().into()).collect();
        let session = Session::open(&addresses, &Default::default(), None, Colors::None).unwrap();
        let mut explorer = Self {
            session,
            area: Rect::new(0, 0, width, height),
            requests: Vec::new(),
            frame: Buffer::default(),
        };
        explorer.draw();
        explorer
    }

    fn draw(&mut self) {
        self.frame = self.session.render(self.area).0;
    }

    pub fn send(&mut self, input: Input) {
        self.requests.extend(self.session.handle(Event::Input(input)));
        self.draw();
    }

    /// Takes in what the background has sent so far.
    pub fn take_waiting_events(&mut self) {
        while let Some(event) = self.session.next_event(Duration::ZERO) {
            self.requests.extend(self.session.handle(event));
        }
        self.draw();
    }

    /// Looks at the files, as the runtime does every two seconds. Returns whether there was anything new.
    pub fn notice_changes(&mut self) -> bool {
        let has_news = self.session.notice_changes();
        self.requests.extend(self.session.handle(Event::Tick));
        self.settle();
        has_news
    }

    /// Waits for all work in the background.
    pub fn settle(&mut self) -> &mut Self {
        self.draw();
        while self.session.is_busy() {
            let event = self.session.next_event(Duration::from_secs(120)).expect("the work never ended");
            self.requests.extend(self.session.handle(event));
            self.draw();
        }
        self
    }

    /// Named keys and text to type, separated by spaces, without waiting for their work.
    pub fn hurry(&mut self, keys: &str) -> &mut Self {
        use KeyCode::*;
        let named = [
            ("↑", Up),
            ("↓", Down),
            ("←", Left),
            ("→", Right),
            ("Enter", Enter),
            ("Esc", Esc),
            ("Tab", Tab),
            ("Space", Char(' ')),
            ("PgUp", PageUp),
            ("PgDn", PageDown),
            ("Home", Home),
            ("End", End),
            ("BackTab", BackTab),
        ];
        for word in keys.split_whitespace() {
            let events: Vec<KeyEvent> =
                match (named.iter().find(|key| key.0 == word), word.strip_prefix("Ctrl-")) {
                    (Some(key), _) => vec![key.1.into()],
                    (_, Some(letter)) => letter
                        .to_lowercase()
                        .chars()
                        .map(|c| KeyEvent::new(Char(c), KeyModifiers::CONTROL))
                        .collect(),
                    _ => word.chars().map(|c| Char(c).into()).collect(),
                };
            events.into_iter().for_each(|event| self.send(Input::Key(event)));
        }
        self
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        keys.split_whitespace().for_each(|word| _ = self.settle().hurry(word));
        self.settle()
    }

    pub fn mouse(&mut self, kind: MouseEventKind, column: u16, row: u16) {
        self.send(Input::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }));
    }

    #[track_caller]
    pub fn click(&mut self, text: &str) -> &mut Self {
        let screen = self.settle().screen();
        let (row, column) = screen
            .lines()
            .enumerate()
            .find_map(|(row, line)| Some((row, line[..line.find(text)?].chars().count())))
            .unwrap();
        self.mouse(MouseEventKind::Down(MouseButton::Left), column as u16, row as u16);
        self.settle()
    }

    pub fn screen(&self) -> String {
        let line = |cells: &[ratatui::buffer::Cell]| {
            cells.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned()
        };
        self.frame.content.chunks(self.area.width.into()).map(line).collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        assert!(self.screen().contains(text), "{text:?} is not on the screen:\n{}", self.screen());
        self
    }

    #[track_caller]
    pub fn hides(&mut self, text: &str) -> &mut Self {
        assert!(!self.screen().contains(text), "{text:?} is on the screen:\n{}", self.screen());
        self
    }
}
