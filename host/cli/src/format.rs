//! `flan fmt`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use flan_session::read_source;
use flan_syntax::{Report, Source};

use crate::arguments::Fmt;
use crate::terminal;

const STANDARD_INPUT: &str = "-";

/// Goes on to the next file after a failure.
pub fn format(Fmt { files, check }: &Fmt) -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    for path in files {
        match format_file(path, *check) {
            Ok(ExitCode::SUCCESS) => {}
            Ok(failure) => status = failure,
            Err(report) => status = terminal::fail(&report),
        }
    }
    status
}

fn format_file(path: &Path, check: bool) -> Result<ExitCode, Report> {
    let is_filter = path == STANDARD_INPUT;
    let name = if is_filter { "<stdin>".into() } else { path.to_string_lossy() };
    let file = if is_filter {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    };
    let bytes = file
        .and_then(read_source)
        .map_err(|error| Report::plain(format!("cannot read {name}: {error}")))?;
    let formatted = formatted(&name, &bytes)?;
    let is_changed = formatted.as_bytes() != bytes;
    if check && is_changed {
        let alike = formatted.bytes().zip(&bytes).take_while(|(new, old)| new == *old);
        let line = 1 + alike.filter(|&(byte, _)| byte == b'\n').count();
        terminal::print(format!("{name}:{line}: not formatted\n"))?;
        return Ok(ExitCode::FAILURE);
    }
    if is_filter && !check {
        return terminal::print(formatted);
    }
    if is_changed {
        replace(path, &formatted)
            .map_err(|error| Report::plain(format!("cannot write {name}: {error}")))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn formatted(name: &str, bytes: &[u8]) -> Result<String, Report> {
    let result = str::from_utf8(bytes).map_or(Err(Vec::new()), flan_format::format);
    result.map_err(|mut errors| {
        let (source, bad_encoding) =
            Source::from_bytes(name.into(), bytes.into(), flan_format::FILE);
        errors.extend(bad_encoding);
        let source = Arc::new(source);
        Report::new(errors, |_| Some(source.clone()))
    })
}

/// Replaces a file's text at once, through any symbolic link, keeping its owner and permissions.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let old = fs::metadata(&path)?;
    if !old.is_file() {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    if old.permissions().readonly() {
        return Err(io::Error::other("it is read-only"));
    }
    // Nobody else can read it until it has the old one's group and permissions.
    flan_linker::replace_file(&path, 0o600, |new| {
        new.write_all(text.as_bytes())?;
        // Only root may give a file away; for anyone else it becomes theirs, as in any editor.
        fchown(&new, Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(&new, None, Some(old.gid())))
            .ok();
        new.set_permissions(old.permissions())?;
        // Unlike an output, source cannot be made again after a crash.
        new.sync_data()
    })
}
