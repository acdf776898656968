//! A little disk space that is held back, since opening the store and deleting both have to write.

use std::fs::File;
use std::path::Path;

const FILE: &str = "reserve";
const BYTES: u64 = 2 << 20;
/// Enough to open the store, or to change a row.
pub const FOR_LITTLE: u64 = 128 << 10;
pub const FOR_DELETING: u64 = 1 << 20;

fn free_bytes(home: &Path) -> u64 {
    let disk = rustix::fs::statvfs(home);
    disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn is_disk_full(home: &Path) -> bool {
    free_bytes(home) < 2 * BYTES
}

fn open(home: &Path) -> std::io::Result<File> {
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(home.join(FILE))
}

/// Holds all of it again, if there is room. A file system that cannot do so has no reserve.
pub fn refill(home: &Path) {
    if !is_disk_full(home)
        && let Ok(file) = open(home)
        && file.metadata().is_ok_and(|about| about.len() < BYTES)
    {
        let _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, BYTES);
    }
}

/// Frees this many bytes, unless the disk has them.
pub fn spend(home: &Path, bytes: u64) {
    if free_bytes(home) < bytes
        && let Ok(file) = open(home)
        && let Ok(about) = file.metadata()
    {
        let _ = file.set_len(about.len().saturating_sub(bytes));
    }
}
