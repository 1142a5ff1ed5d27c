//! Finds a program of llama.cpp, and runs it as a child that does not outlive this process.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use regex::Regex;

use crate::compute::control::{Control, POLL};
use crate::display::human;
use crate::error::{About, Result, bail};

/// Names the folder of llama.cpp's programs.
const FOLDER_VARIABLE: &str = "TENZR_LLAMA_CPP";

/// The programs that run now, by their process ids.
static CHILDREN: Mutex<BTreeMap<u32, Child>> = Mutex::new(BTreeMap::new());

fn children() -> MutexGuard<'static, BTreeMap<u32, Child>> {
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends every program that runs and blocks new ones, for a process that is about to end.
pub fn stop_children() {
    let mut children = children();
    children.values_mut().for_each(stop);
    std::mem::forget(children);
}

fn stop(child: &mut Child) {
    _ = child.kill();
    _ = child.wait();
}

pub(super) struct Program {
    name: &'static str,
    path: PathBuf,
}

impl Program {
    pub fn find(name: &'static str) -> Result<Self> {
        let file = format!("{name}{}", env::consts::EXE_SUFFIX);
        if let Some(folder) = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
            let path = std::path::absolute(Path::new(&folder).join(file))?;
            if !path.is_file() {
                bail!(
                    "{}: no such program. {FOLDER_VARIABLE} must name the folder that holds {name}",
                    path.display()
                );
            }
            return Ok(Self { name, path });
        }
        // Relative PATH entries are skipped, since they could run a program of this name from a downloaded folder.
        let folders = env::var_os("PATH").unwrap_or_default();
        let mut paths =
            env::split_paths(&folders).filter(|folder| folder.is_absolute()).map(|folder| folder.join(&file));
        match paths.find(|path| path.is_file()) {
            Some(path) => Ok(Self { name, path }),
            None => bail!(
                "{name} was not found in PATH. Install llama.cpp (with Homebrew, winget or conda-forge), or set \
                 {FOLDER_VARIABLE} to the folder of its programs"
            ),
        }
    }

    /// Runs the program in the folder `scratch`, and returns all that it printed. `watch` is called regularly with
    /// its standard output so far.
    pub fn run(
        &self,
        arguments: &[OsString],
        scratch: &Path,
        control: &Control,
        mut watch: impl FnMut(&str),
    ) -> Result<String> {
        // Files and not pipes, so that neither of the two can fill up while the other is read.
        let [results, log] = ["results.txt", "log.txt"].map(|name| scratch.join(name));
        let mut command = Command::new(&self.path);
        command.args(arguments).current_dir(scratch).stdin(Stdio::null());
        command.stdout(File::create(&results)?).stderr(File::create(&log)?);
        let running = Running::start(command).about(self.path.display())?;
        let status = loop {
            // A cancel comes first, since Ctrl-C reaches the child too.
            control.check()?;
            if let Some(status) = running.status()? {
                break status;
            }
            watch(&text_of(&results)?);
            std::thread::sleep(POLL);
        };
        let printed = text_of(&log)? + "\n" + &text_of(&results)?;
        if let Some(cause) = super::text::too_short(&printed) {
            bail!("{cause}");
        }
        if !status.success() {
            bail!("{} could not run it ({status}): {}", self.name, error_summary(&printed));
        }
        Ok(printed)
    }
}

fn text_of(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path).about(path.display())?).into_owned())
}

/// Returns the line of a log that best says what went wrong: the first error, or else the last line.
pub(super) fn error_summary(printed: &str) -> String {
    static PREFIX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[\d.]+ [A-Z] ").expect("a valid pattern"));
    static ERROR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[\d.]+ E \S|(?i:\berror\b)|GGML_ASSERT").expect("a valid pattern"));
    let mut lines = printed.lines().map(str::trim).filter(|line| !line.is_empty());
    let shown = |line| human::truncate(&PREFIX.replace(line, ""), 300).into_owned();
    match (lines.clone().find(|line| ERROR.is_match(line)), lines.next_back()) {
        (Some(error), _) => shown(error),
        (None, Some(last)) => format!("it ends with `{}`", shown(last)),
        (None, None) => "it printed nothing".into(),
    }
}

/// A child that is stopped when this is dropped.
struct Running(u32);

impl Running {
    fn start(mut command: Command) -> Result<Self> {
        #[cfg(target_os = "linux")]
        end_with_this_thread(&mut command);
        let mut children = children();
        let child = command.spawn()?;
        let id = child.id();
        children.insert(id, child);
        Ok(Self(id))
    }

    fn status(&self) -> Result<Option<ExitStatus>> {
        Ok(children().get_mut(&self.0).map(Child::try_wait).transpose()?.flatten())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        children().remove(&self.0).iter_mut().for_each(stop);
    }
}

/// Has the kernel end the child even if this process gets no chance to, as after SIGKILL.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn end_with_this_thread(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    use rustix::process::{Signal, set_parent_process_death_signal};
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}
