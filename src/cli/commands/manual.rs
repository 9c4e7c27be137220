//! Completions and the man page, both made from the definition of the arguments.

use std::io::{IsTerminal, stdout};

use bootapply::{Error, Problem};
use clap::Args;
use clap_complete::Shell;

use crate::cli::definition::Cli;
use crate::cli::output::Ending;
use crate::cli::session::Session;

#[derive(Args)]
#[command(after_help = "Example:\n  bootapply completions bash > ~/.local/share/bash-completion/completions/bootapply")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(&self, session: &Session) -> Ending {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::definition(), "bootapply", &mut script);
        session.printer.verbatim(String::from_utf8_lossy(&script).into_owned());
        Ending::done()
    }
}

#[derive(Args)]
#[command(after_help = "Examples:\n  bootapply man > bootapply.1\n  bootapply man apply > bootapply-apply.1")]
pub struct Man {
    /// The command whose page to print
    command: Option<String>,
}

impl Man {
    pub fn run(&self, session: &Session) -> Result<Ending, Error> {
        let refuse = |cause: String| Error::Input(vec![Problem::new(cause)]);
        let mut root = Cli::definition().disable_help_subcommand(true);
        root.build();
        let command = match &self.command {
            Some(name) => root.find_subcommand(name).ok_or_else(|| refuse(format!("there is no command {name:?}")))?,
            None => &root,
        };
        // The source of a man page is for `man` to read.
        if stdout().is_terminal() {
            session.printer.verbatim(command.clone().render_long_help().to_string());
            return Ok(Ending::done());
        }
        let mut page = Vec::new();
        clap_mangen::Man::new(command.clone()).render(&mut page).map_err(|error| refuse(error.to_string()))?;
        session.printer.verbatim(String::from_utf8_lossy(&page).into_owned());
        Ok(Ending::done())
    }
}
