//! `jms completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::failure::Result;
use crate::interrupt::Interrupt;
use crate::output::{Output, Unwritten};

#[derive(Args)]
#[command(after_help = "For bash, add this to ~/.bashrc: source <(jms completions bash)")]
pub(crate) struct Arguments {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) async fn run(Arguments { shell }: Arguments, interrupt: &Interrupt) -> Result<()> {
    // The generator panics if it cannot write, so it is not given standard output.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::Arguments::command(), "jms", &mut script);
    let mut output = Output::new(interrupt);
    output.line(String::from_utf8_lossy(&script).trim_end());
    output.flush().await.or_else(Unwritten::unless_unwanted)
}
