//! From a new socket to an open connection: the protocol's headers, SASL, and the `open` frames.

use fe2o3_amqp_types::performatives::{ChannelMax, Open, Performative};
use fe2o3_amqp_types::sasl::{
    SaslChallenge, SaslCode, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse,
};
use jms_core::{Error, ErrorKind, Result};
use jms_net::admission::{Account, Admission, Client};
use serde_amqp::Value;

use super::Core;
use super::addresses::TOPIC_PREFIX;
use super::crowd::Seat;
use crate::protocol::frame::{self, Kind};
use crate::protocol::{self, Endpoint, MOST_SESSIONS, has, symbols, violation};
use crate::tunnel;
use crate::wire::{AMQP_HEADER, Opening, SASL_HEADER, Wire};

/// A client that has been admitted, and waits for our `open`.
pub(super) struct Guest {
    pub(super) wire: Wire,
    pub(super) open: Box<Open>,
    pub(super) account: Account,
    pub(super) seat: Seat,
    /// Who an operator is told that it is.
    pub(super) label: String,
}

impl Guest {
    pub(super) fn wants_the_seam(&self) -> bool {
        has(self.open.desired_capabilities.as_ref(), tunnel::CAPABILITY)
    }
}

pub(super) async fn greet(core: &Core, mut opening: Opening, client: &Client) -> Result<Guest> {
    let (admission, mut account) = (&core.options.admission, None);
    let mut header = opening.read_header().await?;
    if header == SASL_HEADER[..] {
        account = log_in(&mut opening, admission).await?;
        header = opening.read_header().await?;
    }
    if header != AMQP_HEADER[..] {
        opening.write(&SASL_HEADER).await?;
        return Err(violation("it does not speak AMQP 1.0"));
    }
    opening.write(&AMQP_HEADER).await?;
    let Performative::Open(open) = opening.read_frame().await?.decode()?.0 else {
        return Err(violation("it did not begin with `open`"));
    };
    let account = match account {
        Some(account) => Ok(account),
        None => admission.admit_anonymous(Some(client)).await.map(|()| admission.account(None)),
    };
    let wire = Wire::new(opening, core.options.idle_timeout, open.idle_time_out);
    match account.and_then(|account| Ok((account, core.crowd.seat(&core.budget)?))) {
        Ok((account, seat)) => {
            let product: String = protocol::property(&open, "product")
                .unwrap_or("AMQP client")
                .chars()
                .filter(|c| !c.is_control())
                .take(40)
                .collect();
            let user = account.user().map(|user| format!("{user}@")).unwrap_or_default();
            let label = format!("{product} ({user}{})", client.address());
            Ok(Guest { wire, open: Box::new(open), account, seat, label })
        }
        Err(refusal) => turn_away(core, wire, &open, refusal).await,
    }
}

/// Without users, any login passes here, and the connection is then judged as one that has none.
async fn log_in(opening: &mut Opening, admission: &Admission) -> Result<Option<Account>> {
    let offered: &[&str] = if admission.has_users() { &["PLAIN"] } else { &["ANONYMOUS", "PLAIN"] };
    let sasl_server_mechanisms = symbols(offered).unwrap_or_else(|| Vec::new().into());
    let mut hello = SASL_HEADER.to_vec();
    frame::write(
        &mut hello,
        Kind::Sasl,
        0,
        &frame::encode(&SaslMechanisms { sasl_server_mechanisms })?,
        &[],
    );
    opening.write(&hello).await?;
    let SaslInit { mechanism, mut initial_response, .. } = opening.read_frame().await?.decode()?.0;
    if mechanism.as_str() == "PLAIN" && initial_response.is_none() {
        opening.write_frame(Kind::Sasl, &SaslChallenge { challenge: Vec::new().into() }).await?;
        initial_response = Some(opening.read_frame().await?.decode::<SaslResponse>()?.0.response);
    }
    let response = initial_response.unwrap_or_default();
    let parts: Vec<_> = str::from_utf8(&response).unwrap_or_default().split('\0').collect();
    let outcome = match parts[..] {
        _ if !offered.contains(&mechanism.as_str()) => Err(SaslCode::Auth),
        _ if !admission.has_users() => Ok(None),
        [acting_as, user, password] if acting_as.is_empty() || acting_as == user => {
            let account = admission.log_in(user, password).await.map_err(|_| SaslCode::SysTemp);
            account.and_then(|account| account.map(Some).ok_or(SaslCode::Auth))
        }
        _ => Err(SaslCode::Auth),
    };
    let code = outcome.as_ref().err().cloned().unwrap_or(SaslCode::Ok);
    opening.write_frame(Kind::Sasl, &SaslOutcome { code, additional_data: None }).await?;
    outcome.map_err(|_| Error::new(ErrorKind::Security, "the login was refused"))
}

fn own_open(core: &Core, offered: &[&str], property: (&str, Value)) -> Open {
    let mut open = protocol::open("jms-api".into(), core.options.idle_timeout);
    open.properties.get_or_insert_default().insert(property.0.into(), property.1);
    let offered_capabilities = symbols(offered).filter(|_| !offered.is_empty());
    Open { channel_max: ChannelMax(MOST_SESSIONS - 1), offered_capabilities, ..open }
}

pub(super) fn welcome(
    core: &Core,
    remote: &Open,
    offered: &[&str],
    largest_message: usize,
) -> Endpoint {
    Endpoint::serving(
        &own_open(core, offered, ("topic-prefix", TOPIC_PREFIX.into())),
        remote,
        largest_message,
    )
}

/// An `open` cannot carry an error, so it says that a `close` follows.
pub(super) async fn turn_away<T>(
    core: &Core,
    wire: Wire,
    remote: &Open,
    refusal: Error,
) -> Result<T> {
    let own = own_open(core, &[], ("amqp:connection-establishment-failed", true.into()));
    let mut endpoint = Endpoint::serving(&own, remote, 0);
    endpoint.write_close(Some(&refusal));
    wire.hang_up(&mut endpoint).await;
    Err(refusal)
}
