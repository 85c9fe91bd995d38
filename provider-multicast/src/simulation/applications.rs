//! The programs that run on the peers. Each carries on through whatever happens to its host.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use jms_core::backend::{Outcome, Transfer};
use jms_core::{Destination, Envelope, ErrorKind, Priority, Result, Subscription};

use super::client::Client;
use super::model::{Fate, Queue, Sent, envelope, number_of};
use super::world::World;
use crate::time::MILLISECOND;

/// Competed for by movers, which send what they take to `OUTPUT` in the same transaction.
pub(super) const INPUT: &str = "input";
pub(super) const OUTPUT: &str = "output";
/// Has one consumer at a time, so its order can be checked.
pub(super) const SOLO: &str = "solo";
pub(super) const SHARED: &str = "shared";

pub(super) fn topic() -> Destination {
    Destination::topic("news").unwrap()
}

fn queue(name: &str) -> Destination {
    Destination::queue(name).unwrap()
}

fn any_host(world: &World) -> usize {
    let hosts = world.get().layout.hosts;
    world.below(hosts as u64) as usize
}

async fn connect(world: &World, host: usize, client_id: Option<&str>) -> Client {
    loop {
        match Client::connect(world, host, client_id).await {
            Ok(client) => return client,
            Err(_) => world.dawdle(100 * MILLISECOND).await,
        }
    }
}

/// Makes a message, and tells the model that it is about to be sent.
fn compose(
    world: &World,
    host: usize,
    session: u64,
    to: &Destination,
    made_from: Option<u64>,
) -> Envelope {
    // Some sessions send nothing persistent to the topic, which is what the bypass needs.
    let is_hasty = to.is_topic() && (session / 4).is_multiple_of(3);
    let persistent = made_from.is_some() || to.name() == INPUT || !(is_hasty || world.chance(30));
    let priority = if world.chance(15) { Priority::HIGHEST } else { Priority::DEFAULT };
    let size = if world.chance(4) { world.below(12_000) } else { world.below(200) };
    let state = &mut *world.get();
    let number = state.next_number();
    let envelope = envelope(number, to, priority, persistent, size as usize);
    let router = if state.layout.via == Some(host) { 0 } else { host };
    let known = state.model.known_by.iter().filter(|(_, hosts)| hosts.contains(&router));
    // What lapses with a link is owed only as long as no link stands between sender and router.
    let known = known.filter(|(queue, _)| router == host || !queue.starts_with("plain"));
    let owed_to = if to.is_queue() {
        vec![to.name().into()]
    } else {
        known.map(|(queue, _)| queue.clone()).collect()
    };
    let (stream, store) = ((session, priority, persistent), state.hosts[host].store.unwrap());
    state.note(format_args!("host {host} sends {number} to {to}, {stream:?}, for {owed_to:?}"));
    let sent = Sent {
        envelope: envelope.clone(),
        stream,
        host,
        store,
        fate: Fate::Unknown,
        owed_to,
        made_from,
    };
    state.model.messages.insert(number, sent);
    envelope
}

fn record<T>(world: &World, sends: &[Envelope], reply: &Result<T>) {
    let state = &mut *world.get();
    let fate = match reply.as_ref().map_err(|error| error.kind()) {
        Ok(_) => Fate::Confirmed { at: state.now },
        Err(ErrorKind::ConnectionLost | ErrorKind::OutcomeUnknown) => Fate::Unknown,
        Err(_) => Fate::Refused,
    };
    for number in sends.iter().map(number_of) {
        state.note(format_args!("message {number} is {fate:?}"));
        state.model.settle_fate(number, fate);
        state.model.count(match fate {
            Fate::Confirmed { .. } => "confirmed sends",
            Fate::Unknown => "sends of unknown fate",
            Fate::Refused => "refused sends",
        });
    }
}

