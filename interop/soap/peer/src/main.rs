//! The library's own WS-Notification ends, for the checks against other stacks.

mod broker;
mod meters;
mod resources;
mod support;

use jms_api::soap::Endpoint;

use crate::support::Outcome;

const USAGE: &str =
    "usage: serve PROVIDER | use-resources SERVER CONSUMER | use-broker BROKER PULL_POINTS";

#[tokio::main]
async fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", provider] => meters::serve(provider).await,
        ["use-resources", server, consumer] => {
            resources::check(server, &Endpoint::new(consumer)).await
        }
        ["use-broker", broker, pull_points] => {
            broker::check(&Endpoint::new(broker), &Endpoint::new(pull_points)).await
        }
        _ => Err(USAGE.into()),
    }
}
