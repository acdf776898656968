//! The keeper: a copy of this program that runs a home's PostgreSQL for as long as any runcell uses
//! it. It outlives the runcell that started it, and ends with the server.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use runcell_sdk::{Result, text};
use runcell_store::postgres::unavailable;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, geteuid, kill_process, setsid};

/// The cluster's superuser.
pub const ADMIN: &str = "runcell";

const ARGUMENT: &str = "--as-database-keeper";
const READY: &str = "ready";
const PASSWORD_VARIABLE: &str = "RUNCELL_DATABASE_PASSWORD";
/// How long a start is tried again. The processes of a server that was killed take a moment to end.
const RETRY_TIME: Duration = Duration::from_secs(5);
/// So that commands in a row share one start.
const LINGER: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(5);
const LOCALE: &str = if cfg!(target_os = "macos") {
    "en_US.UTF-8"
} else {
    "C.UTF-8"
};

const SETTINGS: [&str; 6] = [
    "listen_addresses=",
    "port=5432",
    "timezone=UTC",
    "shared_buffers=64MB",
    // A statement or its error may quote a project's rows, and would fill the log.
    "log_min_error_statement=panic",
    "log_min_messages=fatal",
];

pub fn folder_in(home: &Path) -> PathBuf {
    home.join("postgres")
}

pub fn version_of_data(folder: &Path) -> Option<u32> {
    let text = fs::read_to_string(folder.join("data/PG_VERSION")).ok()?;
    text.trim().parse().ok()
}

/// Each is given up when its holder dies.
pub struct Locks(PathBuf);

impl Locks {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("locks"))
    }

    fn open(&self, name: &str) -> io::Result<File> {
        File::options()
            .append(true)
            .create(true)
            .open(self.0.join(format!("postgres.{name}")))
    }

    fn take(&self, name: &str) -> io::Result<File> {
        let file = self.open(name)?;
        file.lock().map(|()| file)
    }

    /// It waits for a keeper that is stopping the server.
    pub fn join(&self) -> io::Result<File> {
        let file = self.open("users")?;
        file.lock_shared().map(|()| file)
    }

    pub fn take_turn_to_start(&self) -> io::Result<File> {
        self.take("starting")
    }

    pub fn is_running(&self) -> io::Result<bool> {
        match self.open("running")?.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Returns once the server has had no user for a moment, and keeps new ones waiting.
    fn outlast_users(&self) -> io::Result<File> {
        loop {
            drop(self.take("users")?);
            sleep(LINGER);
            let file = self.open("users")?;
            if file.try_lock().is_ok() {
                return Ok(file);
            }
        }
    }
}

/// Returns once the server takes connections.
pub fn start(home: &Path, programs: &Path, password: &str) -> Result<()> {
    let mut command = Command::new(runcell_runtime::own_program()?);
    command
        .arg0("runcell")
        .arg(ARGUMENT)
        .args([home, programs])
        .current_dir("/");
    command.env_clear().env(PASSWORD_VARIABLE, password);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut keeper = command.spawn()?;
    let mut said = String::new();
    if let Some(output) = keeper.stdout.take() {
        BufReader::new(output).read_line(&mut said)?;
    }
    spawn(move || keeper.wait());
    match said.trim() {
        READY => Ok(()),
        cause => Err(unavailable(&format!(
            "it did not start: {}",
            cause.trim_end_matches('.')
        ))),
    }
}

/// Takes over the process if it was started as a keeper.
pub fn serve_if_database_keeper() {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let [role, home, programs] = arguments.as_slice()
        && role == ARGUMENT
    {
        if let Err(error) = Keeper::new(home.as_ref(), programs.into()).and_then(Keeper::keep) {
            say(&text::one_line(&error.to_string()));
        }
        std::process::exit(0)
    }
}

/// Whoever started the keeper may have gone.
fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// PostgreSQL refuses to run as root. This is the user and the group that it then gets.
fn stand_in() -> io::Result<Option<(u32, u32)>> {
    if !geteuid().is_root() {
        return Ok(None);
    }
    let find = |name| nix::unistd::User::from_name(name).ok().flatten();
    let user = find("postgres").or_else(|| find("nobody"));
    let user =
        user.ok_or_else(|| io::Error::other("there is no user postgres or nobody to run it"))?;
    Ok(Some((user.uid.as_raw(), user.gid.as_raw())))
}

struct Keeper {
    locks: Locks,
    programs: PathBuf,
    owner: Option<(u32, u32)>,
    /// The cluster's folder. On Linux it leads through `_inherited`, since only its owner can pass
    /// through the home.
    folder: PathBuf,
    _inherited: OwnedFd,
}

