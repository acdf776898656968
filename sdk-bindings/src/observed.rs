//! The types of replies that no source declares, as learned from the replies themselves.
//!
//! Each is a file in the cache, in a folder for one org and account. A call only queues its reply.

mod keys;
mod seen;

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, io};

use keys::Vocabulary;
use seen::Seen;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{Format, Operation, Reply, lock};

/// Past this many replies of an operation, one is looked at in each `REST`.
const FIRST_LOOKS: u32 = 5;
const REST: Duration = Duration::from_secs(2);
const FILE_BYTES: usize = 32 << 10;
/// For one org and account. The one that changed longest ago makes room.
const MOST_FILES: usize = 1000;
const MOST_PACES: usize = 10_000;
/// Of the replies that wait to be looked at.
const QUEUE_BYTES: usize = 64 << 20;

/// Whose replies they are.
#[derive(Hash)]
pub(crate) struct Audience<'a> {
    pub org: Option<&'a str>,
    /// Set if the caller has an account of their own at the source.
    pub principal: Option<&'a str>,
}

struct Lesson {
    file: PathBuf,
    reply: Reply,
    words: Vocabulary,
}

static QUEUE: Mutex<Vec<Lesson>> = Mutex::new(Vec::new());

pub(crate) struct Observer {
    folder: PathBuf,
    /// How many replies have been looked at, and when the last was.
    paces: Mutex<HashMap<u64, (u32, Instant)>>,
}

fn digest(parts: [Option<&str>; 2]) -> String {
    hex::encode(&Sha256::digest(format!("{parts:?}"))[..16])
}

impl Observer {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            paces: Mutex::default(),
        }
    }

    fn file(&self, audience: &Audience<'_>, operation: &Operation) -> PathBuf {
        let route = operation.route.as_ref().map(ToString::to_string);
        self.folder
            .join(digest([audience.org, audience.principal]))
            .join(digest([Some(&operation.path), route.as_deref()]))
    }

    fn is_due(&self, audience: &Audience<'_>, operation: &Operation) -> bool {
        let mut paces = lock(&self.paces);
        if paces.len() >= MOST_PACES {
            paces.clear();
        }
        let key = paces.hasher().hash_one((audience, &operation.path));
        let (looks, last) = paces.entry(key).or_insert_with(|| (0, Instant::now()));
        let is_due = *looks < FIRST_LOOKS || last.elapsed() >= REST;
        if is_due {
            *looks = looks.saturating_add(1);
            *last = Instant::now();
        }
        is_due
    }

    pub fn note(&self, audience: &Audience<'_>, operation: &Operation, reply: &Reply) {
        if reply.format == Format::Bytes || !self.is_due(audience, operation) {
            return;
        }
        let mut queue = lock(&QUEUE);
        let waiting: usize = queue.iter().map(|lesson| lesson.reply.body.len()).sum();
        if waiting + reply.body.len() > QUEUE_BYTES {
            return;
        }
        queue.push(Lesson {
            file: self.file(audience, operation),
            reply: reply.clone(),
            words: Vocabulary::of(operation),
        });
        tokio::task::spawn_blocking(finish_observing);
    }

    /// The schema of the replies so far.
    pub fn schema(&self, audience: &Audience<'_>, operation: &Operation) -> Option<Value> {
        finish_observing();
        read(&self.file(audience, operation)).map(|seen| seen.schema())
    }
}

/// Returns once every reply so far has been learned from.
pub fn finish_observing() {
    static TURN: Mutex<()> = Mutex::new(());
    let _one_at_a_time = lock(&TURN);
    let waiting = std::mem::take(&mut *lock(&QUEUE));
    for lesson in waiting {
        if let Err(error) = learn(&lesson) {
            tracing::debug!(%error, "could not keep the type of a reply");
        }
    }
}

fn read(file: &Path) -> Option<Seen> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

fn learn(Lesson { file, reply, words }: &Lesson) -> io::Result<()> {
    let before = read(file);
    let mut seen = before.clone().unwrap_or_default();
    seen.merge(match reply.format {
        Format::Text => Seen::text(),
        _ => Seen::of(serde_json::from_slice(&reply.body)?, words),
    });
    let json = seen.within(FILE_BYTES)?;
    if before.as_ref() == Some(&seen) {
        return Ok(());
    }
    let folder = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
    if before.is_none() {
        fs::create_dir_all(folder)?;
        make_room(folder)?;
    }
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&draft, json)?;
    draft.persist(file)?;
    Ok(())
}

fn make_room(folder: &Path) -> io::Result<()> {
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().collect();
    if files.len() >= MOST_FILES {
        files.sort_by_cached_key(|file| file.metadata().and_then(|about| about.modified()).ok());
        for file in &files[..=files.len() - MOST_FILES] {
            fs::remove_file(file.path())?;
        }
    }
    Ok(())
}
