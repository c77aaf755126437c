//! Writing a file so that others find the old one or the new one, and never a part.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::error::LinkError;

/// Has `fill` write a new file, with the permissions `mode` less the umask, and renames it to `path`.
/// A symbolic link there is replaced, and not followed. After a failure nothing has changed.
pub fn replace_file(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let mut new = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(path.parent().unwrap_or(path))?;
    fill(new.as_file_mut())?;
    // It is closed before it is renamed, since a file that is open for writing cannot be run.
    Ok(new.into_temp_path().persist(path)?)
}

/// As [`replace_file`], for a path that the user has named. A device such as `/dev/null` is written to.
pub fn write_output(path: &Path, bytes: &[u8], mode: u32) -> Result<(), LinkError> {
    let written = if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        fs::write(path, bytes)
    } else {
        replace_file(path, mode, |file| file.write_all(bytes))
    };
    written.map_err(|cause| LinkError::Write { path: path.into(), cause })
}
