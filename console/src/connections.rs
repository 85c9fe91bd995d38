//! The console's connections to the provider: one for each user, and one of its own.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use jms_core::backend::{self, Action, Backend, Guard, Hello, guarded};
use jms_core::{
    Connection, ConnectionEvent, ConnectionFactory, ConnectionOptions, Error, ErrorKind, Metadata,
    Result,
};
use jms_net::admission::Account;
use jms_net::listener::Tasks;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Owner {
    Console,
    User(Option<String>),
}

type Slot = Arc<OnceCell<Arc<dyn Connection>>>;

pub(crate) struct Connections {
    backend: Arc<dyn Backend>,
    options: ConnectionOptions,
    open: Arc<Mutex<HashMap<Owner, Slot>>>,
    tasks: Tasks,
}

/// Tells an operator whose a connection is.
struct Labelled(String);

impl Guard for Labelled {
    fn admit(&self, hello: &mut Hello) -> Result<Self> {
        hello.process = Some(self.0.clone());
        Ok(Self(String::new()))
    }

    fn permit(&self, _: Action<'_>, _: &Metadata) -> Result<()> {
        Ok(())
    }
}

impl Connections {
    pub(crate) fn new(factory: &dyn ConnectionFactory, tasks: Tasks) -> Result<Self> {
        let backend = factory.backend().ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                "the connection factory lends no backend to a console",
            )
        })?;
        let options = ConnectionOptions::new().limits(factory.limits()).prefetch(0);
        Ok(Self { backend, options, open: Arc::default(), tasks })
    }

    /// It has no user, so what it gives has yet to be held to one's permissions.
    pub(crate) async fn own(&self) -> Result<Arc<dyn Connection>> {
        self.get(None).await
    }

    pub(crate) async fn of(&self, account: &Account) -> Result<Arc<dyn Connection>> {
        self.get(Some(account)).await
    }

    async fn get(&self, account: Option<&Account>) -> Result<Arc<dyn Connection>> {
        let owner = account.map_or(Owner::Console, |one| Owner::User(one.user().map(Into::into)));
        let slot = self.open.lock().entry(owner.clone()).or_default().clone();
        slot.get_or_try_init(|| self.connect(owner, account.map(Account::as_operator)))
            .await
            .cloned()
    }

    async fn connect(&self, owner: Owner, account: Option<Account>) -> Result<Arc<dyn Connection>> {
        let (backend, options) = match &account {
            Some(account) => (account.confine(self.backend.clone()), self.options.clone()),
            None => (self.backend.clone(), self.options.clone().unlisted()),
        };
        let user = account.as_ref().and_then(Account::user).map(|name| format!(" for {name}"));
        let backend =
            guarded(backend, Labelled(format!("the JSON API{}", user.unwrap_or_default())));
        let connection =
            backend::factory(backend, self.options.clone()).create_connection_with(options).await?;
        connection.start().await?;

        let (open, watched, mut events) =
            (self.open.clone(), connection.clone(), connection.events());
        let stopping = self.tasks.stopping.clone();
        self.tasks.spawn(async move {
            let lost = async { while events.next().await.is_some_and(|event| !matches!(event, ConnectionEvent::Lost(_))) {} };
            tokio::select! {
                () = stopping.cancelled() => return,
                () = lost => {}
                Some(_) = futures::future::OptionFuture::from(account.as_ref().map(Account::removed)) => {}
            }
            open.lock().remove(&owner);
            drop(watched.close().await);
        });
        Ok(connection)
    }

    pub(crate) async fn close_all(&self) {
        let all = std::mem::take(&mut *self.open.lock());
        futures::future::join_all(all.values().filter_map(|slot| Some(slot.get()?.close()))).await;
    }
}