pub(super) async fn producer(world: World, host: usize) {
    while !world.is_calm() {
        let mut client = connect(&world, host, None).await;
        let first_session = world.next_number();
        // Order is promised for each destination.
        let destinations = [topic(), topic(), queue(INPUT), queue(SOLO)];
        while client.is_alive() && !world.is_calm() && !world.chance(3) {
            let pick = world.below(4);
            let (to, session) = (&destinations[pick as usize], 4 * first_session + pick.max(1));
            let sends: Vec<_> =
                (0..=world.below(5)).map(|_| compose(&world, host, session, to, None)).collect();
            if world.chance(20) {
                record(&world, &sends, &client.commit(&[], sends.clone(), false).await);
            } else {
                let answers: Vec<_> =
                    sends.iter().map(|one| (one, client.send(one.clone()))).collect();
                join_all(answers.into_iter().map(async |(one, answer)| {
                    record(&world, std::slice::from_ref(one), &answer.await)
                }))
                .await;
            }
            world.dawdle(100 * MILLISECOND).await;
        }
        client.close().await;
    }
}

/// One consumer's view of a queue.
struct Reader {
    queue: Queue,
    /// Whether nobody competes for it.
    is_ordered: bool,
    last_first_deliveries: BTreeMap<(u64, Priority, bool), u64>,
}

impl Reader {
    fn new(queue: &str, is_ordered: bool) -> Self {
        Self { queue: queue.into(), is_ordered, last_first_deliveries: BTreeMap::new() }
    }

    async fn take(&mut self, world: &World, client: &Client) -> Result<Vec<Transfer>> {
        let patience = (!world.chance(15)).then(|| world.below(300 * MILLISECOND));
        if world.chance(50) {
            client.lease();
        }
        let (offers, asked_at) = client.receive(1 + world.below(6) as u32 / 2, patience).await?;
        let state = &mut *world.get();
        for offer in &offers {
            let (number, queue) = (number_of(&offer.envelope), &self.queue);
            state.note(format_args!(
                "host {} gets {number}#{} from {queue}",
                client.host, offer.delivery_count
            ));
            state.model.deliver(queue, offer, asked_at);
            if self.is_ordered && offer.delivery_count == 1 {
                let before =
                    self.last_first_deliveries.insert(state.model.messages[&number].stream, number);
                assert!(before < Some(number), "message {number} came to {queue} after {before:?}");
            }
        }
        Ok(offers)
    }

    async fn settle(&self, world: &World, client: &Client, offers: &[Transfer]) {
        if offers.is_empty() {
            return world.dawdle(30 * MILLISECOND).await;
        }
        world.dawdle(5 * MILLISECOND).await;
        if !world.is_calm() && world.chance(10) {
            client.settle(offers, Outcome::Retry).await.ok();
        } else if client.settle(offers, Outcome::Acknowledge).await.is_ok() {
            self.acknowledged(world, offers);
        }
    }

    fn acknowledged(&self, world: &World, offers: &[Transfer]) {
        let state = &mut *world.get();
        for offer in offers {
            state.note(format_args!(
                "{} is acknowledged in {}",
                number_of(&offer.envelope),
                self.queue
            ));
            state.model.acknowledge(&self.queue, offer, state.now);
        }
    }

    /// Reads until the connection fails, or the application feels like closing it.
    async fn read(&mut self, world: &World, client: &mut Client) {
        while client.is_alive()
            && (world.is_calm() || !world.chance(4))
            && let Ok(offers) = self.take(world, client).await
        {
            self.settle(world, client, &offers).await;
        }
    }
}

pub(super) async fn queue_reader(world: World, name: &'static str) {
    // From another host it would compete with its own past, whose transfers can still be on their way back.
    let owner = (name == SOLO).then(|| any_host(&world));
    loop {
        let mut client = connect(&world, owner.unwrap_or_else(|| any_host(&world)), None).await;
        if client.attach(&queue(name), None).await.is_ok() {
            Reader::new(name, name == SOLO).read(&world, &mut client).await;
        }
        client.close().await;
    }
}

