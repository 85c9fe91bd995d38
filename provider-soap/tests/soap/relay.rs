//! A TCP relay that loses things.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Clear,
    /// Ends a connection in the place of one read in so many, in either direction.
    Lossy(u32),
    /// Under a megabyte a second.
    Slow,
    /// Requests arrive, and nothing comes back.
    Deaf,
    /// Ends every connection.
    Down,
    /// Passes on a reply with this text, and is `Down` from then on.
    DownAfter(&'static str),
    /// Ends the clients' connections, and leaves the server's open and silent.
    Partitioned,
}

pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    mode: watch::Sender<Mode>,
    losses: Arc<AtomicUsize>,
    _tasks: JoinSet<()>,
}

async fn pass_on(
    mut client: TcpStream,
    target: SocketAddr,
    switch: watch::Sender<Mode>,
    losses: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    let mut mode = switch.subscribe();
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut up, mut down, current) = (vec![0; 1 << 16], vec![0; 1 << 16], mode.clone());
    loop {
        let (is_reply, count) = tokio::select! {
            biased;
            _ = async { mode.wait_for(|mode| matches!(mode, Mode::Down | Mode::Partitioned)).await.is_ok() } => break,
            count = client.read(&mut up) => (false, count?),
            count = server.read(&mut down) => (true, count?),
        };
        let now = *current.borrow();
        if now == Mode::Slow {
            tokio::time::sleep(std::time::Duration::from_micros(count as u64 * 5 / 4)).await;
        }
        match now {
            _ if count == 0 => return Ok(()),
            Mode::Lossy(one_in) if fastrand::u32(..one_in) == 0 => {
                return Ok(_ = losses.fetch_add(1, SeqCst));
            }
            Mode::DownAfter(text)
                if is_reply && String::from_utf8_lossy(&down[..count]).contains(text) =>
            {
                switch.send_replace(Mode::Down);
                client.write_all(&down[..count]).await?;
            }
            Mode::Deaf if is_reply => _ = losses.fetch_add(1, SeqCst),
            _ if is_reply => client.write_all(&down[..count]).await?,
            _ => server.write_all(&up[..count]).await?,
        }
    }
    drop(client);
    if *current.borrow() == Mode::Partitioned {
        std::future::pending::<()>().await;
    }
    Ok(())
}

impl Relay {
    pub(crate) async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, mode, losses) = (
            listener.local_addr().unwrap(),
            watch::Sender::new(Mode::Clear),
            Arc::<AtomicUsize>::default(),
        );
        let (mut tasks, switch, counted) = (JoinSet::new(), mode.clone(), losses.clone());
        tasks.spawn(async move {
            let mut streams = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                streams.spawn(pass_on(client, target, switch.clone(), counted.clone()));
            }
        });
        Self { address, mode, losses, _tasks: tasks }
    }

    pub(crate) fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    pub(crate) fn losses(&self) -> usize {
        self.losses.load(SeqCst)
    }

    pub(crate) fn url(&self, parameters: &str) -> String {
        format!("soap://{}?reconnect-max-backoff=50ms&{parameters}", self.address)
    }
}
