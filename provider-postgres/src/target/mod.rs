//! Which database a URL names, read as libpq reads it, and how the provider uses that database.

mod passfile;
mod tls;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use jms_core::Result;
use jms_core::backend::ProviderUrl;
use jms_net::credentials::{decoded, split};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Connection, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::invalid;
use crate::schema::Schema;

/// libpq's parameters, each with its variable. The driver reads the first `FOR_THE_DRIVER` itself.
const PARAMETERS: [(&str, &str); 23] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
    ("tcp_user_timeout", ""),
    ("passfile", "PGPASSFILE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];
const FOR_THE_DRIVER: usize = 16;

/// libpq's parameters that have no effect here, each with its variable and the values that ask for
/// nothing more than the provider does. With `None`, that is any.
const PASSED_OVER: [(&str, &str, Option<&[&str]>); 7] = [
    ("client_encoding", "", None),
    ("fallback_application_name", "", None),
    ("sslcompression", "", None),
    ("sslsni", "", None),
    ("gssencmode", "PGGSSENCMODE", Some(&["disable", "prefer"])),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", Some(&["TLSv1", "TLSv1.1", "TLSv1.2"])),
    ("service", "PGSERVICE", Some(&[])),
];

/// Where Debian and Red Hat, and then everyone else, keep the server's socket.
const DEFAULT_HOSTS: &str = if cfg!(unix) { "/var/run/postgresql,/tmp" } else { "localhost" };
const SHORTEST_LEASE: Duration = Duration::from_secs(1);
const LONGEST_LEASE: Duration = Duration::from_secs(3600);

type Parameters = BTreeMap<&'static str, String>;

/// Where a process hears of other processes' messages.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Listen {
    /// At the URL's server, unless that turns out to be a pooler.
    Auto,
    /// At this host and port, past the pooler.
    At(String, String),
    Off,
}

pub(crate) struct Target {
    parameters: Parameters,
    home: Option<PathBuf>,
    pub(crate) schema: Schema,
    /// Beside the one that listens and renews the lease.
    pub(crate) pool_size: usize,
    pub(crate) lease: Duration,
    pub(crate) listen: Listen,
    pub(crate) is_read_only: bool,
}

/// What it takes to make a connection.
#[derive(Clone)]
pub(crate) struct Endpoint {
    first: Config,
    /// The driver gives all its hosts one password. Where theirs differ, each host has one of these.
    others: Vec<Config>,
    tls: MakeRustlsConnect,
}

type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

impl Endpoint {
    pub(crate) async fn connect(
        &self,
    ) -> Result<(Client, Connection<Socket, Stream>), tokio_postgres::Error> {
        let mut connected = self.first.connect(self.tls.clone()).await;
        for config in &self.others {
            if connected.is_err() {
                connected = config.connect(self.tls.clone()).await;
            }
        }
        connected
    }
}

/// Splits `HOST`, `HOST:PORT` or `[ADDRESS]:PORT`.
fn host_and_port(text: &str) -> (&str, &str) {
    let (host, port) =
        text.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((text, ""));
    (host.trim_start_matches('[').trim_end_matches(']'), port)
}

fn read_location(location: &str) -> Result<Parameters> {
    let rest = location.strip_prefix("//").ok_or_else(|| {
        invalid("the URL has no `//`; write postgres://USER:PASSWORD@HOST:PORT/DATABASE")
    })?;
    let (credentials, rest) = split(rest);
    let credentials = credentials.unwrap_or_default();
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
    let ports = if ports.concat().is_empty() { String::new() } else { ports.join(",") };
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts.join(",")),
        ("port", &ports),
        ("dbname", database),
    ];
    let given = parts.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| Ok((name, decoded(value)?))).collect()
}

