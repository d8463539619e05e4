//! `retryscope compare`: did the fix work?

use std::ops::Range;

use anyhow::{Context, bail, ensure};

use super::input::{InputArgs, parse_time};
use super::{DocumentFormat, Exit, print};
use crate::analysis::compare;
use crate::analysis::compare::Judged;
use crate::model::time::{ALWAYS, Micros};
use crate::pipeline::Job;
use crate::pipeline::inputs::STDIN;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  retryscope compare before.log after.log
  retryscope compare logs/ --at \"2027-01-05 10:30\"
  retryscope compare logs/ --before 2h..1h --after 15m.. --output markdown")]
pub struct Args {
    /// Splits the input at this time, instead of taking two paths as before and after
    #[arg(long, value_name = "TIME", conflicts_with_all = ["before", "after"])]
    at: Option<String>,
    /// The time before the change; either end may be left out
    #[arg(long, value_name = "FROM..TO", requires = "after")]
    before: Option<String>,
    /// The time after the change
    #[arg(long, value_name = "FROM..TO", requires = "before")]
    after: Option<String>,
    /// The form of the comparison
    #[arg(long, short, value_enum, default_value = "text")]
    output: DocumentFormat,
    #[command(flatten)]
    input: InputArgs,
}

/// The paths and the time that make one side.
type PathsAndTime = (Vec<String>, Range<Micros>);

pub async fn run(args: &Args) -> anyhow::Result<Exit> {
    let job = args.input.job()?;
    let [before, after] = sides(args, &job)?;
    let before = judge(&args.input, &job, before).await.context("before")?;
    let after = judge(&args.input, &job, after).await.context("after")?;
    let comparison = compare::compare(&before, &after).await?;
    print(&match args.output {
        DocumentFormat::Text => crate::render::compare::text(&comparison)?,
        DocumentFormat::Json => serde_json::to_string(&comparison)? + "\n",
        DocumentFormat::Markdown => crate::render::compare::markdown(&comparison)?,
    })?;
    Ok(match Exit::after_reading(&before.0.input) {
        Exit::Done => Exit::after_reading(&after.0.input),
        exit => exit,
    })
}

fn sides(args: &Args, job: &Job) -> anyhow::Result<[PathsAndTime; 2]> {
    let paths = &args.input.paths;
    let windows = match (&args.at, args.before.as_ref().zip(args.after.as_ref()), &paths[..]) {
        (Some(at), ..) => {
            let at = parse_time(at, job).context("--at")?;
            [ALWAYS.start..at, at..ALWAYS.end]
        }
        (_, Some((before, after)), _) => {
            [parse_range(before, job).context("--before")?, parse_range(after, job).context("--after")?]
        }
        (_, _, [before, after]) => return Ok([before, after].map(|path| (vec![path.clone()], ALWAYS))),
        _ => bail!("name two paths, before and after, or split the input with --at, or with --before and --after"),
    };
    ensure!(
        !paths.is_empty() && paths.iter().all(|path| path != STDIN),
        "comparing two times reads the input twice, so it needs files and not stdin"
    );
    Ok(windows.map(|window| (paths.clone(), window)))
}

fn parse_range(text: &str, job: &Job) -> anyhow::Result<Range<Micros>> {
    let (from, to) = text.split_once("..").with_context(|| format!("`{text}` is not a range such as 2h..1h"))?;
    let end = |text: &str, open: Micros| if text.trim().is_empty() { Ok(open) } else { parse_time(text.trim(), job) };
    let range = end(from, ALWAYS.start)?..end(to, ALWAYS.end)?;
    ensure!(!range.is_empty(), "`{text}` does not end after it begins");
    Ok(range)
}

/// Each side is judged alone, so that no finding rests on evidence from the other.
async fn judge(input: &InputArgs, job: &Job, (paths, window): PathsAndTime) -> anyhow::Result<Judged> {
    let window = window.start.max(job.plan().window.start)..window.end.min(job.plan().window.end);
    ensure!(!window.is_empty(), "--since and --until leave none of this time");
    let input = InputArgs { paths, ..input.clone() };
    input.judge(&job.limited_to(window)).await
}
