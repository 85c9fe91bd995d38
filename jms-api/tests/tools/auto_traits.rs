//! What the compiler infers is part of the API too, and a new private field could take it away.

use jms_api::backend::{Answer, Command, EventSink, ProviderUrl, Reply, Responder};
use jms_api::bridge::{Bridge, Forwarding};
use jms_api::container::{Container, ContainerBuilder, Context};
use jms_api::directory::{Directory, Loader};
use jms_api::request::{Requestor, RequestorBuilder};
use jms_api::*;

const fn moves<T: Send + Unpin>() {}
const fn is_shared<T: Send + Sync + Unpin>() {}

macro_rules! each {
    ($check:ident: $($type:ty),*) => { const _: () = { $($check::<$type>();)* }; };
}

each!(is_shared: Error, Destination, Message, Envelope, ReceivedMessage, Delivery, Receipt, Selector);
each!(is_shared: Source, SendOptions, ConnectionOptions, FactoryOptions, Policies, Selection, Stats);
each!(is_shared: Transaction<'_>, Completion, Closer, Listening, ListenerContext, Deliveries);
each!(is_shared: Registry, Directory, Loader, Bridge, Forwarding, Requestor, RequestorBuilder);
each!(is_shared: Container, ContainerBuilder, Context);
each!(is_shared: Command, Reply, Answer, Responder, EventSink, ProviderUrl);
each!(moves: Events, SendFuture<'_>, StartSend<'_>, ReceiveFuture<'_>, TimedReceiveFuture<'_>);

/// It need only compile: each of these can be spawned.
const _: fn(&Requestor, ContainerBuilder, Container, &Forwarding, Transaction<'_>) =
    |requestor, builder, container, bridge, transaction| {
        fn spawns(_: impl Future + Send) {}
        spawns(connect("mem://"));
        spawns(Directory::load("jms.toml"));
        spawns(requestor.request_typed::<u32>(&0));
        spawns(builder.respond_typed(|number: u32, _| async move { Ok(number) }));
        spawns(container.shutdown());
        spawns(bridge.shutdown());
        spawns(transaction.commit());
    };
