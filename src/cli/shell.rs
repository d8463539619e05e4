//! `retryscope shell`: SQL at a prompt, on data that is loaded once.

mod editor;
mod statements;

use std::io::IsTerminal;
use std::time::Instant;

use anyhow::{Context, anyhow, bail, ensure};
use clap::ValueEnum;

use super::input::InputArgs;
use super::rows::RowFormat;
use super::{Exit, print, query, rows};
use crate::pipeline::inputs::STDIN;
use crate::render::style::wrap;
use crate::sql::providers::projections::Projections;
use crate::sql::{Engine, catalog, reports};
use crate::{suggest, words};
use editor::Prompt;

const COMMANDS: [&str; 6] = ["\\tables", "\\d", "\\reports", "\\output", "\\help", "\\q"];
const HELP: &str = r"SQL runs when a line ends it with ;    A report runs by its name.
\tables        list the tables
\d TABLE       say what each column means
\reports       list the named reports
\output FORM   print rows as table, json or csv
\help          show this
\q             leave, as Ctrl-D does
Tab completes a word, and Ctrl-C cancels a query.
";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  retryscope shell /var/log/nginx/access.log
  retryscope shell logs/ --output csv < questions.sql")]
pub struct Args {
    /// The form of the rows, until \output changes it
    #[arg(long, short, value_enum, default_value = "table")]
    output: RowFormat,
    #[command(flatten)]
    input: InputArgs,
}

struct Session {
    engine: Engine,
    output: RowFormat,
    has_quit: bool,
}

pub async fn run(args: &Args) -> anyhow::Result<Exit> {
    let paths = &args.input.paths;
    ensure!(
        !paths.is_empty() && paths.iter().all(|path| path != STDIN),
        "name a log to read; the shell takes its statements from stdin"
    );
    let job = args.input.job()?;
    let engine = query::open_with_findings(&args.input, &job, Projections::everything()).await?;
    let _guard = query::guard_memory(&job);
    let mut session = Session { engine, output: args.output, has_quit: false };
    if std::io::stdin().is_terminal() {
        session.converse().await?;
    } else if !session.run_script().await? {
        return Ok(Exit::Failed);
    }
    Ok(Exit::after_reading(&session.engine.input))
}

fn complain(error: &anyhow::Error) {
    let message = format!("{error:#}");
    eprintln!("error: {}", message.lines().map(words::printable).collect::<Vec<_>>().join("\n"));
}

impl Session {
    async fn converse(&mut self) -> anyhow::Result<()> {
        let mut prompt = Prompt::new(&self.engine.config)?;
        eprintln!("Loaded {}. \\help lists the commands.", words::counted(self.engine.input.used, "line"));
        while !self.has_quit {
            let Some(entry) = prompt.read()? else { break };
            for statement in statements::split(&entry).0 {
                let began = Instant::now();
                let outcome = tokio::select! {
                    outcome = self.execute(statement) => outcome,
                    _ = tokio::signal::ctrl_c() => Err(anyhow!("cancelled")),
                };
                if let Err(error) = outcome {
                    complain(&error);
                    break;
                }
                if self.has_quit {
                    break;
                }
                if !statement.starts_with('\\') {
                    eprintln!("{}", words::duration(began.elapsed().as_secs_f64()));
                }
            }
        }
        Ok(())
    }

    /// Runs each statement on stdin as it arrives, and says whether all succeeded. The last needs no `;`.
    async fn run_script(&mut self) -> anyhow::Result<bool> {
        let mut pending = String::new();
        let mut all_succeeded = true;
        loop {
            let is_over = std::io::stdin().read_line(&mut pending).context("cannot read stdin")? == 0;
            let (mut whole, unfinished) = statements::split(&pending);
            whole.extend(unfinished.filter(|_| is_over));
            for statement in whole {
                match self.execute(statement).await {
                    Err(error) if super::stdout::is_closed() => return Err(error),
                    Err(error) => {
                        complain(&error);
                        all_succeeded = false;
                    }
                    Ok(()) if self.has_quit => return Ok(all_succeeded),
                    Ok(()) => {}
                }
            }
            if is_over {
                return Ok(all_succeeded);
            }
            pending = unfinished.unwrap_or_default().to_owned();
        }
    }

    async fn execute(&mut self, statement: &str) -> anyhow::Result<()> {
        let (command, argument) = statement.split_once(char::is_whitespace).unwrap_or((statement, ""));
        match (command, argument.trim()) {
            ("\\q" | "\\quit" | "quit" | "exit", "") => self.has_quit = true,
            ("\\help" | "\\h" | "\\?" | "help", _) => print(HELP)?,
            ("\\tables" | "\\d", "") => {
                let line = |table: &catalog::TableDescription| format!("{:18}{}\n", table.name, wrap(&table.about, 18));
                print(&catalog::describe().iter().map(line).collect::<String>())?;
            }
            ("\\tables" | "\\d", table) => print(&query::describe_tables(Some(table))?)?,
            ("\\reports", _) => print(&query::list_reports(&self.engine.config)?)?,
            ("\\output", form) => {
                self.output =
                    RowFormat::from_str(form, true).map_err(|_| anyhow!("the forms are table, json and csv"))?;
            }
            _ if command.starts_with('\\') => {
                bail!("there is no command `{command}`.{} \\help lists them.", suggest::hint(command, COMMANDS))
            }
            _ => {
                let sql = reports::resolve(statement, &self.engine.config)?;
                let stream = self.engine.stream(&sql).await?;
                rows::print(stream, self.output).await?;
            }
        }
        Ok(())
    }
}
