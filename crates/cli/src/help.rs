//! The first page of `--help`, with the commands grouped by job. clap would list them as one.

use clap::Command;

const GROUPS: [(&str, &str); 7] = [
    ("Submit", "run add schedule check"),
    ("Look", "list show why logs wait events status ui"),
    ("Steer", "tell set edit retry skip cancel move pause resume slots signal"),
    ("Review and answer", "diff approve reject discard answer"),
    ("Inside a run, or as a worker", "ask claim heartbeat complete fail mcp"),
    ("The daemon", "serve reload shutdown doctor completions"),
    ("Upkeep", "clean backup restore salvage declare-dead"),
];

pub(crate) fn grouped(syntax: Command) -> Command {
    let (heading, literal) =
        (*syntax.get_styles().get_header(), *syntax.get_styles().get_literal());
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n\n");
    for (job, names) in GROUPS {
        template += &format!("{heading}{job}:{heading:#}\n");
        for command in names.split(' ').filter_map(|name| syntax.find_subcommand(name)) {
            let (name, about) = (command.get_name(), command.get_about().unwrap_or_default());
            template += &format!("  {literal}{name:14}{literal:#}{about}\n");
        }
        template.push('\n');
    }
    syntax
        .help_template(format!("{template}{heading}Options:{heading:#}\n{{options}}{{after-help}}"))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn each_command_is_in_one_group() {
        let syntax = crate::Arguments::command();
        let mut all = Vec::from_iter(
            syntax.get_subcommands().filter(|it| !it.is_hide_set()).map(Command::get_name),
        );
        let mut listed = Vec::from_iter(GROUPS.iter().flat_map(|(_, names)| names.split(' ')));
        all.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, all);
    }
}
