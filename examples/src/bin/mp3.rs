//! MP3 announcements: a server publishes a genre's songs, and clients pick a genre by selector.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{Parser, Subcommand};
use jms_api::prelude::*;
use jms_api::{ConnectionOptions, ErrorKind};
use jms_examples::{Stop, input_lines};

const TOPIC: &str = "mp3.announcements";
const COMMANDS: &str = "`a Artist - Title - Genre` adds, `p Genre` publishes, and `q` quits";

/// Announces lists of songs to those who want their genre.
#[derive(Parser)]
struct Arguments {
    /// The provider.
    #[arg(long, global = true, env = "JMS_URL", hide_env_values = true)]
    #[arg(default_value = "file:./jms-data")]
    url: String,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Takes commands: `a Artist - Title - Genre` adds, `p Genre` publishes, and `q` quits.
    Server,
    /// Prints each list of one genre.
    Client {
        genre: String,
        /// Subscribes durably under this client id, to get what was published meanwhile.
        #[arg(long, value_name = "NAME")]
        durable: Option<String>,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    jms_examples::exit_code(run().await)
}

async fn run() -> Result<()> {
    let Arguments { url, role } = Arguments::parse();
    let stop = Stop::listen()?;
    let mut options = ConnectionOptions::new();
    if let Role::Client { durable: Some(name), .. } = &role {
        options = options.client_id(name);
    }
    let connection = jms_api::factory(&url).await?.create_connection_with(options).await?;
    let outcome = match &role {
        Role::Server => stop.or(server(&connection)).await,
        Role::Client { genre, durable } => {
            client(&connection, genre, durable.is_some(), &stop).await
        }
    };
    let closed = connection.close().await;
    outcome.and(closed.context("cannot close the connection"))
}

enum Command<'a> {
    Add { song: String, genre: &'a str },
    Publish { genre: &'a str },
    Quit,
}

fn parse(line: &str) -> Result<Command<'_>> {
    let (letter, rest) = line.split_once(' ').unwrap_or((line, ""));
    // A title may have dashes of its own.
    let fields: Vec<_> = rest.split(" - ").map(str::trim).collect();
    Ok(match (letter, fields.as_slice()) {
        ("a", [song @ .., genre]) if song.len() >= 2 && !fields.contains(&"") => {
            Command::Add { song: song.join(" - "), genre }
        }
        ("p", [genre]) if !genre.is_empty() => Command::Publish { genre },
        ("q", [""]) => Command::Quit,
        _ => bail!("cannot read {line:?}: {COMMANDS}"),
    })
}

async fn server(connection: &dyn Connection) -> Result<()> {
    let session = connection.create_session(AckMode::Auto).await?;
    let announcements = session.create_producer(&Destination::topic(TOPIC)?).await?;
    let mut songs: HashMap<String, Vec<String>> = HashMap::new();
    let mut lines = input_lines();
    eprintln!("ready: {COMMANDS}");
    loop {
        if io::stdin().is_terminal() {
            eprint!("> ");
        }
        let Some(line) = lines.recv().await else { return Ok(()) };
        match parse(line.context("cannot read the input")?.trim()) {
            Ok(Command::Add { song, genre }) => songs.entry(genre.into()).or_default().push(song),
            Ok(Command::Publish { genre }) => match songs.get(genre) {
                Some(list) => {
                    let message = Message::text(list.join("\n")).with_property("genre", genre)?;
                    announcements.send(message).await?;
                    eprintln!("published {} of {genre}", list.len());
                }
                None => eprintln!("there are no songs of {genre:?}; add one first"),
            },
            Ok(Command::Quit) => return Ok(()),
            Err(mistake) => eprintln!("{mistake}"),
        }
    }
}

async fn client(
    connection: &dyn Connection,
    genre: &str,
    is_durable: bool,
    stop: &Stop,
) -> Result<()> {
    // Named for its genre, since another selector under one name would discard the backlog.
    let source = if is_durable { Source::durable(TOPIC, genre)? } else { Source::topic(TOPIC)? };
    let selector = format!("genre = '{}'", genre.replace('\'', "''"));
    let mut session = connection.create_session(AckMode::Client).await?;
    let mut lists = session.create_consumer(source.selector(selector)).await?;
    connection.start().await?;
    eprintln!("ready");
    loop {
        let received = tokio::select! {
            received = lists.receive() => received?,
            () = stop.requested() => None,
        };
        let Some(list) = received else { return Ok(()) };
        match list.text() {
            Ok(text) => writeln!(io::stdout(), "{text}\n")?,
            Err(error) => eprintln!("skipped {}: {error}", list.message_id()),
        }
        // Only now, so that a list that was not printed comes again.
        match session.acknowledge().await {
            // The connection restores itself, and a durable subscription gives the list again.
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            acknowledged => acknowledged?,
        }
    }
}
