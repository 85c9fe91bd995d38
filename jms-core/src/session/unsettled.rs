//! A session's account of what it holds unsettled, and of its open transaction.

use std::mem;
use std::sync::{Arc, Weak};
use std::task::Waker;

use rustc_hash::FxHashMap;

use super::connection::ConnectionCore;
use super::shared::Buffer;
use crate::config::TransactionSize;
use crate::seam::{
    ConsumerId, Few, LastAttempts, Opaque, OperationId, Outgoing, RecordChange, ScheduleChange,
    Tag, Transfer,
};
use crate::{AckMode, Error, ErrorKind, Limits, Result};

#[derive(Default)]
pub(crate) struct Unsettled {
    /// Each unsettled message, with its footprint.
    held: FxHashMap<Tag, usize>,
    held_bytes: usize,
    last_attempt: Option<Tag>,
    /// The buffer that all the held messages came from, if each may be acknowledged later.
    deferrer: Option<Weak<Buffer>>,
    /// Rises whenever messages have gone back to the provider.
    pub(crate) returns: u64,
    /// Automatic acknowledgements of persistent messages that are not yet safe.
    acks_under_way: usize,
    failed_ack: Option<Error>,
    /// Consumers that wait for those, or for room to hold more.
    waiting: FxHashMap<ConsumerId, Waker>,
    pub(crate) transaction: OpenTransaction,
}

pub(crate) struct OpenTransaction {
    pub(crate) id: OperationId,
    pub(crate) sends: Vec<Outgoing>,
    pub(crate) records: Vec<RecordChange>,
    pub(crate) rescheduled: Vec<ScheduleChange>,
    pub(crate) enlisted: Option<Opaque>,
    size: TransactionSize,
    /// Why it can only roll back.
    doomed: Option<Error>,
    /// How often the transport had been interrupted at its first send or record.
    era: Option<u64>,
}

/// Whether a consumer may ask for messages.
pub(crate) enum Admission {
    Granted {
        max: usize,
        last_attempts: LastAttempts,
    },
    /// Not until an acknowledgement is safe, which is soon.
    AfterAck,
    /// Not until another task settles a message.
    Full,
    /// Not in this transaction, which holds a message's last attempt.
    Fenced,
}

impl Unsettled {
    pub(crate) fn admit(
        &mut self,
        mode: AckMode,
        limits: &Limits,
        fence: bool,
    ) -> Result<Admission> {
        if let Some(failure) = self.failed_ack.take() {
            return Err(failure);
        }
        if self.acks_under_way > 0 {
            return Ok(Admission::AfterAck);
        }
        let max = limits.max_unacknowledged.saturating_sub(self.held.len());
        if max == 0 || self.held_bytes >= limits.max_unacknowledged_bytes {
            return match mode {
                AckMode::Client | AckMode::Transacted => Err(self.too_much_held()),
                _ => Ok(Admission::Full),
            };
        }
        let last_attempts = match (fence && mode == AckMode::Transacted, self.last_attempt) {
            (false, _) => LastAttempts::Mixed,
            (true, Some(_)) => return Ok(Admission::Fenced),
            (true, None) if self.held.is_empty() => LastAttempts::Alone,
            (true, None) => LastAttempts::Withheld,
        };
        Ok(Admission::Granted { max, last_attempts })
    }

    fn too_much_held(&self) -> Error {
        let (count, bytes) = (self.held.len(), self.held_bytes);
        Error::new(
            ErrorKind::LimitExceeded,
            format!(
                "the session holds {count} unacknowledged messages of {bytes} bytes, which is its \
                 limit; acknowledge or commit, or raise max-unacknowledged or \
                 max-unacknowledged-size"
            ),
        )
    }

    pub(crate) fn wake_later(&mut self, consumer: ConsumerId, waker: &Waker) {
        self.waiting.insert(consumer, waker.clone());
    }

    pub(crate) fn forget_waker(&mut self, consumer: ConsumerId) {
        self.waiting.remove(&consumer);
    }

    fn wake_waiting(&mut self) {
        if !self.waiting.is_empty() {
            self.waiting.drain().for_each(|(_, waker)| waker.wake());
        }
    }

    pub(crate) fn hold(&mut self, transfer: &Transfer, buffer: &Arc<Buffer>, may_defer: bool) {
        let is_known =
            self.deferrer.as_ref().is_some_and(|one| one.as_ptr() == Arc::as_ptr(buffer));
        if !(may_defer && is_known) {
            self.deferrer = (may_defer && self.held.is_empty()).then(|| Arc::downgrade(buffer));
        }
        let bytes = transfer.envelope.footprint();
        self.held.insert(transfer.tag, bytes);
        self.held_bytes += bytes;
        if transfer.last_attempt {
            self.last_attempt = Some(transfer.tag);
        }
    }

