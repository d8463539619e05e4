//! `retryscope inspect`: how a log is read, and what more to log.

use super::input::{InputArgs, Reading};
use super::{Exit, print};
use crate::analysis::inspect;
use crate::sql::Workload;
use crate::sql::providers::projections::Projections;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  retryscope inspect /var/log/nginx/access.log
  tail -1000 access.log | retryscope inspect - --output json")]
pub struct Args {
    /// Logs, telemetry or datasets: files, folders, globs, s3:// URLs, or - for stdin
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    /// The form of the answer
    #[arg(long, short, value_enum, default_value = "text")]
    output: InspectionFormat,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum InspectionFormat {
    Text,
    Json,
}

pub async fn run(args: &Args) -> anyhow::Result<Exit> {
    let input = InputArgs { paths: args.paths.clone(), reading: args.reading.clone(), ..InputArgs::default() };
    let job = input.job()?;
    let engine = input.open(&job.keeping(Projections::default()), Workload::Rules).await?;
    let inspection = inspect::inspect(&engine.input, &job.options.catalog, &job.config)?;
    print(&match args.output {
        InspectionFormat::Text => crate::render::inspect::text(&inspection)?,
        InspectionFormat::Json => serde_json::to_string(&inspection)? + "\n",
    })?;
    Ok(Exit::after_reading(&engine.input))
}