impl Target {
    pub(crate) fn take_from(
        url: &mut ProviderUrl,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let mut parameters = read_location(url.location())?;
        if url.take::<bool>("ssl")? == Some(true) {
            parameters.insert("sslmode", "require".into());
        }
        let inherited = |name: &str| Some(name).filter(|name| !name.is_empty()).and_then(&variable);
        for (name, fallback) in PARAMETERS {
            let given = url.take::<String>(name)?.or_else(|| parameters.remove(name));
            let given = given.or_else(|| inherited(fallback));
            parameters.extend(given.filter(|it| !it.is_empty()).map(|it| (name, it)));
        }
        for (name, fallback, harmless) in PASSED_OVER {
            let given =
                url.take::<String>(name)?.or_else(|| inherited(fallback)).unwrap_or_default();
            if !given.is_empty() && harmless.is_some_and(|all| !all.contains(&given.as_str())) {
                return Err(invalid(format!(
                    "{name}={given:?} is not supported; take it out of the URL, and unset {fallback}"
                )));
            }
        }
        let address = parameters.get("hostaddr").cloned();
        parameters.entry("host").or_insert_with(|| address.unwrap_or(DEFAULT_HOSTS.into()));
        let is_read_only = url.is_read_only();
        let attributes = if is_read_only { "any" } else { "read-write" };
        // The driver lacks these words.
        if let Some(wanted) = parameters.get_mut("target_session_attrs") {
            match wanted.as_str() {
                "primary" => *wanted = "read-write".into(),
                "standby" => *wanted = "read-only".into(),
                "prefer-standby" => *wanted = attributes.into(),
                _ => {}
            }
        }
        let defaults = [
            ("application_name", "jms"),
            ("connect_timeout", "10"),
            ("target_session_attrs", attributes),
        ];
        for (name, value) in defaults {
            parameters.entry(name).or_insert_with(|| value.into());
        }
        let connections = url.take_with("connections", |text| {
            let count = text.parse().ok().filter(|count| (2..=1000).contains(count));
            count.ok_or("expected a whole number from 2 to 1000")
        })?;
        let lease = url.take_duration("lease")?.unwrap_or(Duration::from_secs(10));
        if !(SHORTEST_LEASE..=LONGEST_LEASE).contains(&lease) {
            return Err(invalid("the URL parameter lease is out of range; use 1s to 1h"));
        }
        let listen = url.take_with("listen", |text| match (text, host_and_port(text)) {
            ("off", _) => Ok(Listen::Off),
            (_, (host, port)) if port.parse::<u16>().is_ok() => {
                Ok(Listen::At(host.into(), port.into()))
            }
            _ => Err("expected HOST:PORT or off"),
        })?;
        Ok(Self {
            parameters,
            home: variable("HOME").map(PathBuf::from),
            schema: url.take("schema")?.unwrap_or_default(),
            pool_size: connections.unwrap_or(5_usize) - 1,
            lease,
            listen: listen.unwrap_or(Listen::Auto),
            is_read_only,
        })
    }

    /// Reads the files of passwords and certificates anew, so that they can change between
    /// connections. `is_for_listening` gives the server that `listen` names, if it names one.
    pub(crate) async fn endpoint(&self, is_for_listening: bool) -> Result<Endpoint> {
        let mut parameters = self.parameters.clone();
        if let (true, Listen::At(host, port)) = (is_for_listening, &self.listen) {
            parameters.remove("hostaddr");
            parameters.extend([("host", host.clone()), ("port", port.clone())]);
        }
        let mut first = config_of(&parameters)?;
        let tls = tls::configure(&mut first, &parameters, self.home.as_deref()).await?;
        let mut others = Vec::new();
        if first.get_password().is_none() {
            let file = parameters.get("passfile").map(PathBuf::from);
            let file = file.or_else(|| Some(self.home.as_ref()?.join(".pgpass")));
            let passwords = passfile::look_up(file, &first).await?;
            if passwords.iter().any(|password| *password != passwords[0]) {
                for (at, password) in passwords.iter().enumerate() {
                    let mut own = config_of(&of_one_host(&parameters, at))?;
                    own.ssl_mode(first.get_ssl_mode());
                    password.iter().for_each(|password| _ = own.password(password));
                    others.push(own);
                }
                first = others.remove(0);
            } else if let Some(Some(password)) = passwords.first() {
                first.password(password);
            }
        }
        Ok(Endpoint { first, others, tls })
    }
}

fn of_one_host(parameters: &Parameters, at: usize) -> Parameters {
    let mut own = parameters.clone();
    for name in ["host", "hostaddr", "port"] {
        // One port stands for all.
        own.entry(name).and_modify(|list| *list = list.split(',').nth(at).unwrap_or(list).into());
    }
    own
}

