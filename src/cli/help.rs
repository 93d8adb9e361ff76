//! The commands in `hallpass --help`, grouped by job.

use clap::Command;

use super::output;

pub(super) const WIDTH: usize = 110;

/// Each heading with its commands. The everyday ones come first.
const GROUPS: &[(&str, &[&str])] = &[
    ("Every day", &["status", "join", "grant", "approval", "handoffs", "diff", "open"]),
    ("Getting started", &["demo", "setup", "doctor", "t3"]),
    ("Projects and threads", &["project", "thread", "queue", "network", "clean"]),
    ("Checking and stopping access", &["review", "explain", "audit", "trace", "token", "pause", "resume"]),
    ("Other machines and programs", &["link", "connect", "mcp", "verifier", "browser", "completions"]),
    ("The server and its data", &["serve", "stop", "restart", "backup", "restore", "compact", "keys"]),
];

/// Ends a command line that asked for help, or was wrong. The groups are rendered only now, which spares every other start.
pub(super) fn exit(cli: Command, error: clap::Error) -> ! {
    let mut cli = grouped(cli);
    // Given an option but no command, as whenever HALLPASS_DATA_DIR is set, clap would list every command, even hidden ones.
    if cli.clone().subcommand_required(false).try_get_matches().is_ok() {
        output::note(cli.render_help().to_string().trim_end());
        std::process::exit(error.exit_code());
    }
    cli.try_get_matches().err().unwrap_or(error).exit()
}

/// clap has one heading for all commands, so each group is rendered as a command of its own.
fn grouped(cli: Command) -> Command {
    let styles = cli.get_styles();
    let heading = |title: &str| format!("{0}{title}:{0:#}", styles.get_header());
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for &(title, names) in GROUPS {
        let summary =
            |name: &'static str| Some(Command::new(name).about(cli.find_subcommand(name)?.get_about()?.clone()));
        let mut group = Command::new("group")
            .subcommands(names.iter().copied().filter_map(summary))
            .disable_help_subcommand(true)
            .max_term_width(WIDTH)
            .help_template(format!("{}\n{{subcommands}}", heading(title)));
        template += &format!("\n{}", group.render_help().ansi());
    }
    template += &format!("\n{}\n{{options}}\n\n`hallpass help COMMAND` explains a command.", heading("Options"));
    cli.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn every_command_is_listed_once() {
        let cli = Cli::command();
        let mut commands = Vec::from_iter(cli.get_subcommands().filter(|it| !it.is_hide_set()).map(Command::get_name));
        let help = grouped(cli.clone()).render_help().to_string();
        let rows = help.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        let mut listed = Vec::from_iter(rows.filter(|word| word.starts_with(char::is_alphabetic)));
        commands.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, commands, "put each command in one of the GROUPS");
    }
}
