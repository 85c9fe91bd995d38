//! Messages with the headers that a JMS client sends, and bodies that carry their number.

use std::time::SystemTime;

use fe2o3_amqp::types::messaging::{
    ApplicationProperties, Data, Header, Message, MessageAnnotations, Properties,
};
use fe2o3_amqp::types::primitives::{Binary, Timestamp};

use crate::{Result, Workload};

const BODY_BYTES: usize = 128;
/// In the annotations of the AMQP JMS mapping.
const BYTES_MESSAGE: i8 = 3;
const QUEUE: i8 = 0;

/// Makes one producer's messages.
pub struct Numbered {
    queue: String,
    producer: u8,
    workload: Workload,
    pub count: u64,
}

impl Numbered {
    pub fn new(queue: &str, producer: u8, workload: Workload) -> Self {
        Self { queue: queue.to_owned(), producer, workload, count: 0 }
    }

    pub fn next(&mut self, is_last: bool) -> Message<Data> {
        let mut body = vec![b'x'; BODY_BYTES];
        (body[0], body[1]) = (self.producer, is_last.into());
        body[2..10].copy_from_slice(&self.count.to_le_bytes());
        let id = format!("ID:{}-{}-{}", self.queue, self.producer, self.count);
        self.count += 1;

        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let duplicate_id = (self.workload == Workload::Durable16)
            .then(|| ApplicationProperties::builder().insert("_AMQ_DUPL_ID", id.clone()).build());
        let annotations = MessageAnnotations::builder()
            .insert("x-opt-jms-msg-type", BYTES_MESSAGE)
            .insert("x-opt-jms-dest", QUEUE);
        let properties = Properties::builder()
            .message_id(id)
            .to(&self.queue)
            .content_type("application/octet-stream")
            .creation_time(Timestamp::from_milliseconds(now));
        Message::builder()
            .header(Header { durable: self.workload != Workload::Queue, ..Header::default() })
            .message_annotations(annotations.build())
            .properties(properties.build())
            .application_properties(duplicate_id)
            .data(Binary::from(body))
            .build()
    }
}

/// What the consumer must get next from each producer.
pub struct Expected {
    next: Vec<u64>,
    unfinished: u8,
}

impl Expected {
    pub fn new(producers: u8) -> Self {
        Self { next: vec![0; producers.into()], unfinished: producers }
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    pub fn check(&mut self, Data(body): &Data) -> Result<()> {
        let body: &[u8; BODY_BYTES] = body[..].try_into()?;
        let next = self.next.get_mut(usize::from(body[0])).ok_or("a message is a stranger's")?;
        if body[2..10] != next.to_le_bytes() {
            return Err("a message was lost, repeated or out of order".into());
        }
        *next += 1;
        self.unfinished -= body[1];
        Ok(())
    }
}
