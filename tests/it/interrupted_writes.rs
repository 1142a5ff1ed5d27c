//! Whatever stops a write, the destination is whole or as it was.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{
    PROGRAM, Run, SLOW_TO_WRITE, names_in, save, save_endless, save_zeros, scratch, tenzr, wait_until,
};

const BOTH: [&str; 2] = ["in.safetensors", "out.safetensors"];

fn paths(folder: &Path) -> [PathBuf; 2] {
    BOTH.map(|name| folder.join(name))
}

/// A cast over an existing file, once it has begun to write.
fn cast_under_way(folder: &Path) -> Child {
    let [input, out] = paths(folder);
    save_zeros(&input, SLOW_TO_WRITE);
    fs::write(&out, "as it was").unwrap();
    let child =
        tenzr!("cast", input, "--to", "F16", "-o", out, "--force").0.stderr(Stdio::piped()).spawn().unwrap();
    wait_until(|| names_in(folder).len() > 2);
    child
}

fn assert_untouched(folder: &Path) {
    assert_eq!(names_in(folder), BOTH);
    assert_eq!(fs::read_to_string(&paths(folder)[1]).unwrap(), "as it was");
}

/// The program, after a shell has run `setting`.
fn after(setting: &str, run: Run) -> Run {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{setting}; exec \"$0\" \"$@\""), PROGRAM]).args(run.0.get_args());
    Run(shell)
}

#[test]
fn a_signal_leaves_no_temporary_file() {
    let folder = scratch();
    let mut child = cast_under_way(folder.path());
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    assert_untouched(folder.path());
}

#[test]
fn a_kill_leaves_the_destination_as_it_was() {
    let folder = scratch();
    let mut child = cast_under_way(folder.path());
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(fs::read_to_string(&paths(folder.path())[1]).unwrap(), "as it was");
}

#[test]
fn a_source_that_is_cut_mid_way_fails_the_cast_without_a_crash() {
    let folder = scratch();
    let child = cast_under_way(folder.path());
    fs::File::create(&paths(folder.path())[0]).unwrap();
    let ended = child.wait_with_output().unwrap();
    assert_eq!(
        (ended.status.code(), String::from_utf8_lossy(&ended.stderr).contains("changed")),
        (Some(2), true)
    );
    assert_untouched(folder.path());
}

#[test]
fn a_write_error_leaves_nothing() {
    let folder = scratch();
    let [input, out] = paths(folder.path());
    save(&input, &[("w", &[100_000], &[1.0; 100_000])]);
    fs::write(&out, "as it was").unwrap();
    for run in [
        tenzr!("cast", input, "--to", "F16", "-o", out, "--force"),
        tenzr!("export", input, "--format", "csv", "-o", out, "--force"),
    ] {
        after("ulimit -f 8", run).refuses("out.safetensors");
        assert_untouched(folder.path());
    }
}

#[test]
fn an_input_is_never_an_output_and_replacing_needs_force() {
    let folder = scratch();
    let [input, out, soft, hard] =
        [BOTH[0], BOTH[1], "soft.safetensors", "hard.safetensors"].map(|name| folder.path().join(name));
    save(&input, &[("w", &[1], &[1.0])]);
    symlink(&input, &soft).and_then(|()| fs::hard_link(&input, &hard)).unwrap();
    for (from, to) in [(&input, &input), (&input, &soft), (&soft, &input), (&input, &hard)] {
        tenzr!("cast", from, "--to", "F16", "-o", to, "--force").refuses("is an input");
    }
    fs::write(&out, "as it was").unwrap();
    tenzr!("export", input, "-o", out).refuses("--force");
}

#[test]
fn a_new_file_has_the_usual_permissions_and_a_replaced_one_keeps_its_own() {
    let folder = scratch();
    let [input, out] = paths(folder.path());
    save(&input, &[("w", &[1], &[1.0])]);
    for umask in ["umask 027", "umask 0"] {
        after(umask, tenzr!("export", input, "-o", out, "--force")).out();
        assert_eq!(fs::metadata(&out).unwrap().permissions().mode() & 0o777, 0o640);
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let folder = scratch();
    let [input, _] = paths(folder.path());
    save_endless(&input);
    let mut child = tenzr!("export", input).0.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let ended = child.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()));
}

#[test]
fn a_signal_leaves_no_part_of_a_new_folder() {
    let folder = scratch();
    let ([input, _], out) = (paths(folder.path()), folder.path().join("new/out/"));
    save_zeros(&input, SLOW_TO_WRITE);
    for mut run in [tenzr!("export", input, "-o", out), tenzr!("edit", input, "--set=a=b", "-o", out)] {
        let mut child = run.0.spawn().unwrap();
        wait_until(|| names_in(folder.path()).len() > 1);
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        child.wait().unwrap();
        assert_eq!(names_in(folder.path()), [BOTH[0]]);
    }
}

#[test]
fn an_edit_in_place_replaces_a_link_and_not_what_it_leads_to() {
    let folder = scratch();
    let [blob, link] = paths(folder.path());
    save(&blob, &[("w", &[1], &[1.0])]);
    let before = fs::read(&blob).unwrap();
    symlink(&blob, &link).unwrap();
    tenzr!("edit", link, "--set=a=b", "--in-place").out();
    assert_eq!((fs::read(&blob).unwrap(), link.is_symlink()), (before, false));
    assert_eq!(tenzr!("meta", link, "a").out().trim(), "b");
}
