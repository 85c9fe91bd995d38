//! Sends that an application makes in its own SQL transaction, and that so pass the transport by.

use super::producer::ProducerCore;
use super::send::receipt;
use crate::seam::{Opaque, Outgoing, Reply};
use crate::{Error, ErrorKind, Headers, Message, Receipt, Result, SendOptions};

pub(super) fn no_database() -> Error {
    let description =
        "this connection cannot join an SQL transaction; open it with a postgres:// URL";
    Error::new(ErrorKind::Unsupported, description)
}

/// What a provider needs of a producer to send in the application's SQL transaction.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Joining<'a>(pub(crate) Option<&'a ProducerCore>);

impl Joining<'_> {
    /// See [`Transport::database`](crate::backend::Transport::database).
    pub fn database(self) -> Result<Opaque> {
        let transport = &self.0.ok_or_else(no_database)?.session.connection.transport;
        transport.database().ok_or_else(no_database)
    }

    /// Checks a message and assigns its headers, as a send does.
    pub fn prepare(self, mut message: Message, mut options: SendOptions) -> Result<Outgoing> {
        let producer = self.0.ok_or_else(no_database)?;
        producer.prepare(&mut message, &mut options, producer.session.next_operation())
    }

    /// The receipt of a send that had this reply.
    pub fn receipt(headers: Headers, reply: &Reply) -> Receipt {
        receipt(headers, reply)
    }
}
