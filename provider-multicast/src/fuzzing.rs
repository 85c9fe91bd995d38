//! One peer under fire from a linked neighbour that holds the key and says anything.

use std::net::{Ipv4Addr, SocketAddrV4};

use jms_core::backend::{
    Attach, Command, ConsumerId, EventSink, Fetch, Hello, OperationId, SessionId,
};
use jms_core::{Destination, Envelope, Headers, Message, MessageId};
use jms_engine::Engine;

use crate::carrier::seal::{Domain, PACKET_BYTES, Sealer};
use crate::carrier::{Carrier, CarrierSettings, Path};
use crate::dispatcher::{Dispatcher, PeerSettings};
use crate::time::{MILLISECOND, Moment, SECOND};
use crate::wire::{
    ConnectionNo, Control, Data, Id, Identity, Introduction, LENGTH_BYTES, LinkNo, Raw, Status,
};

const OWN_ID: [u8; 12] = [3; 12];
const NEIGHBOUR: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7401);
const THEIR_LINK: LinkNo = LinkNo(4);
const SESSION: SessionId = SessionId(1);

struct Target {
    dispatcher: Dispatcher,
    carrier: Carrier,
    connection: ConnectionNo,
    sealer: Sealer,
    now: Moment,
    next_block: u64,
}

/// Runs the steps that `input` spells out, and gives how many datagrams were accepted. Each step is a
/// kind, a length and that many bytes.
pub fn run(mut input: &[u8]) -> Option<u64> {
    let mut target = Target::linked()?;
    while let [kind, length, rest @ ..] = input {
        let bytes;
        (bytes, input) = rest.split_at(usize::from(*length).min(rest.len()));
        match kind % 7 {
            0 => target.receive(&mut bytes.to_vec()),
            1 => target.receive_packet(bytes),
            2 => target.receive_frame(bytes),
            3 => target.receive_packet(&patched_sample(bytes, 1..8)?),
            4 | 5 => {
                let frame = patched_sample(bytes, 2..usize::MAX)?;
                // The packets among the samples would only end the link.
                frame
                    .get(LENGTH_BYTES..)
                    .filter(|_| frame[1..LENGTH_BYTES] == [0; 3])
                    .into_iter()
                    .for_each(|frame| target.receive_frame(frame));
            }
            _ => target.act(*kind / 7)?,
        }
        target.turn();
    }
    Some(target.carrier.counters().datagrams_received)
}

/// One of the golden samples, which the first byte picks, with the rest as places and new values.
fn patched_sample(bytes: &[u8], lines: std::ops::Range<usize>) -> Option<Vec<u8>> {
    let samples: Vec<_> =
        include_str!("wire/golden.txt").lines().take(lines.end).skip(lines.start).collect();
    let (pick, patches) = bytes.split_first().unwrap_or((&0, &[]));
    let mut sample =
        hex::decode(samples[usize::from(*pick) % samples.len()].split_once(' ')?.1).ok()?;
    let length = sample.len();
    for &[place, value] in patches.as_chunks().0 {
        sample[usize::from(place) % length] = value;
    }
    Some(sample)
}

