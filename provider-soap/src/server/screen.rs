//! Keeps `soap://` clients from the servers' own records, which hold every resource's address.

use std::sync::Arc;

use jms_core::backend::{Answer, Command, Commit, Link, Reply, Responder};
use jms_core::{Error, ErrorKind};

use super::store::ALL_RECORDS;

pub(super) struct Screened(pub(super) Arc<dyn Link>);

impl Link for Screened {
    fn call(&self, command: Command) -> Answer {
        match command {
            Command::Commit(commit)
                if commit.records.iter().any(|one| one.key.starts_with(ALL_RECORDS)) =>
            {
                self.0.call(Commit::into_rollback(*commit));
                let description = format!(
                    "records under {ALL_RECORDS} are the server's own; use another key, or give a \
                     server on soap:// a state-dir"
                );
                Answer::Now(Err(Error::new(ErrorKind::Security, description)))
            }
            Command::ReadRecords { prefix, after } => {
                let (link, (responder, pending)) = (Arc::downgrade(&self.0), Responder::pair());
                let first = self.0.call(Command::ReadRecords { prefix: prefix.clone(), after });
                first.on_reply(move |reply| match (reply, link.upgrade()) {
                    (Ok(Reply::Records(mut page)), Some(link)) if !page.is_empty() => {
                        page.retain(|(key, _)| !key.starts_with(ALL_RECORDS));
                        if !page.is_empty() {
                            return responder.respond(Ok(Reply::Records(page)));
                        }
                        // An empty page would mean the end.
                        let after = Some(format!("{ALL_RECORDS}{}", char::MAX));
                        link.call(Command::ReadRecords { prefix, after })
                            .on_reply(|reply| responder.respond(reply));
                    }
                    (reply, Some(_)) => responder.respond(reply),
                    (_, None) => {}
                });
                Answer::Later(pending)
            }
            other => self.0.call(other),
        }
    }
}
