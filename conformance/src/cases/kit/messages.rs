//! Sending and expecting lists of text messages.
//!
//! A list is words with blanks between them. Where it is expected, `a` is the first delivery of the
//! text `a`, `a#3` its third, `a+` any but the first, and `a?` any at all.

use jms_core::{
    AckMode, Browser, Consumer, Delivery, Destination, Message, Producer, Receipt, Received,
    ReceivedMessage, Result, SendOptions, Session, Source,
};

use crate::harness::{Checked, Env, Failure, Present, here};

pub(crate) async fn send_all(producer: &dyn Producer, list: &str) -> Result<()> {
    for text in list.split_whitespace() {
        drop(producer.start_send(Message::text(text)).await?);
    }
    producer.flush().await
}

/// The list `0 1 2` and so on.
pub(crate) fn numbers(range: impl Iterator<Item = usize>) -> String {
    range.map(|number| number.to_string()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub(crate) fn check_seen(message: &ReceivedMessage, expected: &str) -> Checked {
    let (text, count) = (message.text()?, message.delivery_count());
    let fits = match expected.strip_prefix(text) {
        Some("") => count == 1,
        Some("?") => true,
        Some("+") => count > 1,
        Some(rest) => rest == format!("#{count}"),
        None => false,
    };
    ensure!(fits, "expected {expected}, and got {text}#{count}");
    ensure_eq!(message.is_redelivered(), count > 1);
    Ok(())
}

impl Env {
    /// A producer on a connection of its own, whose messages follow those sent so far.
    pub(crate) async fn producer(&self, options: SendOptions) -> Result<Box<dyn Producer>> {
        self.catch_up().await?;
        self.session(AckMode::Auto).await?.create_producer_with(options).await
    }

    pub(crate) async fn send(&self, to: &Destination, list: &str) -> Result<()> {
        self.send_with(SendOptions::new().to(to), list).await
    }

    pub(crate) async fn send_with(&self, options: SendOptions, list: &str) -> Result<()> {
        send_all(&self.producer(options).await?, list).await
    }

    pub(crate) async fn send_message(&self, to: &Destination, message: Message) -> Result<Receipt> {
        self.producer(SendOptions::new().to(to)).await?.send(message).await
    }

    /// A queue that holds the list.
    pub(crate) async fn queue_of(&self, list: &str) -> Result<Destination> {
        let queue = self.queue("q")?;
        self.send(&queue, list).await.map(|()| queue)
    }

    /// A consumer on a connection of its own.
    pub(crate) async fn consumer(
        &self,
        mode: AckMode,
        source: impl Into<Source>,
    ) -> Result<(Box<dyn Session>, Box<dyn Consumer>)> {
        let session = self.session(mode).await?;
        let consumer = session.create_consumer(source.into()).await?;
        Ok((session, consumer))
    }

    /// A consumer on a connection that has the client id `client`, which must be free.
    pub(crate) async fn subscriber(
        &self,
        mode: AckMode,
        source: &Source,
    ) -> Result<(Box<dyn Session>, Box<dyn Consumer>)> {
        let session = self.connect_as("client").await?.create_session(mode).await?;
        let consumer = session.create_consumer(source.clone()).await?;
        Ok((session, consumer))
    }

    /// The message as a consumer of a queue gets it.
    pub(crate) async fn round_trip(&self, message: Message) -> Checked<ReceivedMessage> {
        let queue = self.queue("round-trip")?;
        let (session, mut consumer) = self.consumer(AckMode::Auto, &queue).await?;
        session.create_producer(&queue).await?.send(message).await?;
        let received = self.next(&mut consumer).await?;
        session.close().await?;
        Ok(received.message().clone())
    }

    #[track_caller]
    pub(crate) fn next(
        &self,
        consumer: &mut dyn Consumer,
    ) -> impl Future<Output = Checked<Delivery>> {
        here(async move {
            let received = consumer.receive_timeout(self.patience()).await?;
            received.into_delivery().present("the next message")
        })
    }

    /// Receives the list.
    #[track_caller]
    pub(crate) fn expect(
        &self,
        consumer: &mut dyn Consumer,
        list: &str,
    ) -> impl Future<Output = Checked<Vec<Delivery>>> {
        here(async move {
            let mut deliveries = Vec::new();
            for expected in list.split_whitespace() {
                let received = consumer.receive_timeout(self.patience()).await?;
                let delivery = received.into_delivery().present(expected)?;
                check_seen(&delivery, expected)?;
                deliveries.push(delivery);
            }
            Ok(deliveries)
        })
    }

    #[track_caller]
    pub(crate) fn expect_one(
        &self,
        consumer: &mut dyn Consumer,
        expected: &str,
    ) -> impl Future<Output = Checked<Delivery>> {
        here(async move { self.expect(consumer, expected).await?.pop().present(expected) })
    }

    /// Receives the list, and checks that nothing more is ready.
    #[track_caller]
    pub(crate) fn expect_only(
        &self,
        consumer: &mut dyn Consumer,
        list: &str,
    ) -> impl Future<Output = Checked<Vec<Delivery>>> {
        here(async move {
            let deliveries = self.expect(consumer, list).await?;
            match consumer.try_receive().await? {
                Received::TimedOut => Ok(deliveries),
                other => Err(Failure::new(format!("expected nothing more, and got {other:?}"))),
            }
        })
    }

    /// Checks that a new consumer finds the list and no more, which it consumes.
    #[track_caller]
    pub(crate) fn expect_left(
        &self,
        source: impl Into<Source>,
        list: &str,
    ) -> impl Future<Output = Checked> {
        here(async move {
            let (session, mut consumer) = self.consumer(AckMode::Auto, source).await?;
            self.expect_only(&mut consumer, list).await?;
            Ok(session.close().await?)
        })
    }

    /// The texts that come before the sentinel `end`.
    #[track_caller]
    pub(crate) fn until_end(
        &self,
        consumer: &mut dyn Consumer,
    ) -> impl Future<Output = Checked<Vec<String>>> {
        here(async move {
            let mut texts = Vec::new();
            loop {
                match self.next(consumer).await?.text()? {
                    "end" => return Ok(texts),
                    text => texts.push(text.to_owned()),
                }
            }
        })
    }

    /// Checks that the browser shows the list and no more.
    #[track_caller]
    pub(crate) fn expect_browsed(
        &self,
        mut browser: Box<dyn Browser>,
        list: &str,
    ) -> impl Future<Output = Checked> {
        here(async move {
            for expected in list.split_whitespace() {
                check_seen(&browser.next().await?.present(expected)?, expected)?;
            }
            let extra = browser.next().await?;
            ensure!(extra.is_none(), "expected nothing more, and browsed {extra:?}");
            Ok(())
        })
    }
}
