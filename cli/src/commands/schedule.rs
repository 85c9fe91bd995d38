//! `jms schedule`.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use jms_api::json::{describe_schedule, next_times};
use jms_api::{
    CatchUp, Connection, Message, Priority, Recurrence, Schedule, Session, StoredSchedule,
};
use serde_json::Value;

use crate::diagnostics;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::options::{self, Property};
use crate::output::print;
use crate::provider::Provider;
use crate::table::{self, printable};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Store a schedule, in place of any with its name
    Add(Adding),
    /// Show each schedule with its next times
    List {
        /// Print one line of JSON: an array with an object for each schedule
        #[arg(long)]
        json: bool,
    },
    /// Send a schedule's message now, beside its occurrences
    Run {
        /// The name that was given to `schedule add`
        name: String,
    },
    /// Delete a schedule. What it has sent stays
    Remove {
        /// The name that was given to `schedule add`
        name: String,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("recurrence").required(true).args(["cron", "every"])))]
pub(crate) struct Adding {
    /// The schedule's name
    #[arg(value_parser = options::not_blank)]
    name: String,

    /// queue:NAME or topic:NAME; a bare name is a queue
    #[arg(value_name = "DEST")]
    destination: String,

    /// The text of each message
    #[arg(allow_negative_numbers = true)]
    text: String,

    /// When to send: minute, hour, day of the month, month and weekday, such as "30 6 * * MON-FRI"
    #[arg(long, value_name = "EXPR")]
    cron: Option<String>,

    /// The time zone of --cron, such as Europe/Berlin
    #[arg(long, default_value = "UTC", conflicts_with = "every")]
    zone: String,

    /// Send at this interval, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    every: Option<Duration>,

    /// What the occurrences give that pass while the store is closed: once, all or none
    #[arg(long, value_name = "HOW", default_value = "once")]
    catch_up: CatchUp,

    /// Set a property; a string unless TYPE is boolean, byte, short, int, long, float or double
    #[arg(long = "property", value_name = "NAME[:TYPE]=VALUE")]
    properties: Vec<Property>,

    /// From 0 to 9; higher is delivered first [default: 4]
    #[arg(long, value_name = "N", value_parser = jms_api::json::read_priority)]
    priority: Option<Priority>,

    /// Discard a message that is still undelivered after this long, such as 5m; 0s is never
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    ttl: Option<Duration>,
}

impl Command {
    pub(super) async fn run(self, provider: &Provider, interrupt: &Interrupt) -> Result<()> {
        let report = match self {
            Self::Add(adding) => add(adding, provider).await?,
            Self::List { json } => {
                let all = provider.looking_at_the_store()?.with_session(read).await?;
                if json {
                    all.iter().map(describe_schedule).collect::<Value>().to_string()
                } else {
                    list(&all)
                }
            }
            Self::Run { name } => run_now(&name, provider).await?,
            Self::Remove { name } => remove(&name, provider).await?,
        };
        print(report, interrupt).await
    }
}

async fn read(session: &dyn Session) -> jms_api::Result<Vec<StoredSchedule>> {
    session.schedules().await
}

async fn add(adding: Adding, provider: &Provider) -> Result<String> {
    let recurrence = match adding.every {
        Some(interval) => Recurrence::every(interval)?,
        None => Recurrence::cron(&adding.cron.unwrap_or_default(), &adding.zone)?,
    };
    let (to, mut message) =
        (provider.destination(&adding.destination)?, Message::text(adding.text));
    Property::set_all(&adding.properties, &mut message)?;
    let schedule = Schedule::new(&adding.name, recurrence, &to, message)
        .catch_up(adding.catch_up)
        .priority(adding.priority.unwrap_or_default())
        .time_to_live(adding.ttl.unwrap_or_default());
    if provider.has_scheme("mem") {
        diagnostics::say("warning: a mem: provider ends with this command, and its schedules too");
    }
    let put = async |session: &dyn Session| {
        session.put_schedule(schedule).await?;
        read(session).await
    };
    let mut all = provider.with_session(put).await?;
    all.retain(|one| one.schedule.name == adding.name);
    Ok(list(&all))
}

async fn remove(name: &str, provider: &Provider) -> Result<String> {
    provider.require_store()?;
    if provider.with_session(async |session| session.remove_schedule(name).await).await? {
        return Ok(format!("removed the schedule {name:?}"));
    }
    Err(no_such(name))
}

async fn run_now(name: &str, provider: &Provider) -> Result<String> {
    provider.require_store()?;
    let run = async |connection: &dyn Connection| Ok(connection.admin().run_schedule(name).await?);
    let receipt = provider.with_connection(None, run).await?.ok_or_else(|| no_such(name))?;
    Ok(format!("sent {} to {}", receipt.message_id, printable(&receipt.destination.to_string())))
}

fn no_such(name: &str) -> Failure {
    Failure::bad_input(format!("there is no schedule {name:?}; `jms schedule list` shows all"))
}

fn list(all: &[StoredSchedule]) -> String {
    let row = |stored: &StoredSchedule| {
        let Schedule { name, destination, recurrence, .. } = &stored.schedule;
        let texts = [name.clone(), destination.to_string(), recurrence.to_string()];
        let [name, destination, recurrence] = texts.map(|text| printable(&text));
        [name, destination, recurrence, next_times(stored).join("  ")]
    };
    table::aligned(["NAME", "DESTINATION", "WHEN", "NEXT"], all.iter().map(row), 0..0)
}