impl Keeper {
    fn new(home: &Path, programs: PathBuf) -> io::Result<Self> {
        // Ctrl-C is for the runcell that started it.
        setsid()?;
        let path = folder_in(home);
        let inherited = rustix::fs::open(&path, OFlags::DIRECTORY, Mode::empty())?;
        let keeper = Self {
            locks: Locks::in_home(home),
            programs,
            owner: stand_in()?,
            folder: match cfg!(target_os = "linux") {
                true => format!("/proc/self/fd/{}", inherited.as_raw_fd()).into(),
                false => path.clone(),
            },
            _inherited: inherited,
        };
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
        keeper.hand_over(&path)?;
        Ok(keeper)
    }

    fn hand_over(&self, path: &Path) -> io::Result<()> {
        self.owner
            .map_or(Ok(()), |(user, group)| chown(path, Some(user), Some(group)))
    }

    fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command
            .env_clear()
            .env("LC_ALL", "C")
            .env("PATH", "/usr/bin:/bin");
        command.stdin(Stdio::null()).stdout(Stdio::null());
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        command
    }

    fn cannot_run(&self, error: io::Error) -> io::Error {
        let by = self
            .owner
            .map(|(user, _)| format!(" by user {user}"))
            .unwrap_or_default();
        io::Error::other(format!(
            "the programs in {} cannot be run{by}: {error}",
            self.programs.display()
        ))
    }

    /// The data gets its name last, so a half-made cluster is never used.
    fn create(&self) -> io::Result<()> {
        let draft = self.folder.join("draft");
        if draft.exists() {
            fs::remove_dir_all(&draft)?;
        }
        let mut password = tempfile::NamedTempFile::new_in(&self.folder)?;
        password.write_all(
            std::env::var(PASSWORD_VARIABLE)
                .unwrap_or_default()
                .as_bytes(),
        )?;
        self.hand_over(password.path())?;
        let mut initdb = self.command("initdb");
        initdb.args([
            "--username",
            ADMIN,
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale",
            LOCALE,
        ]);
        initdb.arg("--pwfile").arg(password.path()).arg(&draft);
        let outcome = initdb.output().map_err(|error| self.cannot_run(error))?;
        if !outcome.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&outcome.stderr)));
        }
        fs::rename(draft, self.data())
    }

    /// A keeper that was killed has left its server running.
    fn stop_orphan(&self) -> io::Result<()> {
        if UnixStream::connect(self.folder.join(".s.PGSQL.5432")).is_ok() {
            let mut stop = self.command("pg_ctl");
            stop.args(["stop", "--mode=fast", "--pgdata"])
                .arg(self.data())
                .output()?;
        }
        Ok(())
    }

    /// The server's own file has its process id first, and its state last.
    fn is_ready(&self, server: &Child) -> bool {
        let state = fs::read_to_string(self.data().join("postmaster.pid")).unwrap_or_default();
        let mut lines = state.lines();
        lines.next() == Some(&server.id().to_string())
            && lines.last().map(str::trim) == Some("ready")
    }

    fn try_to_start(&self) -> io::Result<Child> {
        let log = self.folder.join("log");
        // The folder is another user's, who could have put a link here.
        let _ = fs::remove_file(&log);
        let mut command = self.command("postgres");
        command
            .arg("-D")
            .arg(self.data())
            .stderr(File::create_new(&log)?);
        command.arg(format!(
            "--unix_socket_directories=\"{}\"",
            self.folder.display()
        ));
        command.args(SETTINGS.map(|setting| format!("--{setting}")));
        let mut server = command.spawn().map_err(|error| self.cannot_run(error))?;
        while !self.is_ready(&server) {
            if server.try_wait()?.is_some() {
                return Err(io::Error::other(text::clipped(
                    &fs::read_to_string(&log)?,
                    1000,
                )));
            }
            sleep(POLL);
        }
        Ok(server)
    }

    fn keep(self) -> io::Result<()> {
        if !self.data().exists() {
            self.create()?;
        }
        self.stop_orphan()?;
        let since = Instant::now();
        let mut server = loop {
            match self.try_to_start() {
                Err(_) if since.elapsed() < RETRY_TIME => sleep(20 * POLL),
                outcome => break outcome?,
            }
        };
        let running = self.locks.take("running")?;
        say(READY);
        let id = Pid::from_child(&server);
        let locks = Locks(self.locks.0.clone());
        spawn(move || {
            // New users wait on this until the process ends, and then start a server of their own.
            std::mem::forget(locks.outlast_users());
            drop(running);
            kill_process(id, Signal::INT)
        });
        server.wait().map(drop)
    }
}