fn config_of(parameters: &Parameters) -> Result<Config> {
    let mut text = String::new();
    for (name, value) in
        PARAMETERS[..FOR_THE_DRIVER].iter().filter_map(|(name, _)| parameters.get_key_value(name))
    {
        // The driver takes one host at a time.
        let values =
            if *name == "host" { value.split(',').collect() } else { vec![value.as_str()] };
        for value in values {
            text += &format!("{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"));
        }
    }
    // The cause names the parameter, and never its value.
    let mut config: Config = text.parse().map_err(|error: tokio_postgres::Error| {
        let cause = error.into_source().map(|cause| cause.to_string()).unwrap_or_default();
        invalid(format!("the URL or a PG variable has an {cause}"))
    })?;
    let number = |name| {
        let refuse = |_| invalid(format!("the URL parameter {name} is not a whole number"));
        parameters.get(name).map(|text| text.parse::<u32>().map_err(refuse)).transpose()
    };
    if let Some(count) = number("keepalives_count")? {
        config.keepalives_retries(count);
    }
    // The driver would read this as seconds.
    if let Some(millis) = number("tcp_user_timeout")? {
        config.tcp_user_timeout(Duration::from_millis(millis.into()));
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::Host;

    use super::*;

    fn config(url: &str, variables: &[(&str, &str)]) -> Result<Config> {
        let variable = |name: &str| Some(variables.iter().find(|one| one.0 == name)?.1.to_owned());
        config_of(&Target::take_from(&mut url.parse()?, variable)?.parameters)
    }

    #[test]
    fn a_url_is_read_as_libpq_reads_it() {
        let read = config("postgres://me:p@s%27s\\@a:1,[::1],b:3/my%20shop", &[]).unwrap();
        assert_eq!(read.get_hosts(), ["a", "::1", "b"].map(|host| Host::Tcp(host.into())));
        assert_eq!(read.get_ports(), [1, 5432, 3]);
        assert_eq!((read.get_user(), read.get_dbname()), (Some("me"), Some("my shop")));
        assert_eq!(read.get_password(), Some(&b"p@s's\\"[..]));
    }

    #[test]
    fn a_parameter_wins_over_the_location_and_that_over_a_variable() {
        let variables =
            [("PGHOST", "far"), ("PGPORT", "7"), ("PGUSER", "env"), ("PGDATABASE", "env")];
        let read = config("postgres://url@/url?dbname=parameter", &variables).unwrap();
        assert_eq!(
            (read.get_hosts(), read.get_ports()),
            (&[Host::Tcp("far".into())][..], &[7][..])
        );
        assert_eq!((read.get_user(), read.get_dbname()), (Some("url"), Some("parameter")));
    }

    #[test]
    fn a_url_that_other_programs_share_is_taken_unless_it_asks_for_more() {
        let shared = "postgres:///shop?hostaddr=127.0.0.1&ssl=true&client_encoding=UTF8&gssencmode=disable\
                      &sslsni=1&ssl_min_protocol_version=TLSv1.2&target_session_attrs=primary";
        assert_eq!(config(shared, &[]).unwrap().get_hosts(), [Host::Tcp("127.0.0.1".into())]);
        for variable in [
            ("PGSERVICE", "prod"),
            ("PGGSSENCMODE", "require"),
            ("PGSSLMINPROTOCOLVERSION", "TLSv1.3"),
        ] {
            assert!(
                config("postgres://", &[variable]).unwrap_err().to_string().contains(variable.0)
            );
        }
    }

    #[test]
    fn an_error_names_the_part_and_no_password() {
        for (url, part) in [
            ("postgres://me:secret@host:x/db", "port"),
            ("postgres:host", "`//`"),
            ("postgres://me:secret@host?schema=A-b", "schema"),
            ("postgres://me:secret@host?connections=1", "connections"),
            ("postgres://me:secret@host?listen=yes", "listen"),
            ("postgres://me:secret@host?lease=1ms", "lease"),
            ("postgres://me:secret@host?keepalives_count=x", "keepalives_count"),
        ] {
            let error = config(url, &[]).unwrap_err().to_string();
            assert!(error.contains(part) && !error.contains("secret"), "{error}");
        }
    }
}
