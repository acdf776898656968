//! A home's own PostgreSQL cluster, for the projects that want one where the store is SQLite.
//!
//! It is in `postgres/` in the home, and listens only on a socket there. A keeper starts it at the
//! first use, and stops it once no runcell holds the lock of its users.

mod keeper;
mod programs;

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use keeper::serve_if_database_keeper;
use keeper::{ADMIN, Locks};
use programs::Programs;
use runcell_sdk::Result;
use runcell_store::Keys;
use runcell_store::postgres::Server;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::postgres::Cluster;

/// A socket's whole path may have about a hundred bytes.
const SOCKET_FOLDER_BYTES: usize = 85;

pub struct Private {
    home: PathBuf,
    keys: Keys,
    joined: OnceCell<Arc<Joined>>,
}

/// This process as one of the cluster's users.
struct Joined {
    cluster: Arc<Cluster>,
    programs: Programs,
    home: PathBuf,
    password: String,
    locks: Locks,
    _membership: File,
    /// The socket may be reached through it.
    _folder: File,
}

/// A path to `folder` that is short enough for a socket, for this process and its children.
fn socket_folder(path: &Path, folder: &File) -> PathBuf {
    match fs::canonicalize("/proc/self") {
        Ok(own) if path.as_os_str().len() > SOCKET_FOLDER_BYTES => {
            own.join("fd").join(folder.as_raw_fd().to_string())
        }
        _ => path.to_owned(),
    }
}

impl Joined {
    fn new(home: PathBuf, keys: Keys) -> Result<Self> {
        let path = keeper::folder_in(&home);
        let programs = Programs::find(keeper::version_of_data(&path))?;
        fs::create_dir_all(&path)?;
        let folder = File::open(&path)?;
        let locks = Locks::in_home(&home);
        let password = keys.sign("role", ADMIN);
        let server = Server::on_socket(&socket_folder(&path, &folder), &programs.folder)?;
        Ok(Self {
            cluster: Arc::new(Cluster::new(
                server.as_role(ADMIN, &password, "postgres"),
                keys,
            )),
            _membership: locks.join()?,
            _folder: folder,
            programs,
            home,
            password,
            locks,
        })
    }

    fn start(&self) -> Result<()> {
        let _one_at_a_time = self.locks.take_turn_to_start()?;
        if self.locks.is_running()? {
            return Ok(());
        }
        keeper::start(&self.home, &self.programs.folder, &self.password)
    }
}

impl Private {
    pub fn new(home: &Path, keys: Keys) -> Self {
        Self {
            home: home.to_owned(),
            keys,
            joined: OnceCell::new(),
        }
    }

    pub fn check_programs(&self) -> Result<()> {
        Programs::find(keeper::version_of_data(&keeper::folder_in(&self.home))).map(drop)
    }

    /// Starts it unless it runs.
    pub async fn cluster(&self) -> Result<Arc<Cluster>> {
        let join = async || {
            let (home, keys) = (self.home.clone(), self.keys.clone());
            spawn_blocking(|| Joined::new(home, keys).map(Arc::new)).await?
        };
        let joined = self.joined.get_or_try_init(join).await?;
        if !joined.locks.is_running()? {
            let joined = Arc::clone(joined);
            spawn_blocking(move || joined.start()).await??;
        }
        Ok(Arc::clone(&joined.cluster))
    }

    /// A database of a project or a backup is here if this file exists.
    fn mark_of(&self, database: &str) -> PathBuf {
        self.home
            .join("databases")
            .join(format!("{database}.postgresql"))
    }

    pub fn has(&self, database: &str) -> Result<bool> {
        Ok(self.mark_of(database).try_exists()?)
    }

    pub fn claim(&self, database: &str) -> Result<()> {
        Ok(runcell_store::home::write_private(
            &self.mark_of(database),
            b"",
            true,
        )?)
    }

    pub fn release(&self, database: &str) -> Result<()> {
        match self.has(database)? {
            true => Ok(fs::remove_file(self.mark_of(database))?),
            false => Ok(()),
        }
    }
}