impl Target {
    /// The ids are those of the golden samples, so that these mean something to it.
    fn linked() -> Option<Self> {
        let (now, timeout) = (Moment { wall: SECOND, steady: 0 }, 10 * SECOND);
        let settings = PeerSettings {
            name: None,
            required: Vec::new(),
            via: None,
            peer_timeout: timeout,
            stall_limit: 100 * MILLISECOND,
            linger: 0,
        };
        let engine = Engine::default();
        let mut dispatcher = Dispatcher::open(engine, Id([2; 16]), settings, [0; 16], now).ok()?;
        let (connected, effects) =
            dispatcher.step(now, |peer| peer.connect(Hello::default(), EventSink::default()));
        effects.send();
        let settings = CarrierSettings {
            address: Ipv4Addr::LOCALHOST,
            has_group: true,
            seeds: Vec::new(),
            receive_buffer_bytes: 1 << 20,
            discovery_wait: 0,
            peer_timeout: timeout,
            stall_limit: 100 * MILLISECOND,
        };
        let domain = Domain::new(NEIGHBOUR, b"");
        let sealer = Sealer::new(&domain, [9; 12])?;
        let carrier = Carrier::new(0, OWN_ID, dispatcher.identity().clone(), domain, settings)?;
        let mut target =
            Self { dispatcher, carrier, connection: connected.ok()?.0, sealer, now, next_block: 0 };

        let identity = Identity { store: Id([1; 16]), run: 1, name: None };
        let introduction = Introduction { identity, others: Vec::new() };
        let (link, your_link, held) = (THEIR_LINK, LinkNo(1), Raw(&[]));
        let status = Status {
            link,
            your_link,
            next: 0,
            held,
            window: 1024,
            seen: [0; 2],
            hears_group: false,
            hears_full_size: true,
        };
        for control in [Control::Open { to: OWN_ID, link, introduction }, Control::Status(status)] {
            let mut packet = Vec::new();
            control.write(&mut packet);
            target.receive_packet(&packet);
        }
        target.command(Command::OpenSession { session: SESSION });
        target.turn();
        Some(target)
    }

    fn receive(&mut self, datagram: &mut [u8]) {
        self.carrier.receive(self.now.steady, NEIGHBOUR, Path::Unicast, datagram);
    }

    fn receive_packet(&mut self, packet: &[u8]) {
        let mut datagram = Vec::new();
        self.sealer.seal(&mut datagram, |out| out.extend(packet.iter().take(PACKET_BYTES)));
        self.receive(&mut datagram);
    }

    fn receive_frame(&mut self, frame: &[u8]) {
        let (mut packet, block) =
            (Vec::new(), [&(frame.len() as u32).to_le_bytes(), frame].concat());
        Data::write(&mut packet, false, &[(THEIR_LINK, self.next_block)], &block);
        self.next_block += 1;
        self.receive_packet(&packet);
    }

    /// Something that an application here might do, or the passing of time.
    fn act(&mut self, pick: u8) -> Option<()> {
        let destination =
            if pick & 1 == 0 { Destination::queue("q") } else { Destination::topic("t") }.ok()?;
        let (consumer, operation) = (ConsumerId((pick & 1).into()), OperationId(self.next_block));
        match (pick >> 1) % 4 {
            0 => {
                let headers = Headers::new(MessageId::from_parts([0; 16], 1), destination, 1);
                let outgoing =
                    Envelope::new(headers, Message::text("x").with_property("n", 2).ok()?).into();
                self.command(Command::Send { session: SESSION, operation, outgoing });
            }
            1 => {
                self.command(Command::Attach(Box::new(Attach::new(SESSION, consumer, destination))))
            }
            2 => self.command(Command::Fetch(Fetch::new(consumer, 2))),
            _ => self.now.steady += u64::from(pick) * MILLISECOND,
        }
        Some(())
    }

    fn command(&mut self, command: Command) {
        self.dispatcher.step(self.now, |peer| peer.command(self.connection, command)).1.send();
    }

    fn turn(&mut self) {
        let report = self.carrier.report(self.now.steady);
        let (orders, effects) = self.dispatcher.step(self.now, |peer| peer.turn(report));
        effects.send();
        self.carrier.obey(self.now.steady, orders).drain(|_| ());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_sample_reaches_the_dispatcher() {
        let mut target = Target::linked().unwrap();
        let subscribed = patched_sample(&[6], 2..usize::MAX).unwrap();
        target.receive_frame(&subscribed[LENGTH_BYTES..]);
        target.turn();
        assert_eq!(target.dispatcher.subscription_names(), ["s"]);
    }

    proptest! {
        #[test]
        fn nothing_that_a_neighbour_says_causes_a_panic(
            steps in proptest::collection::vec((any::<u8>(), proptest::collection::vec(any::<u8>(), 0..6)), 0..60),
        ) {
            let input: Vec<u8> = steps.iter().flat_map(|(kind, bytes)| [&[*kind, bytes.len() as u8], &bytes[..]].concat()).collect();
            assert!(run(&input).is_some_and(|accepted| accepted >= 2));
        }
    }
}
