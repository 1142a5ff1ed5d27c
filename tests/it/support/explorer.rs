//! The explorer without a terminal: keys go in, and the screen comes out as text.

use std::ffi::OsStr;
use std::time::Duration;

use crossterm::event::{
    Event as Input, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;
use tenzr_tui::tui::drawing::theme::Colors;
use tenzr_tui::tui::runtime::session::{Session, SessionEvent, TerminalRequest};

pub struct Explorer {
    pub session: Session,
    pub area: Rect,
    pub requests: Vec<TerminalRequest>,
    pub frame: Buffer,
}

impl Explorer {
    pub fn open(addresses: &[impl AsRef<OsStr>], width: u16, height: u16) -> Self {
        Self::open_in(Colors::None, addresses, width, height)
    }

    pub fn open_in(colors: Colors, addresses: &[impl AsRef<OsStr>], width: u16, height: u16) -> Self {
        let addresses: Vec<_> = addresses.iter().map(|address| address.as_ref().into()).collect();
        let session = Session::open(&addresses, &Default::default(), None, colors).unwrap();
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
        self.requests.extend(self.session.handle(SessionEvent::Input(input)));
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
        self.requests.extend(self.session.handle(SessionEvent::Tick));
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
        for event in keys.split_whitespace().flat_map(key_events) {
            self.send(Input::Key(event));
        }
        self
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        for word in keys.split_whitespace() {
            self.settle().hurry(word);
        }
        self.settle()
    }

    pub fn mouse(&mut self, kind: MouseEventKind, column: u16, row: u16) {
        self.send(Input::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }));
    }

    #[track_caller]
    pub fn click(&mut self, text: &str) -> &mut Self {
        let (column, row) = self.settle().place_of(text);
        self.mouse(MouseEventKind::Down(MouseButton::Left), column, row);
        self.settle()
    }

    /// The column and row where `text` first starts.
    #[track_caller]
    pub fn place_of(&self, text: &str) -> (u16, u16) {
        for (row, line) in self.screen().lines().enumerate() {
            if let Some(at) = line.find(text) {
                return (line[..at].chars().count() as u16, row as u16);
            }
        }
        panic!("{text:?} is not on the screen:\n{}", self.screen());
    }

    #[track_caller]
    pub fn cell_of(&self, text: &str) -> &Cell {
        &self.frame[self.place_of(text)]
    }

    pub fn screen(&self) -> String {
        let line =
            |cells: &[Cell]| cells.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned();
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

fn key_events(word: &str) -> Vec<KeyEvent> {
    if let Some(letters) = word.strip_prefix("Ctrl-") {
        let with_control =
            |c: char| KeyEvent::new(KeyCode::Char(c.to_ascii_lowercase()), KeyModifiers::CONTROL);
        return letters.chars().map(with_control).collect();
    }
    let named = match word {
        "↑" => KeyCode::Up,
        "↓" => KeyCode::Down,
        "←" => KeyCode::Left,
        "→" => KeyCode::Right,
        "Enter" => KeyCode::Enter,
        "Esc" => KeyCode::Esc,
        "Tab" => KeyCode::Tab,
        "BackTab" => KeyCode::BackTab,
        "Space" => KeyCode::Char(' '),
        "PgUp" => KeyCode::PageUp,
        "PgDn" => KeyCode::PageDown,
        "Home" => KeyCode::Home,
        "End" => KeyCode::End,
        _ => return word.chars().map(|c| KeyCode::Char(c).into()).collect(),
    };
    vec![named.into()]
}
