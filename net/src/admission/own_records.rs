//! Keeps remote clients from what is the server's own: the store's settings, and the records that hold
//! every resource's address.

use std::sync::Arc;

use jms_core::backend::{
    Action, Administer, Answer, Command, Guard, Hello, Reply, Responder, Transport,
};
use jms_core::{Error, ErrorKind, Metadata, Result};

/// What the keys of every SOAP server's records begin with.
pub const SERVERS_RECORDS: &str = "soap/";

pub(super) struct OwnRecords;

impl Guard for OwnRecords {
    fn admit(&self, _: &mut Hello) -> Result<Self> {
        Ok(Self)
    }

    fn permit(&self, action: Action<'_>, _: &Metadata) -> Result<()> {
        if matches!(action, Action::ChangeRecord(change) if change.key.starts_with(SERVERS_RECORDS))
        {
            let description = format!(
                "records under {SERVERS_RECORDS} are the server's own; use another key, or give a \
                 server on soap:// a state-dir"
            );
            return Err(Error::new(ErrorKind::Security, description));
        }
        if matches!(action, Action::Administer(Administer::SetSettings(_))) {
            let description = "the store's settings are its server's; give them to that";
            return Err(Error::new(ErrorKind::Security, description));
        }
        Ok(())
    }

    fn pass(&self, command: Command, to: &Arc<dyn Transport>) -> Answer {
        let Command::ReadRecords { prefix, .. } = &command else { return to.call(command) };
        let (prefix, link, (responder, pending)) =
            (prefix.clone(), Arc::downgrade(to), Responder::pair());
        to.call(command).on_reply(move |reply| match (reply, link.upgrade()) {
            (Ok(Reply::Records(mut page)), Some(link)) if !page.is_empty() => {
                page.retain(|(key, _)| !key.starts_with(SERVERS_RECORDS));
                if !page.is_empty() {
                    return responder.respond(Ok(Reply::Records(page)));
                }
                // An empty page would mean the end.
                let after = Some(format!("{SERVERS_RECORDS}{}", char::MAX));
                link.call(Command::ReadRecords { prefix, after })
                    .on_reply(|reply| responder.respond(reply));
            }
            (reply, Some(_)) => responder.respond(reply),
            (_, None) => {}
        });
        Answer::Later(pending)
    }
}
