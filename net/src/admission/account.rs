//! One admitted connection, and the guard that holds its commands to its user's permissions.
//!
//! Whatever a client names itself, such as a subscription, gets its user's name in front. So no user
//! can reach another's, and no record of owners is needed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jms_core::backend::{
    Action, Administer, Answer, Backend, BulkAction, BulkOperation, Command, ConsumerId, Dedup,
    Guard, Hello, Outgoing, Reply, Responder, ScheduleChange, SessionId, Transport, guarded,
    refusals,
};
use jms_core::property_names::{DEAD_LETTER_ORIGIN, USER_ID};
use jms_core::{
    Destination, Envelope, Error, ErrorKind, Message, Metadata, Policies, PropertyValue, Result,
    Selector, Stats, Subscription,
};
use parking_lot::Mutex;

use super::audit::action_of;
use super::own_records::OwnRecords;
use super::{Admission, Right};

/// Who a connection is, and so what it may do.
#[derive(Clone)]
pub struct Account(Arc<Inner>);

struct Inner {
    admission: Admission,
    /// The name, and what the file of users had for it at the login.
    user: Option<(String, String)>,
    /// The user's name and a colon, if there are permissions.
    prefix: Option<String>,
    /// Whether it sees other users' schedules, under the names that they are stored by.
    is_operator: bool,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    consumers: HashMap<ConsumerId, (SessionId, Destination)>,
    temporaries: HashSet<Destination>,
}

impl Account {
    pub(super) fn new(admission: Admission, user: Option<(String, String)>) -> Self {
        let named = user.as_ref().filter(|_| admission.has_permissions());
        let prefix = named.map(|(name, _)| format!("{name}:"));
        Self(Arc::new(Inner {
            admission,
            user,
            prefix,
            is_operator: false,
            open: Mutex::default(),
        }))
    }

    /// The same user, for a connection that looks after the whole store. It lists the schedules of every
    /// destination that the user may view, and names them as they are stored.
    #[must_use]
    pub fn as_operator(&self) -> Self {
        let (admission, user, prefix) =
            (self.0.admission.clone(), self.0.user.clone(), self.0.prefix.clone());
        Self(Arc::new(Inner { admission, user, prefix, is_operator: true, open: Mutex::default() }))
    }

    /// Fails with `Security` unless the user has this right for every queue and topic, which is what
    /// it takes for anything that belongs to none.
    pub fn permit_everywhere(&self, right: Right) -> Result<()> {
        ["queue:>", "topic:>"].iter().try_for_each(|all| self.permit(right, &all.parse()?))
    }

    /// The user's name, unless the server has no users.
    pub fn user(&self) -> Option<&str> {
        self.0.user.as_ref().map(|(name, _)| name.as_str())
    }

    /// Fails with `Security` unless the user has this right now.
    pub fn permit(&self, right: Right, destination: &Destination) -> Result<()> {
        let is_free = destination.is_temporary()
            && (right == Right::Send || self.0.open.lock().temporaries.contains(destination));
        if is_free { Ok(()) } else { self.0.admission.permit(self.user(), right, destination) }
    }

    /// Whether the user has this right now.
    pub fn may(&self, right: Right, destination: &Destination) -> bool {
        self.permit(right, destination).is_ok()
    }

    /// The backend as this connection may use it.
    pub fn confine(&self, backend: Arc<dyn Backend>) -> Arc<dyn Backend> {
        let backend = guarded(backend, OwnRecords);
        if self.0.user.is_some() { guarded(backend, self.clone()) } else { backend }
    }

    /// Waits until the user is removed, has another password, or may no longer receive what the
    /// connection does. The connection must then be ended with this error. It is cancel safe.
    pub async fn revoked(&self) -> Error {
        let read =
            || Vec::from_iter(self.0.open.lock().consumers.values().map(|one| one.1.clone()));
        self.until_refused(|| read().iter().try_for_each(|one| self.permit(Right::Receive, one)))
            .await
    }

    /// As [`revoked`](Self::revoked), whatever the connection receives.
    pub async fn removed(&self) -> Error {
        self.until_refused(|| Ok(())).await
    }

    /// As [`revoked`](Self::revoked), for receiving from this destination alone.
    pub async fn revoked_from(&self, destination: &Destination) -> Error {
        self.until_refused(|| self.permit(Right::Receive, destination)).await
    }

    async fn until_refused(&self, check: impl Fn() -> Result<()>) -> Error {
        let mut rules = self.0.admission.0.rules.subscribe();
        while let Some((name, secret)) = &self.0.user {
            if rules.borrow_and_update().users.get(name) != Some(secret) {
                let description = format!("the user {name:?} is removed, or has a new password");
                return Error::new(ErrorKind::Security, description);
            }
            if let Err(refusal) = check() {
                return refusal;
            }
            _ = rules.changed().await;
        }
        std::future::pending().await
    }

