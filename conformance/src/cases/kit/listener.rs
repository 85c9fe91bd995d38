//! A listener that stands still in each call until the case tells it what to do.

use futures::FutureExt;
use futures::future::BoxFuture;
use jms_core::{
    Consumer, Delivery, ListenOptions, ListenerContext, ListenerResult, Listening, MessageListener,
    Result, async_trait,
};
use tokio::sync::{mpsc, oneshot};

use super::check_seen;
use crate::harness::{Checked, Env, Present, here};

enum Step {
    Run(Box<dyn FnOnce(ListenerContext) -> BoxFuture<'static, ()> + Send>),
    Fail,
    Panic,
}

struct Puppet(mpsc::Sender<Call>);

#[async_trait]
impl MessageListener for Puppet {
    async fn on_message(&mut self, delivery: Delivery, context: ListenerContext) -> ListenerResult {
        let (steps, mut script) = mpsc::channel(1);
        self.0.send(Call { delivery, steps }).await.map_err(|_| "the case has ended")?;
        while let Some(step) = script.recv().await {
            match step {
                Step::Run(work) => work(context.clone()).await,
                Step::Fail => return Err("on purpose".into()),
                // Unlike `panic!`, this prints nothing.
                Step::Panic => std::panic::resume_unwind(Box::new("on purpose")),
            }
        }
        Ok(())
    }
}

/// The calls that a listener gets.
pub(crate) struct Calls {
    env: Env,
    calls: mpsc::Receiver<Call>,
}

impl Calls {
    pub(crate) fn of(env: &Env, consumer: Box<dyn Consumer>) -> Result<(Listening, Self)> {
        Self::with(env, consumer, ListenOptions::new())
    }

    pub(crate) fn with(
        env: &Env,
        consumer: Box<dyn Consumer>,
        options: ListenOptions,
    ) -> Result<(Listening, Self)> {
        let (sender, calls) = mpsc::channel(1);
        let listening = consumer.listen_with(Box::new(Puppet(sender)), options)?;
        Ok((listening, Self { env: env.clone(), calls }))
    }

    /// Waits for the next call, which must have this message.
    #[track_caller]
    pub(crate) fn next(&mut self, expected: &str) -> impl Future<Output = Checked<Call>> {
        here(async move {
            let call = self.env.wait(self.calls.recv()).await?.present(expected)?;
            check_seen(&call.delivery, expected).map(|()| call)
        })
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }
}

/// A call that is under way. It returns `Ok` when this is dropped.
pub(crate) struct Call {
    delivery: Delivery,
    steps: mpsc::Sender<Step>,
}

impl Call {
    /// Runs `work` on the listener's task.
    pub(crate) async fn inside<T: Send + 'static, Fut: Future<Output = T> + Send + 'static>(
        &self,
        work: impl FnOnce(ListenerContext) -> Fut + Send + 'static,
    ) -> Checked<T> {
        let (done, outcome) = oneshot::channel();
        let run = |context| work(context).map(|output| drop(done.send(output))).boxed();
        self.steps.send(Step::Run(Box::new(run))).await?;
        Ok(outcome.await?)
    }

    pub(crate) fn succeed(self) {}

    /// Ends the call with `Ok`, and keeps its delivery.
    pub(crate) fn into_delivery(self) -> Delivery {
        self.delivery
    }

    pub(crate) async fn fail(self) -> Checked {
        Ok(self.steps.send(Step::Fail).await?)
    }

    pub(crate) async fn panic(self) -> Checked {
        Ok(self.steps.send(Step::Panic).await?)
    }
}
