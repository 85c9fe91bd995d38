//! `jms schema`.

use clap::Args;
use jms_api::postgres::schema_sql;

use crate::failure::Result;
use crate::interrupt::Interrupt;
use crate::output::{Output, Unwritten};

#[derive(Args)]
#[command(after_help = "To run it in one transaction: jms schema | psql -1 -f -")]
pub(crate) struct Arguments {
    /// The schema's name, as in the URL's parameter `schema`
    #[arg(default_value = "jms")]
    name: String,
}

pub(crate) async fn run(Arguments { name }: Arguments, interrupt: &Interrupt) -> Result<()> {
    let mut output = Output::new(interrupt);
    output.line(schema_sql(&name)?.trim_end());
    output.flush().await.or_else(Unwritten::unless_unwanted)
}