pub(super) async fn mover(world: World, host: usize) {
    loop {
        let (mut client, mut reader) =
            (connect(&world, host, None).await, Reader::new(INPUT, false));
        let (session, is_attached) =
            (4 * world.next_number(), client.attach(&queue(INPUT), None).await.is_ok());
        while is_attached
            && let Ok(offers) = reader.take(&world, &client).await
            && client.is_alive()
        {
            if offers.is_empty() {
                world.dawdle(30 * MILLISECOND).await;
                continue;
            }
            let output = |offer: &Transfer| {
                compose(&world, host, session, &queue(OUTPUT), Some(number_of(&offer.envelope)))
            };
            let sends: Vec<_> = offers.iter().map(output).collect();
            let committed =
                client.commit(&offers, sends.clone(), !world.is_calm() && world.chance(10)).await;
            record(&world, &sends, &committed);
            if committed.is_ok() {
                reader.acknowledged(&world, &offers);
                world.get().model.count("commits");
                super::faults::tempt_fate(&world, host);
            }
        }
        client.close().await;
    }
}

/// Subscribes, and gives the hosts that have surely been told: those that stayed linked meanwhile.
async fn subscribe(
    world: &World,
    client: &mut Client,
    kind: Subscription,
) -> Result<BTreeSet<usize>> {
    let linked = |state: &super::world::State, own: usize| -> BTreeSet<_> {
        let hosts =
            (0..state.layout.hosts).filter(|host| *host == own || state.has_met(own, *host));
        let hosts = hosts.map(|host| (host, state.hosts[host].store, state.hosts[host].run));
        // A link outlasts a wipe by the timeout.
        hosts
            .filter(|(_, store, _)| store.is_none_or(|one| !state.model.wiped.contains(&one)))
            .collect()
    };
    let before = linked(&world.get(), client.host);
    client.attach(&topic(), Some(kind)).await?;
    let after = linked(&world.get(), client.host);
    let stayed = before.intersection(&after).map(|(host, ..)| *host);
    Ok(if client.has_lost_a_peer() { [client.host].into() } else { stayed.collect() })
}

fn add_knowers(world: &World, queue: &str, hosts: BTreeSet<usize>) {
    let state = &mut *world.get();
    state.note(format_args!("{queue} is known to {hosts:?}"));
    state.model.known_by.entry(queue.into()).or_default().extend(hosts);
}

fn abandon(world: &World, queue: &str) {
    let model = &mut world.get().model;
    model.known_by.remove(queue);
    model.abandoned.insert(queue.into());
}

pub(super) async fn plain_subscriber(world: World, host: usize) {
    loop {
        let mut client = connect(&world, host, None).await;
        let (queue, began_at) = (format!("plain{}", world.next_number()), world.now());
        // It is checked as it goes, and owes nothing once a link has gone.
        world.get().model.abandoned.insert(queue.clone());
        if let Ok(knowers) =
            subscribe(&world, &mut client, Subscription::Plain { no_local: false }).await
        {
            add_knowers(&world, &queue, knowers);
            let mut reader = Reader::new(&queue, true);
            while client.is_alive()
                && !world.chance(2)
                && let Ok(offers) = reader.take(&world, &client).await
            {
                for number in offers.iter().map(|offer| number_of(&offer.envelope)) {
                    let (has_lost_a_peer, state) = (client.has_lost_a_peer(), world.get());
                    let sent = &state.model.messages[&number];
                    let is_early = matches!(sent.fate, Fate::Confirmed { at } if at < began_at);
                    assert!(
                        !is_early || state.layout.via == Some(sent.host),
                        "{number} is older than {queue}"
                    );
                    if !has_lost_a_peer {
                        state.model.check_no_gap(&queue, number, false);
                    }
                }
                reader.settle(&world, &client, &offers).await;
            }
        }
        abandon(&world, &queue);
        client.close().await;
    }
}

