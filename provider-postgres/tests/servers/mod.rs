//! PostgreSQL and PgBouncer on loopback, each in a directory that goes with it.

#![allow(
    dead_code,
    clippy::unwrap_used,
    clippy::expect_used,
    reason = "each test target uses a part"
)]

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

/// The directory of PostgreSQL's programs.
pub(crate) const PROGRAMS: &str = "JMS_POSTGRES";
/// Neither server runs as root.
const NOBODY: u32 = 65_534;

fn is_root() -> bool {
    TempDir::new().unwrap().path().metadata().unwrap().uid() == 0
}

/// Gives a file to the user that the servers run as.
pub(crate) fn hand_over(path: &Path, mode: u32) {
    std::os::unix::fs::chown(path, is_root().then_some(NOBODY), None).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

fn unprivileged(program: impl AsRef<Path>, home: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(home).stdin(Stdio::null());
    command
}

fn home() -> TempDir {
    let home = TempDir::new().unwrap();
    hand_over(home.path(), 0o755);
    home
}

/// Below the ports that connections are given, so that none takes it during a restart.
pub(crate) fn free_port() -> u16 {
    let draw = || 20_000 + u16::from_le_bytes(jms_core::internal::random_bytes().unwrap()) % 12_000;
    std::iter::repeat_with(draw)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub(crate) async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// It has the database `shop`, which the role `app` owns. That role is no superuser.
pub(crate) struct Server {
    pub(crate) home: TempDir,
    pub(crate) port: u16,
}

impl Server {
    pub(crate) fn start() -> Self {
        let server = Self { home: home(), port: free_port() };
        server
            .run("initdb", "-D data -U postgres -A trust -E UTF8 --locale=C --no-sync".split(' '));
        server.configure(
            "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nshared_buffers = 32MB\nmax_connections = 200",
        );
        server.up();
        server
            .psql(&["CREATE ROLE app LOGIN PASSWORD 'se:cret'", "CREATE DATABASE shop OWNER app"]);
        server
    }

    /// A copy that follows this server, and that confirms each of its commits.
    pub(crate) fn with_synchronous_standby(&self) -> Self {
        let standby = Self { home: home(), port: free_port() };
        let source = format!("host=127.0.0.1 port={} user=postgres", self.port);
        standby.run(
            "pg_basebackup",
            ["-D", "data", "-R", "--no-sync", "--checkpoint=fast", "-d", &source],
        );
        standby.up();
        self.configure("synchronous_standby_names = '*'");
        self.stop("fast");
        self.up();
        self.psql(&["COMMENT ON DATABASE shop IS 'a commit that waits for the standby'"]);
        standby
    }

    fn run<'a>(&self, program: &str, arguments: impl IntoIterator<Item = &'a str>) {
        let programs =
            PathBuf::from(std::env::var_os(PROGRAMS).expect("run these with .ci/postgres.sh"));
        let output = unprivileged(programs.join(program), self.home.path())
            .args(arguments)
            .output()
            .unwrap();
        let log = std::fs::read_to_string(self.home.path().join("log")).unwrap_or_default();
        assert!(
            output.status.success(),
            "{program}: {}{log}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    /// As the superuser, in the database `postgres`.
    pub(crate) fn psql(&self, statements: &[&str]) {
        let url = format!("postgres://postgres@127.0.0.1:{}/postgres", self.port);
        let each = statements.iter().flat_map(|statement| ["-c", statement]);
        self.run("psql", ["-X", "-v", "ON_ERROR_STOP=1", &url].into_iter().chain(each));
    }

    /// The SQL that makes the database `shop` again.
    pub(crate) fn dump(&self) -> String {
        self.run("pg_dump", ["--inserts", "--no-owner", "-f", "dump", &self.url()]);
        let dump = std::fs::read_to_string(self.home.path().join("dump")).unwrap();
        let is_sql = |line: &&str| !(line.is_empty() || line.starts_with(['-', '\\']));
        dump.lines().filter(is_sql).flat_map(|line| [line, "\n"]).collect()
    }

    /// For the next start.
    pub(crate) fn configure(&self, lines: &str) {
        let path = self.home.path().join("data/postgresql.conf");
        std::fs::write(&path, format!("{}\n{lines}\n", std::fs::read_to_string(&path).unwrap()))
            .unwrap();
    }

    pub(crate) fn up(&self) {
        self.run(
            "pg_ctl",
            ["start", "-D", "data", "-l", "log", "-o", &format!("-p {}", self.port)],
        );
    }

    /// The mode `immediate` is a crash.
    pub(crate) fn stop(&self, mode: &str) {
        self.run("pg_ctl", ["stop", "-D", "data", "-m", mode]);
    }

    pub(crate) fn promote(&self) {
        self.run("pg_ctl", ["promote", "-D", "data"]);
    }

    /// Ends the sessions of the role `app`.
    pub(crate) fn cut(&self) {
        self.psql(&[
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'",
        ]);
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://app@127.0.0.1:{}/shop", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.home.path().join("data/postmaster.pid").exists() {
            self.stop("immediate");
        }
    }
}

/// PgBouncer in transaction mode.
pub(crate) struct Pooler {
    _home: TempDir,
    child: Child,
    port: u16,
}

impl Pooler {
    pub(crate) fn before(server: &Server) -> Self {
        Self::with(server, "")
    }

    pub(crate) fn with(server: &Server, more_settings: &str) -> Self {
        let (home, port) = (home(), free_port());
        let settings = format!(
            "[databases]\nshop = host=127.0.0.1 port={} user=app\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n\
             ignore_startup_parameters = extra_float_digits\n{more_settings}\n",
            server.port
        );
        std::fs::write(home.path().join("pgbouncer.ini"), settings).unwrap();
        let mut child =
            unprivileged("pgbouncer", home.path()).args(["-q", "pgbouncer.ini"]).spawn().unwrap();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert_eq!(child.try_wait().unwrap(), None, "pgbouncer has ended");
            std::thread::sleep(Duration::from_millis(10));
        }
        Self { _home: home, child, port }
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://app@127.0.0.1:{}/shop", self.port)
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