    /// A responder would send to a reply-to with its own rights.
    fn permit_message(&self, message: &Message, destination: &Destination) -> Result<()> {
        self.permit(Right::Send, destination)?;
        match message.reply_to() {
            Some(to) if !self.may(Right::Receive, to) => {
                self.permit(Right::Send, to).map_err(|error| {
                    let description = format!("the message's reply-to is refused: {error}");
                    Error::new(error.kind(), description).with_code(refusals::REPLY_TO)
                })
            }
            _ => Ok(()),
        }
    }

    fn permit_bulk(&self, BulkOperation { source, action, .. }: &BulkOperation) -> Result<()> {
        self.permit(Right::Manage, source)?;
        match action {
            BulkAction::MoveTo(to) => {
                self.permit(Right::Receive, source).and_then(|()| self.permit(Right::Send, to))
            }
            BulkAction::Purge | BulkAction::Redrive | BulkAction::Delete | BulkAction::Retry => {
                Ok(())
            }
            _ => Err(not_granted()),
        }
    }

    /// Says who sent it, and takes out any claim to come from where the user may not send, since a
    /// redrive would put it there. `None` if the message is right as it is.
    fn vouched(&self, message: &Message) -> Option<Message> {
        let user = self.user()?;
        let origin = message.property_value(DEAD_LETTER_ORIGIN).filter(|_| self.0.prefix.is_some());
        let is_forged = origin.is_some_and(|origin| {
            let origin = origin.read::<String>().and_then(|text| text.parse());
            !origin.is_ok_and(|origin| self.may(Right::Send, &origin))
        });
        let is_signed = matches!(message.property_value(USER_ID), Some(PropertyValue::String(id)) if id == user);
        let mut message = (is_forged || !is_signed).then(|| message.clone())?;
        if is_forged {
            message.remove_property(DEAD_LETTER_ORIGIN);
        }
        message.with_property(USER_ID, user).ok()
    }

    fn own(&self, name: &mut String) {
        self.0.prefix.iter().for_each(|prefix| name.insert_str(0, prefix));
    }

    /// Takes the user's name off again, and says whether it was there.
    fn disown(&self, name: &mut String) -> bool {
        let prefix = self.0.prefix.as_ref().filter(|prefix| name.starts_with(*prefix));
        prefix.map(|prefix| name.drain(..prefix.len())).is_some()
    }

    fn is_own(&self, name: &str) -> bool {
        self.0.prefix.as_ref().is_some_and(|prefix| name.starts_with(prefix))
    }

    fn claim_send(&self, outgoing: &mut Outgoing) {
        if let Some(message) = self.vouched(outgoing.envelope.message()) {
            outgoing.envelope = Envelope::new(outgoing.envelope.headers().clone(), message);
        }
        if let Some(
            Dedup::Key { key: name, .. }
            | Dedup::Sequence { stream: name, .. }
            | Dedup::Resend { stream: name, .. },
        ) = outgoing.dedup.as_deref_mut()
        {
            self.own(name);
        }
    }

    fn claim_change(&self, change: &mut ScheduleChange) {
        match change {
            ScheduleChange::Put { schedule, .. } => {
                self.own(&mut schedule.name);
                self.vouched(&schedule.message).into_iter().for_each(|one| schedule.message = one);
            }
            ScheduleChange::Remove { name } if !self.0.is_operator => self.own(name),
            ScheduleChange::Remove { .. } | ScheduleChange::Cancel { .. } => {}
        }
    }