/// Makes a subscription at owner, resumes it there or wherever it is known, and at times deletes it.
pub(super) async fn durable_subscriber(world: World, owner: usize) {
    loop {
        let queue = format!("durable{}", world.next_number());
        let kind = Subscription::Durable { name: queue.clone(), no_local: false };
        super::client::when_open(&world, owner).await;
        let store = world.get().hosts[owner].store;
        let is_wiped = || store.is_some_and(|store| world.get().model.wiped.contains(&store));
        while !is_wiped() && (world.is_calm() || !world.chance(10)) {
            let elsewhere = any_host(&world);
            let knows = |host| {
                world.get().model.known_by.get(&queue).is_some_and(|all| all.contains(&host))
            };
            let host = if knows(elsewhere) && world.chance(30) { elsewhere } else { owner };
            let mut client = connect(&world, host, Some(&queue)).await;
            if !is_wiped()
                && (host == owner || knows(host))
                && let Ok(knowers) = subscribe(&world, &mut client, kind.clone()).await
            {
                add_knowers(&world, &queue, knowers);
                world.get().model.count(if host == owner {
                    "resumptions at home"
                } else {
                    "resumptions elsewhere"
                });
                Reader::new(&queue, true).read(&world, &mut client).await;
            }
            client.close().await;
            world.dawdle(200 * MILLISECOND).await;
        }
        abandon(&world, &queue);
        while !is_wiped() {
            let client = connect(&world, owner, Some(&queue)).await;
            let deleted = client.unsubscribe(&queue).await;
            client.close().await;
            if deleted
                .as_ref()
                .err()
                .is_none_or(|error| error.kind() == ErrorKind::InvalidDestination)
            {
                world.get().model.count("unsubscriptions");
                break;
            }
            world.dawdle(100 * MILLISECOND).await;
        }
    }
}

pub(super) async fn shared_worker(world: World, host: usize) {
    loop {
        let mut client = connect(&world, host, None).await;
        if let Ok(knowers) =
            subscribe(&world, &mut client, Subscription::SharedDurable { name: SHARED.into() })
                .await
        {
            add_knowers(&world, SHARED, knowers);
            Reader::new(SHARED, false).read(&world, &mut client).await;
        }
        client.close().await;
    }
}

/// Competes for one client id. Peers that were linked all along must never both have it.
pub(super) async fn claimant(world: World, host: usize) {
    while !world.is_calm() {
        super::client::when_open(&world, host).await;
        let linked = |world: &World| -> BTreeSet<_> {
            let state = world.get();
            // A host that wakes from a long pause has yet to learn that the others gave it up.
            let is_linked =
                |other: &usize| state.has_met(host, *other) && state.has_link(*other, host);
            let hosts = (0..state.layout.hosts).filter(is_linked);
            hosts.map(|other| (other, state.hosts[other].run)).collect()
        };
        let (before, mut witness) = (linked(&world), connect(&world, host, None).await);
        let claimed = Client::connect(&world, host, Some("contested")).await;
        let is_sure = !witness.has_lost_a_peer() && witness.is_alive();
        witness.close().await;
        match claimed {
            Ok(mut client) => {
                let throughout: Vec<_> = before.intersection(&linked(&world)).copied().collect();
                let user = (host, world.get().hosts[host].run);
                world
                    .get()
                    .note(format_args!("host {host} has the contested id, beside {throughout:?}"));
                for other in throughout.into_iter().filter(|_| is_sure && client.is_alive()) {
                    let shares =
                        world.get().model.client_id_users.get(&other).is_some_and(|alive| alive());
                    assert!(!shares, "hosts {host} and {} have the same client id", other.0);
                }
                let client = std::rc::Rc::new(std::cell::RefCell::new(client));
                let watched = client.clone();
                world
                    .get()
                    .model
                    .client_id_users
                    .insert(user, Box::new(move || watched.borrow_mut().is_connected()));
                world.dawdle(200 * MILLISECOND).await;
                world.get().model.client_id_users.remove(&user);
                std::rc::Rc::into_inner(client).unwrap().into_inner().close().await;
            }
            Err(_) => world.get().model.count("refused client ids"),
        }
        world.dawdle(100 * MILLISECOND).await;
    }
}
