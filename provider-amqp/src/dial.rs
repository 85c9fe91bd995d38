//! Reaching a broker: TCP, TLS, SASL, and the exchange of `open` frames.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fe2o3_amqp_types::performatives::{Open, Performative};
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslMechanisms, SaslOutcome};
use jms_core::{Error, ErrorKind, Result};
use jms_net::tls::{Trust, certificate_refusal};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::options::{Host, Options, invalid};
use crate::protocol::frame::Kind;
use crate::protocol::{self, client_id_in_use, error_of, lost, symbols};
use crate::tunnel;
use crate::wire::{AMQP_HEADER, Opening, SASL_HEADER, Socket};

pub(crate) struct Dialer {
    pub(crate) options: Arc<Options>,
    tls: Option<TlsConnector>,
    /// The host that answered last, which is tried first.
    favourite: AtomicUsize,
}

impl Dialer {
    pub(crate) async fn new(options: Arc<Options>) -> Result<Self> {
        let tls = if options.is_secure {
            let trust = Trust::of(options.ca_file.clone()).await?;
            Some(Arc::new(trust.client_config().await?).into())
        } else {
            None
        };
        Ok(Self { options, tls, favourite: AtomicUsize::new(0) })
    }

    /// Tries each host until `establish` succeeds on one, or fails as it would on all.
    pub(crate) async fn dial<T, Fut>(
        &self,
        container: &str,
        establish: impl Fn(Opening, Open) -> Fut,
    ) -> Result<T>
    where
        Fut: Future<Output = Result<T>>,
    {
        let (hosts, limit) = (&self.options.hosts, self.options.connect_timeout);
        let login = match &self.options.login {
            Some(login) => Some((login.user(), login.password().await?)),
            None => None,
        };
        let (first, mut failures) = (self.favourite.load(Relaxed), Vec::new());
        for index in (first..hosts.len()).chain(0..first) {
            let host = &hosts[index];
            let mut is_reached = false;
            let attempt = async {
                let mut dialled = self.reach(host).await?;
                is_reached = true;
                dialled.log_in(login.as_ref()).await?;
                let open = dialled.open(self.own_open(host, container)).await;
                let established = establish(dialled, open.map_err(|error| self.unopened(error))?);
                established.await.map_err(|error| self.unwelcome(error, container))
            };
            let attempted = timeout(limit, attempt).await.unwrap_or_else(|_| {
                let is_suspect = self.tls.is_some() && !is_reached;
                let hint = if is_suspect { "; check that this port speaks TLS" } else { "" };
                Err(lost(format!("no answer within the connect-timeout of {limit:?}{hint}")))
            });
            match attempted {
                Ok(established) => {
                    self.favourite.store(index, Relaxed);
                    return Ok(established);
                }
                Err(error) if error.is_retryable() => failures.push(format!("{host}: {error}")),
                Err(error) => {
                    return Err(
                        Error::new(error.kind(), format!("{host}: {error}")).with_source(error)
                    );
                }
            }
        }
        Err(lost(format!("no broker can be reached ({})", failures.join("; "))))
    }

    /// RabbitMQ hangs up on a login that is good for no such virtual host.
    fn unopened(&self, error: Error) -> Error {
        let Some(vhost) = &self.options.vhost else { return error };
        let remedy = format!("check that the virtual host {vhost:?} exists, and admits this user");
        Error::new(error.kind(), format!("{error}, after the login; {remedy}"))
    }

    /// Artemis refuses a connection only once it is open, and says little.
    fn unwelcome(&self, error: Error, container: &str) -> Error {
        match error.kind() {
            ErrorKind::InvalidClientId => client_id_in_use(container),
            ErrorKind::Security if self.options.login.is_none() => {
                let description = format!("{error}; write amqp://USER:PASSWORD@HOST");
                Error::new(ErrorKind::Security, description)
            }
            _ => error,
        }
    }

    async fn reach(&self, host: &Host) -> Result<Opening> {
        let tcp = TcpStream::connect((&*host.name, host.port)).await.map_err(lost)?;
        // Without it, commits run at a third of the rate.
        tcp.set_nodelay(true).map_err(lost)?;
        let socket: Box<dyn Socket> = match &self.tls {
            None => Box::new(tcp),
            Some(tls) => {
                let name = ServerName::try_from(host.name.clone())
                    .map_err(|_| invalid("no certificate can have this host name"))?;
                Box::new(tls.connect(name, tcp).await.map_err(tls_failure)?)
            }
        };
        Ok(Opening::new(socket))
    }

    fn own_open(&self, host: &Host, container: &str) -> Open {
        let hostname = self
            .options
            .vhost
            .as_ref()
            .map_or_else(|| host.name.clone(), |vhost| format!("vhost:{vhost}"));
        let desired = [
            "sole-connection-for-container",
            "DELAYED_DELIVERY",
            "SHARED-SUBS",
            tunnel::CAPABILITY,
        ];
        Open {
            hostname: Some(hostname),
            desired_capabilities: symbols(&desired),
            ..protocol::open(container.to_owned(), self.options.idle_timeout)
        }
    }
}

fn tls_failure(error: io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(tls) => certificate_refusal(tls).unwrap_or_else(|| {
            invalid(format!(
                "TLS failed ({error}); check that this port speaks it, or write amqp://"
            ))
        }),
        None => lost(format!("TLS failed ({error}); check that this port speaks it")),
    }
}

impl Opening {
    async fn exchange_headers(&mut self, header: [u8; 8]) -> Result<()> {
        self.write(&header).await?;
        if self.read_header().await? != header[..] {
            return Err(invalid(
                "the port does not speak AMQP 1.0 with SASL; check it, and whether it needs amqps://",
            ));
        }
        Ok(())
    }

    async fn log_in(&mut self, login: Option<&(&str, String)>) -> Result<()> {
        self.exchange_headers(SASL_HEADER).await?;
        let offered =
            self.read_frame().await?.decode::<SaslMechanisms>()?.0.sasl_server_mechanisms.0;
        let (mechanism, response, remedy) = match login {
            Some((user, password)) => {
                ("PLAIN", format!("\0{user}\0{password}"), "check the user name and password")
            }
            None => ("ANONYMOUS", String::new(), "give a user name and password"),
        };
        let refused = |why| Error::new(ErrorKind::Security, format!("the broker {why}; {remedy}"));
        if offered.iter().all(|one| one.as_str() != mechanism) {
            return Err(refused(format!("does not offer SASL {mechanism}")));
        }
        let initial_response = Some(response.into_bytes().into());
        self.write_frame(
            Kind::Sasl,
            &SaslInit { mechanism: mechanism.into(), initial_response, hostname: None },
        )
        .await?;
        match self.read_frame().await?.decode::<SaslOutcome>()?.0.code {
            SaslCode::Ok => Ok(()),
            SaslCode::Sys | SaslCode::SysTemp => Err(lost("the broker cannot check logins now")),
            SaslCode::Auth | SaslCode::SysPerm => Err(refused("refused the login".into())),
        }
    }

    async fn open(&mut self, own: Open) -> Result<Open> {
        self.exchange_headers(AMQP_HEADER).await?;
        self.write_frame(Kind::Amqp, &own).await?;
        match self.read_frame().await?.decode()?.0 {
            Performative::Open(open) => Ok(open),
            Performative::Close(close) => Err(error_of(close.error.as_ref())),
            _ => Err(lost("the broker did not answer with `open`")),
        }
    }
}
