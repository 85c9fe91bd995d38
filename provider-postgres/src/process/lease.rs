//! The one connection that a process keeps to itself. It renews the lease, whatever the others are
//! waiting for, and carries notices between processes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::poll_fn;
use jms_core::internal::epoch_millis;
use jms_core::{Error, ErrorKind, Result};
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};
use tokio_postgres::{AsyncMessage, Client};

use super::Process;
use crate::database::{Columns, Database, READ_COMMITTED, explain, given};
use crate::target::{Listen, Target};

pub(super) const NOTIFY: &str = "SELECT pg_notify($1, notice) FROM unnest($2) AS notice";

/// PostgreSQL 13 has no such setting.
const STAY: &str =
    "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'";

/// Notices that follow each other more closely than this are sent together.
const NOTICE_GAP: Duration = Duration::from_millis(2);
const RENEWALS_IN_A_LEASE: u32 = 5;

fn lost(description: &'static str) -> Error {
    Error::new(ErrorKind::ConnectionLost, description)
}

/// Registers a process, and starts the tasks that keep it alive. Also gives whether it listens.
pub(crate) async fn begin(target: &Target, database: Database) -> Result<(Arc<Process>, bool)> {
    let is_direct = matches!(target.listen, Listen::At(..)) || !database.is_behind_pooler;
    let listens = is_direct && target.listen != Listen::Off;
    let endpoint = target.endpoint(true).await?;
    let (client, mut connection) = endpoint.connect().await.map_err(explain)?;
    let known = Arc::new(SetOnce::<Arc<Process>>::new());
    let hearer = known.clone();
    let driver = tokio::spawn(async move {
        loop {
            match (poll_fn(|cx| connection.poll_message(cx)).await, hearer.get()) {
                (Some(Ok(AsyncMessage::Notification(notice))), Some(process)) => {
                    process.hub.hear(process.id.unwrap_or_default(), notice.payload());
                }
                (Some(Ok(_)), _) => {}
                (Some(Err(error)), _) => {
                    break format!("PostgreSQL has ended the connection: {}", explain(error));
                }
                (None, _) => break "PostgreSQL has closed the connection".to_owned(),
            }
        }
    });
    let driver = tokio_util::task::AbortOnDropHandle::new(driver);
    if is_direct {
        let listen =
            if listens { format!("LISTEN \"{}\"", database.schema.name()) } else { String::new() };
        client
            .batch_execute(&format!("{READ_COMMITTED}; {STAY}; {listen}"))
            .await
            .map_err(explain)?;
    }
    let (lease, lease_millis) = (target.lease, target.lease.as_millis() as i64);
    let register = database.schema.sql("SELECT jms.register($1, $2) AS id");
    let row = client.query_typed_one(&register, given![lease_millis, listens]).await;
    let process = Process::new(database, Some(row.map_err(explain)?.read("id")?)).await?;
    drop(known.set(process.clone()));
    let own = process.clone();
    tokio::spawn(async move {
        let living = async {
            tokio::select! {
                Err(error) = renew(&own, &client, lease) => error,
                Err(error) = tell(&own, &client) => error,
                ended = driver => Error::new(ErrorKind::ConnectionLost, ended.unwrap_or_default()),
            }
        };
        let as_loss = |cause: Error| {
            Error::new(ErrorKind::ConnectionLost, cause.to_string()).with_source(cause)
        };
        own.depend_on(async { as_loss(living.await) }).await;
    });
    Ok((process, listens))
}

async fn renew(process: &Process, client: &Client, lease: Duration) -> Result<()> {
    let (statement, millis) =
        (process.database.schema.sql("SELECT * FROM jms.renew($1, $2)"), lease.as_millis() as i64);
    let (pause, mut was_alone) = (lease / RENEWALS_IN_A_LEASE, false);
    loop {
        let sent = epoch_millis();
        let row =
            timeout(lease - pause, client.query_typed_opt(&statement, given![process.id, millis]))
                .await
                .map_err(|_| lost("PostgreSQL has not answered for as long as the lease lasts"))?
                .map_err(explain)?
                .ok_or_else(|| {
                    lost("this process was given up for dead, and its messages were returned")
                })?;
        process.set_clock(sent, row.read("now")?);
        // Twice in a row, since a newcomer's notice can overtake an answer.
        let is_alone = row.read("is_alone")?;
        process
            .hub
            .is_alone
            .store(std::mem::replace(&mut was_alone, is_alone) && is_alone, Relaxed);
        if row.read::<i64>("version")? != process.settings().version {
            // Without waiting for the pool: the consumers' next requests are refused as outdated.
            process.hub.wake_all_here();
        }
        let evicted: Vec<i64> = row.read("evicted")?;
        if !evicted.is_empty() {
            process.evicted.send_replace(evicted);
        }
        sleep(pause).await;
    }
}

async fn tell(process: &Process, client: &Client) -> Result<()> {
    let channel = process.database.schema.name();
    loop {
        process.hub.has_untold.notified().await;
        let notices = process.hub.take_notices(process.id.unwrap_or_default());
        if !notices.is_empty() {
            client.query_typed(NOTIFY, given![channel, notices]).await.map_err(explain)?;
            sleep(NOTICE_GAP).await;
        }
    }
}