    /// Puts the user's name on all that the command names, and notes what it opens.
    fn claim(&self, command: &mut Command) -> Result<()> {
        let open = || self.0.open.lock();
        match command {
            Command::Send { outgoing, .. } => self.claim_send(outgoing),
            Command::Commit(commit) => {
                commit.sends.iter_mut().for_each(|one| self.claim_send(one));
                commit.records.iter_mut().for_each(|one| self.own(&mut one.key));
                commit.rescheduled.iter_mut().for_each(|one| self.claim_change(one));
            }
            Command::Reschedule { change, .. } => self.claim_change(change),
            Command::Attach(attach) => {
                attach.subscription.iter_mut().filter_map(name_in).for_each(|name| self.own(name));
                // Anyone has temporary destinations, and a policy can name any queue for their dead letters.
                attach.discard_dead_letters = attach.destination.is_temporary()
                    && !self.may(Right::Send, &"queue:>".parse()?);
                let read = (attach.session, attach.destination.clone());
                if open().consumers.contains_key(&attach.consumer) {
                    return Err(Error::new(ErrorKind::IllegalState, "the consumer's id is in use"));
                }
                open().consumers.insert(attach.consumer, read);
                // A reload since the first check has not seen this consumer.
                return self.permit(Right::Receive, &attach.destination);
            }
            Command::Detach { consumer } => drop(open().consumers.remove(consumer)),
            Command::CloseSession { session } => {
                open().consumers.retain(|_, one| one.0 != *session)
            }
            Command::Unsubscribe { name } => self.own(name),
            Command::ReadRecords { prefix, after } => {
                std::iter::once(prefix).chain(after).for_each(|key| self.own(key));
            }
            Command::Administer(request) => {
                if let Administer::BulkOperation(bulk) = &mut **request {
                    self.narrow_redrive(bulk)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn narrow_redrive(&self, bulk: &mut BulkOperation) -> Result<()> {
        let rules = self.0.admission.rules();
        let grants = self.user().and_then(|user| rules.permissions.as_ref()?.get(user));
        if let (BulkAction::Redrive, Some(grants)) = (&bulk.action, grants) {
            let asked = bulk.selector.as_ref().filter(|one| !one.selects_all());
            let (asked, origins) =
                (asked.map_or("TRUE", Selector::as_str), grants.selector_of_origins());
            bulk.selector = Some(Selector::parse(&format!("({origins}) AND ({asked})"))?);
        }
        Ok(())
    }

    fn shows(&self, stats: &mut Stats) -> bool {
        stats.client_id.iter_mut().for_each(|id| _ = self.disown(id));
        let is_own =
            stats.subscription.as_mut().and_then(name_in).is_some_and(|name| self.disown(name));
        is_own || self.may(Right::View, &stats.destination)
    }

    /// Leaves in a reply only what the user may see.
    fn censor(&self, reply: &mut Reply) -> Result<()> {
        match reply {
            Reply::Stats { entries, .. } => entries.retain_mut(|one| self.shows(one)),
            Reply::Records(page) => page.retain_mut(|(key, _)| self.disown(key)),
            Reply::Settings(settings) => {
                let mut seen =
                    Policies::new().with_fallback(settings.policies.fallback().clone())?;
                for (pattern, policy) in settings.policies.rules() {
                    if [Right::View, Right::Send].iter().any(|right| self.may(*right, pattern)) {
                        seen = seen.with(&pattern.to_string(), policy.clone())?;
                    }
                }
                settings.policies = seen;
            }
            _ => {}
        }
        Ok(())
    }

    /// A user's schedules are its own, as its records are.
    fn read_schedules(&self, after: Option<String>, to: &Arc<dyn Transport>) -> Answer {
        let mut after = after.unwrap_or_default();
        self.own(&mut after);
        let own = self.clone();
        mapped(to.call(Command::ReadSchedules { after: Some(after) }), move |reply| {
            if let Reply::Schedules(page) = reply {
                page.retain_mut(|one| own.disown(&mut one.schedule.name));
            }
            Ok(())
        })
    }

    /// A page that is empty would mean the end, so this reads on until it has something to show.
    fn read_visible_schedules(
        self,
        after: Option<String>,
        to: &Arc<dyn Transport>,
        responder: Responder,
    ) {
        let link = Arc::downgrade(to);
        to.call(Command::ReadSchedules { after }).on_reply(move |reply| {
            match (reply, link.upgrade()) {
                (Ok(Reply::Schedules(mut page)), Some(link)) if !page.is_empty() => {
                    let last = page.last().map(|one| one.schedule.name.clone());
                    page.retain(|one| {
                        self.is_own(&one.schedule.name)
                            || self.may(Right::View, &one.schedule.destination)
                    });
                    if page.is_empty() {
                        self.read_visible_schedules(last, &link, responder);
                    } else {
                        responder.respond(Ok(Reply::Schedules(page)));
                    }
                }
                (reply, Some(_)) => responder.respond(reply),
                (_, None) => {}
            }
        });
    }

    fn carry_out(&self, mut command: Command, to: &Arc<dyn Transport>) -> Answer {
        if let Err(refusal) = self.claim(&mut command) {
            return Answer::Now(Err(refusal));
        }
        match command {
            Command::Attach(_)
            | Command::CreateTemporary { .. }
            | Command::DeleteTemporary { .. } => self.keep_track(command, to),
            _ if self.0.prefix.is_none() => to.call(command),
            Command::ReadSchedules { after } if self.0.is_operator => {
                let (responder, pending) = Responder::pair();
                self.clone().read_visible_schedules(after, to, responder);
                Answer::Later(pending)
            }
            Command::ReadSchedules { after } => self.read_schedules(after, to),
            Command::Administer(_) | Command::ReadRecords { .. } => {
                let own = self.clone();
                mapped(to.call(command), move |reply| own.censor(reply))
            }
            _ => to.call(command),
        }
    }

    /// Keeps the list of what is open true, once the provider has answered.
    fn keep_track(&self, command: Command, to: &Arc<dyn Transport>) -> Answer {
        let (own, asked) = (self.clone(), command.clone());
        to.call(command).inspect(move |reply| {
            let open = &mut *own.0.open.lock();
            match (asked, reply) {
                (Command::Attach(attach), Err(_)) => _ = open.consumers.remove(&attach.consumer),
                (Command::CreateTemporary { destination }, Ok(reply)) => {
                    open.temporaries.extend(if let Reply::Created(name) = reply {
                        Some(name.clone())
                    } else {
                        None
                    });
                    open.temporaries.insert(destination);
                }
                (Command::DeleteTemporary { destination }, Ok(_)) => {
                    _ = open.temporaries.remove(&destination)
                }
                _ => {}
            }
        })
    }
}

fn name_in(subscription: &mut Subscription) -> Option<&mut String> {
    match subscription {
        Subscription::Durable { name, .. }
        | Subscription::Shared { name }
        | Subscription::SharedDurable { name } => Some(name),
        _ => None,
    }
}

fn not_granted() -> Error {
    Error::new(ErrorKind::Security, "no permission grants this")
}

fn mapped(
    answer: Answer,
    change: impl FnOnce(&mut Reply) -> Result<()> + Send + 'static,
) -> Answer {
    let (responder, pending) = Responder::pair();
    answer.on_reply(|reply| {
        responder.respond(reply.and_then(|mut one| change(&mut one).map(|()| one)))
    });
    Answer::Later(pending)
}

impl Guard for Account {
    fn admit(&self, hello: &mut Hello) -> Result<Self> {
        hello.client_id.iter_mut().for_each(|id| self.own(id));
        Ok(self.clone())
    }

    fn permit(&self, action: Action<'_>, _: &Metadata) -> Result<()> {
        if self.0.prefix.is_none() {
            return Ok(());
        }
        match action {
            Action::Send(Outgoing { envelope, .. }) => {
                self.permit_message(envelope.message(), &envelope.headers().destination)
            }
            Action::Reschedule(ScheduleChange::Put { schedule, .. }) => {
                self.permit_message(&schedule.message, &schedule.destination)
            }
            Action::Reschedule(ScheduleChange::Cancel { destination, .. }) => {
                self.permit(Right::Send, destination)
            }
            Action::Receive(attach) => self.permit(Right::Receive, &attach.destination),
            Action::Browse(browse) => self.permit(Right::View, &browse.queue),
            Action::Administer(Administer::SetPaused { destination, .. }) => {
                self.permit(Right::Manage, destination)
            }
            Action::Administer(Administer::BulkOperation(bulk)) => self.permit_bulk(bulk),
            // The replies to these are censored.
            Action::Administer(Administer::Stats { .. } | Administer::Settings) => Ok(()),
            Action::Administer(Administer::Connections { .. } | Administer::DiskUsage) => {
                self.permit_everywhere(Right::View)
            }
            Action::Administer(Administer::CloseConnection { .. }) => {
                self.permit_everywhere(Right::Manage)
            }
            Action::Administer(_) => Err(not_granted()),
            Action::Reschedule(ScheduleChange::Remove { name })
                if self.0.is_operator && !self.is_own(name) =>
            {
                self.permit_everywhere(Right::Manage)
            }
            // These reach only what is the user's own.
            Action::Reschedule(ScheduleChange::Remove { .. })
            | Action::ReadSchedules
            | Action::Commit(_)
            | Action::ChangeRecord(_)
            | Action::ReadRecords
            | Action::Settle(_)
            | Action::ChangeTemporary(_)
            | Action::Unsubscribe(_) => Ok(()),
        }
    }

    /// A console logs its own actions, with all that came of them.
    fn pass(&self, command: Command, to: &Arc<dyn Transport>) -> Answer {
        let action = match &command {
            Command::Administer(request) if !self.0.is_operator => action_of(request),
            _ => None,
        };
        let answer = self.carry_out(command, to);
        action.into_iter().fold(answer, |answer, action| self.audit_answer(action, answer))
    }
}

impl std::fmt::Debug for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Account").field(&self.user()).finish()
    }
}