    /// Lets go of a held message, or with `None` of all, if its buffer keeps the acknowledgement. An
    /// acknowledgement of nothing is not kept, since it tells whether the connection is there.
    pub(crate) fn acknowledge_later(&mut self, tag: Option<Tag>) -> bool {
        let Some(buffer) = self.deferrer.as_ref().and_then(Weak::upgrade) else { return false };
        match tag {
            Some(tag) => self.holds(tag) && buffer.acknowledge_later([tag]) && self.let_go(tag),
            None => {
                let is_kept =
                    !self.held.is_empty() && buffer.acknowledge_later(self.held.keys().copied());
                if is_kept {
                    self.forget_all();
                }
                is_kept
            }
        }
    }

    pub(crate) fn holds(&self, tag: Tag) -> bool {
        self.held.contains_key(&tag)
    }

    /// False if the message was settled already.
    pub(crate) fn let_go(&mut self, tag: Tag) -> bool {
        let Some(bytes) = self.held.remove(&tag) else { return false };
        self.held_bytes -= bytes;
        self.last_attempt.take_if(|last| *last == tag);
        self.wake_waiting();
        true
    }

    pub(crate) fn let_go_of_all(&mut self) -> Few<Tag> {
        let mut tags: Few<Tag> = self.held.keys().copied().collect();
        tags.sort_unstable();
        self.forget_all();
        tags
    }

    fn forget_all(&mut self) {
        self.held.clear();
        (self.held_bytes, self.last_attempt) = (0, None);
        self.wake_waiting();
    }

    /// Gives the transaction with the messages that it has received, and begins the next.
    pub(crate) fn end_transaction(&mut self, next: OperationId) -> (OpenTransaction, Few<Tag>) {
        (mem::replace(&mut self.transaction, OpenTransaction::new(next)), self.let_go_of_all())
    }

    pub(crate) fn ack_started(&mut self) {
        self.acks_under_way += 1;
    }

    pub(crate) fn ack_ended(&mut self, failure: Option<Error>) {
        self.acks_under_way -= 1;
        self.failed_ack = self.failed_ack.take().or(failure);
        self.wake_waiting();
    }

    /// Frees what the session held. Gives its transaction to discard with no lock held, and a failed
    /// acknowledgement that nothing has reported.
    pub(crate) fn close(&mut self) -> (OpenTransaction, Option<Error>) {
        self.let_go_of_all();
        (mem::take(&mut self.transaction), self.failed_ack.take())
    }
}

impl Drop for Unsettled {
    fn drop(&mut self) {
        mem::take(&mut self.transaction).discard();
    }
}

impl Default for OpenTransaction {
    fn default() -> Self {
        Self::new(OperationId(0))
    }
}

impl OpenTransaction {
    pub(crate) fn new(id: OperationId) -> Self {
        Self {
            id,
            sends: Vec::new(),
            records: Vec::new(),
            rescheduled: Vec::new(),
            enlisted: None,
            size: TransactionSize::default(),
            doomed: None,
            era: None,
        }
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.sends.is_empty()
            && self.records.is_empty()
            && self.rescheduled.is_empty()
            && self.enlisted.is_none()
            && self.doomed.is_none()
    }

    /// At the end of its session, when nothing else would tell of a commit that was forgotten.
    pub(crate) fn discard(self) {
        if !self.sends.is_empty() && self.doomed.is_none() {
            let sends = self.sends.len();
            tracing::warn!(sends, "a session ended without a commit, so its sends are rolled back");
        }
    }

    pub(crate) fn doom(&mut self, cause: &Error) {
        self.doomed.get_or_insert_with(|| cause.clone());
    }

    /// Why it can only roll back, if that is so.
    pub(crate) fn take_doom(&mut self, connection: &ConnectionCore) -> Option<Error> {
        let was_interrupted =
            self.era.is_some_and(|era| era != connection.transport.interruptions());
        let description = "the connection was interrupted while it was open";
        let interruption = || Error::new(ErrorKind::Interrupted, description);
        self.doomed.take().or_else(|| was_interrupted.then(interruption))
    }

    pub(crate) fn charge(
        &mut self,
        add: impl FnOnce(TransactionSize) -> TransactionSize,
        connection: &ConnectionCore,
    ) -> Result<()> {
        let size = add(self.size);
        connection.limits.check_transaction(size)?;
        self.size = size;
        self.era.get_or_insert_with(|| connection.transport.interruptions());
        Ok(())
    }
}
