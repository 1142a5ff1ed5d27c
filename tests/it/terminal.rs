//! The real program in a real pseudo-terminal.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{PROGRAM, names_in, save, save_endless, scratch, wait_until};

struct Terminal {
    master: Box<dyn MasterPty + Send>,
    keys: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    parser: Arc<Mutex<vt100::Parser>>,
}

fn size(cols: u16, rows: u16) -> PtySize {
    PtySize { rows, cols, ..PtySize::default() }
}

impl Terminal {
    fn run(folder: &Path, arguments: &[&str]) -> Self {
        Self::run_as("xterm-256color", folder, arguments)
    }

    fn run_as(term: &str, folder: &Path, arguments: &[&str]) -> Self {
        let pty = native_pty_system().openpty(size(120, 30)).unwrap();
        let mut command = CommandBuilder::new(PROGRAM);
        command.args(arguments);
        command.cwd(folder);
        command.env("TERM", term);
        let child = pty.slave.spawn_command(command).unwrap();
        let parser = Arc::new(Mutex::new(vt100::Parser::new(30, 120, 0)));
        let mut output = pty.master.try_clone_reader().unwrap();
        let fed = parser.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                fed.lock().unwrap().process(&bytes[..count]);
            }
        });
        Self { keys: pty.master.take_writer().unwrap(), master: pty.master, child, parser }
    }

    #[track_caller]
    fn press(&mut self, keys: &str, until: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
        println!("waiting for {until:?}");
        wait_until(|| self.parser.lock().unwrap().screen().contents().contains(until));
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.process_id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    #[track_caller]
    fn wait_until_restored(&self) {
        wait_until(|| {
            let parser = self.parser.lock().unwrap();
            let screen = parser.screen();
            let is_cooked =
                format!("{:?}", self.master.get_termios().unwrap().local_flags).contains("ICANON");
            is_cooked
                && !screen.alternate_screen()
                && !screen.hide_cursor()
                && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
        });
    }
}

#[test]
fn open_filter_export_and_quit() {
    let folder = scratch();
    save(&folder.path().join("m.safetensors"), &[("first", &[1], &[9.0]), ("second", &[2], &[1.5, -2.0])]);
    let mut terminal = Terminal::run(folder.path(), &["m.safetensors"]);
    terminal.press("", "first");
    terminal.press("/sec\r", "1 of 2");
    terminal.press("e", "second.txt");
    terminal.press("\r", "Exported 1 tensor");
    terminal.press("q", "");
    assert!(terminal.child.wait().unwrap().success());
    terminal.wait_until_restored();
    assert_eq!(std::fs::read_to_string(folder.path().join("second.txt")).unwrap(), "1.5\n-2.0\n");
}

#[test]
fn a_terminal_that_cannot_move_its_cursor_gets_the_listing() {
    let folder = scratch();
    save(&folder.path().join("m.safetensors"), &[("first", &[1], &[9.0])]);
    let mut terminal = Terminal::run_as("dumb", folder.path(), &["m.safetensors"]);
    assert!(terminal.child.wait().unwrap().success());
    terminal.press("", "first");
}

#[test]
fn escape_sequences_in_arguments_are_shown_and_not_obeyed() {
    let folder = scratch();
    for (argument, complaint) in [("a\x1b[?1049hb", "a\\u{1b}[?1049hb"), ("--a\x1b[?1049hb", "unexpected")] {
        let mut terminal = Terminal::run(folder.path(), &["ls", argument]);
        terminal.press("", complaint);
        assert_eq!(terminal.child.wait().unwrap().exit_code(), 2);
        terminal.wait_until_restored();
    }
}

#[test]
fn suspending_resizing_and_signals_leave_the_terminal_sound() {
    for ending in [Signal::TERM, Signal::HUP] {
        let folder = scratch();
        let mut terminal = Terminal::run(folder.path(), &["--demo"]);
        terminal.press("", "embed_tokens");
        terminal.press("\x1a", "");
        terminal.wait_until_restored();
        // It may not have stopped yet, and a SIGCONT that comes first is lost.
        wait_until(|| {
            terminal.signal(Signal::CONT);
            terminal.parser.lock().unwrap().screen().alternate_screen()
        });
        terminal.press("", "embed_tokens");
        terminal.master.resize(size(1, 1)).unwrap();
        terminal.press("3", "");
        terminal.master.resize(size(120, 30)).unwrap();
        terminal.press("?", "Actions");
        terminal.signal(ending);
        assert!(!terminal.child.wait().unwrap().success());
        terminal.wait_until_restored();
    }
}

#[test]
fn ctrl_c_during_a_write_leaves_nothing_in_the_explorer_or_a_command() {
    let folder = scratch();
    save_endless(&folder.path().join("m.safetensors"));
    let mut explorer = Terminal::run(folder.path(), &["m.safetensors"]);
    explorer.press("", "Tensors 1");
    explorer.press("c\r", "cast →");
    wait_until(|| names_in(folder.path()).len() > 1);
    explorer.press("\x03", "not finished");
    explorer.press("y", "");
    explorer.child.wait().unwrap();
    assert_eq!(names_in(folder.path()), ["m.safetensors"]);

    let mut command = Terminal::run(folder.path(), &["export", "m.safetensors", "-o", "w.csv"]);
    wait_until(|| names_in(folder.path()).len() > 1);
    command.press("\x03", "");
    command.child.wait().unwrap();
    assert_eq!(names_in(folder.path()), ["m.safetensors"]);
}
