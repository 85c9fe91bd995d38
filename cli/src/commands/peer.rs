//! `jms peer` and `jms forget`, which work on a multicast peer.

use clap::Args;
use futures::StreamExt;
use jms_api::multicast::{Counters, Peer};
use jms_api::{Connection, ConnectionEvent};

use crate::failure::Result;
use crate::interrupt::Interrupt;
use crate::output::{Output, Unwritten};
use crate::provider::Provider;
use crate::{diagnostics, holdings};

#[derive(Args)]
pub(crate) struct Forgetting {
    /// The peer's store id, as `jms peer` and `jms send` show it
    #[arg(value_name = "STORE-ID")]
    store_id: String,
}

pub(super) async fn forget(
    Forgetting { store_id }: Forgetting,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let forget = async |peer: &Peer| Ok(interrupt.or_give_up(peer.forget(&store_id)).await??);
    provider.with_peer(forget).await.map(drop)
}

pub(super) async fn keep_up(provider: &Provider, interrupt: &Interrupt) -> Result<()> {
    let mut output = Output::new(interrupt);
    let watch = async |peer: &Peer| {
        let report = async |connection: &dyn Connection| {
            report_until_stopped(peer, connection, &mut output, interrupt).await
        };
        provider.with_connection(None, report).await
    };
    let peer = provider.with_peer(watch).await?;
    list_holdings(&peer, &mut output);
    output.line(format_args!("counters {}", describe(&peer.counters())));
    print(&mut output).await
}

async fn report_until_stopped(
    peer: &Peer,
    connection: &dyn Connection,
    output: &mut Output,
    interrupt: &Interrupt,
) -> Result<()> {
    let mut events = connection.events();
    output.line(format_args!("peer {} at {}", peer.info(), peer.address()));
    peer.peers().iter().for_each(|other| output.line(format_args!("joined {other}")));
    list_holdings(peer, output);
    print(output).await?;
    diagnostics::say("ready");
    while let Some(Some(event)) = interrupt.unless_requested(events.next()).await {
        match event {
            ConnectionEvent::PeerJoined(other) => output.line(format_args!("joined {other}")),
            ConnectionEvent::PeerLeft(other) => output.line(format_args!("left {other}")),
            ConnectionEvent::PeerLost(other) => output.line(format_args!("lost {other}")),
            ConnectionEvent::Lost(error) => return Err(error.into()),
            _ => {}
        }
        print(output).await?;
    }
    Ok(())
}

/// The peer's job is to stay up, whether or not anyone reads this.
async fn print(output: &mut Output) -> Result<()> {
    match output.flush().await {
        Err(Unwritten::Interrupted) => Ok(()),
        printed => printed.or_else(Unwritten::unless_unwanted),
    }
}

fn list_holdings(peer: &Peer, output: &mut Output) {
    peer.holdings()
        .iter()
        .for_each(|one| output.line(format_args!("holds {}", holdings::describe(one))));
    peer.frozen_by()
        .iter()
        .for_each(|store| output.line(format_args!("holds a transaction of the peer {store}")));
}

fn describe(counters: &Counters) -> String {
    let all = [
        ("sent", counters.datagrams_sent),
        ("bytes-sent", counters.bytes_sent),
        ("received", counters.datagrams_received),
        ("repairs", counters.repairs),
        ("repeats", counters.repeats),
        ("malformed", counters.malformed),
        ("foreign", counters.foreign),
        ("forged", counters.forged),
        ("replayed", counters.replayed),
    ];
    all.map(|(name, count)| format!("{name}={count}")).join(" ")
}
