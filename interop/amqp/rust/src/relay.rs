//! A relay to a broker, through which a test can break a connection or lose what is said on it.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::Result;

/// The descriptors of a message's value and of a transaction's discharge.
const COMMIT: [u8; 6] = [0x00, 0x53, 0x77, 0x00, 0x53, 0x32];

#[derive(Clone, Copy)]
pub(crate) enum Lost {
    /// The connection ends before the broker has it.
    Request,
    /// Nothing more that the broker sends on the connection arrives.
    Answer,
}

/// It serves one connection at a time, until the test's runtime ends.
pub(crate) struct Relay {
    pub(crate) port: u16,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    is_deaf: AtomicBool,
    at_commit: Mutex<Option<Lost>>,
    cut: Notify,
}

impl Relay {
    pub(crate) async fn to(broker: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (port, faults) = (listener.local_addr()?.port(), Arc::<Faults>::default());
        let relay = Self { port, faults: faults.clone() };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                // The client learns of a failure as it would without a relay: its socket closes.
                let _ = carry(client, broker, &faults).await;
                faults.is_deaf.store(false, SeqCst);
            }
        });
        Ok(relay)
    }

    /// Drops all that the broker sends on the present connection.
    pub(crate) fn deafen(&self) {
        self.faults.is_deaf.store(true, SeqCst);
    }

    pub(crate) fn lose_of_next_commit(&self, lost: Lost) {
        *self.faults.at_commit.lock().unwrap_or_else(PoisonError::into_inner) = Some(lost);
    }

    pub(crate) fn cut(&self) {
        self.faults.cut.notify_one();
    }
}

async fn carry(mut client: TcpStream, broker: u16, faults: &Faults) -> std::io::Result<()> {
    let mut broker = TcpStream::connect((Ipv4Addr::LOCALHOST, broker)).await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_broker, mut to_broker) = broker.split();
    let answers = async {
        let mut buffer = [0; 8192];
        while let length @ 1.. = from_broker.read(&mut buffer).await? {
            if !faults.is_deaf.load(SeqCst) {
                to_client.write_all(&buffer[..length]).await?;
            }
        }
        Ok(())
    };
    let requests = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            let is_commit =
                |_: &mut Lost| buffer[..length].windows(COMMIT.len()).any(|one| one == COMMIT);
            let lost =
                faults.at_commit.lock().unwrap_or_else(PoisonError::into_inner).take_if(is_commit);
            match lost {
                Some(Lost::Request) => break,
                Some(Lost::Answer) => faults.is_deaf.store(true, SeqCst),
                None => {}
            }
            to_broker.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = requests => ended,
        ended = answers => ended,
        () = faults.cut.notified() => Ok(()),
    }
}
