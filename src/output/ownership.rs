//! Gives a new file the owner, group and mode of the one that it replaces, so that a private file stays private
//! and a shared one stays shared.

use std::fs::{File, Metadata};

/// Copies as much of the ownership and mode of `old` as the user is allowed to. Failures are ignored, since some file
/// systems have no owners or permissions.
#[cfg(unix)]
pub(super) fn inherit(file: &File, old: &Metadata) {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    const GROUP: u32 = 0o070;
    const OTHERS: u32 = 0o007;
    // Only root can give a file away, but any member of a group can give it that group.
    let has_group = fchown(file, None, Some(old.gid())).is_ok();
    let mut mode = old.mode() & 0o777;
    if !has_group {
        // The file has a different group, whose members counted as others before, so they get those permissions.
        mode = mode & !GROUP | (mode & OTHERS) << 3;
    }
    _ = file.set_permissions(PermissionsExt::from_mode(mode));
    _ = fchown(file, Some(old.uid()), None);
}

#[cfg(not(unix))]
pub(super) fn inherit(file: &File, old: &Metadata) {
    _ = file.set_permissions(old.permissions());
}
