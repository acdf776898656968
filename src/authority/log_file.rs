//! A file of lines that several processes add to, and that is rotated when it is full.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Mutex;

use runcell_sdk::lock;

/// A full log is renamed to `.1`, and the one before it to `.2`, up to this many.
const KEPT_LOGS: u32 = 8;
const LOG_BYTES: u64 = 64 << 20;
const LINES_BETWEEN_CHECKS: u32 = 1000;

pub struct LogFile {
    path: PathBuf,
    /// The open log, and how many lines this process has added since it looked at the size.
    file: Mutex<Option<(File, u32)>>,
}

impl LogFile {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: Mutex::default(),
        }
    }

    /// Adds all of the line, or none of it.
    pub fn append(&self, line: &str) -> io::Result<()> {
        let mut open = lock(&self.file);
        let (file, lines) = match open
            .take()
            .filter(|(_, lines)| *lines < LINES_BETWEEN_CHECKS)
        {
            Some(current) => current,
            None => (self.open()?, 0),
        };
        let (file, _) = open.insert((file, lines + 1));
        // One write to a file in append mode, so that lines from several processes never mix.
        let written = file.write(line.as_bytes())?;
        if written < line.len() {
            file.set_len(file.metadata()?.len().saturating_sub(written as u64))?;
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    fn open(&self) -> io::Result<File> {
        let open = || {
            File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(&self.path)
        };
        let file = open()?;
        let about = file.metadata()?;
        // Another process may be rotating too. The one that finds the full file still in place does it.
        if about.len() < LOG_BYTES || file.try_lock().is_err() {
            return Ok(file);
        }
        if self
            .path
            .metadata()
            .is_ok_and(|now| now.ino() == about.ino())
        {
            self.rotate()?;
        }
        open()
    }

    fn rotate(&self) -> io::Result<()> {
        let numbered = |number: u32| self.path.with_extension(format!("jsonl.{number}"));
        for number in (1..KEPT_LOGS)
            .rev()
            .filter(|&number| numbered(number).exists())
        {
            std::fs::rename(numbered(number), numbered(number + 1))?;
        }
        std::fs::rename(&self.path, numbered(1))
    }
}
