//! `retryscope analyze`: the report.

use std::io::{BufWriter, Write};

use super::input::InputArgs;
use super::{Exit, print};
use crate::model::finding::Severity;
use crate::model::time::ALWAYS;
use crate::{analysis, words};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  retryscope analyze /var/log/nginx/access.log
  retryscope analyze logs/ --since 15m --where \"host = 'api.example.com'\"
  kubectl logs deploy/gateway --tail=-1 | retryscope analyze - --output html > incident.html
  retryscope analyze load-test.log --fail-on warning")]
pub struct Args {
    /// The form of the report
    #[arg(long, short, value_enum, default_value = "text")]
    output: ReportFormat,
    /// Exits 1 if a finding is at least this severe, as the gate of a load test
    #[arg(long, value_enum, value_name = "SEVERITY")]
    fail_on: Option<Severity>,
    #[command(flatten)]
    input: InputArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ReportFormat {
    Text,
    Json,
    Markdown,
    Html,
}

pub async fn run(args: &Args) -> anyhow::Result<Exit> {
    let job = args.input.job()?;
    let (engine, judgement) = match args.output {
        ReportFormat::Html => args.input.judge(&job).await?,
        _ => args.input.judge_without_samples(&job).await?,
    };
    tracing::debug!("judged");
    let judged = if args.output == ReportFormat::Html { judgement.findings.clone() } else { Vec::new() };
    let report = analysis::build(&engine, judgement, ALWAYS).await?;
    tracing::debug!("reported");
    if report.summary.requests == 0 && engine.input.requests > 0 {
        let span = engine
            .input
            .span
            .map(|(from, to)| words::period(words::timestamp(from), words::timestamp(to)))
            .unwrap_or_default();
        anyhow::bail!("--since, --until and --where leave no request; the lines that were parsed run from {span}");
    }
    match args.output {
        ReportFormat::Text => print(&crate::render::text::render(&report)?)?,
        ReportFormat::Markdown => print(&crate::render::markdown::render(&report)?)?,
        ReportFormat::Html => {
            let page = crate::render::html::render(&engine, &report, &judged).await?;
            super::Stdout.write_all(page.as_bytes())?;
        }
        ReportFormat::Json => {
            let mut out = BufWriter::with_capacity(1 << 16, super::Stdout);
            serde_json::to_writer(&mut out, &report).map_err(std::io::Error::from)?;
            writeln!(out)?;
            out.flush()?;
        }
    }
    // The process is about to end, which frees the tables sooner than dropping them would.
    std::mem::forget(engine.clone());
    let Some(threshold) = args.fail_on else { return Ok(Exit::after_reading(&engine.input)) };
    if report.findings.iter().any(|finding| finding.severity >= threshold) {
        return Ok(Exit::ThresholdMet);
    }
    anyhow::ensure!(report.not_judged.iter().all(|rule| !rule.failed), "a rule failed, so --fail-on cannot pass");
    Ok(Exit::after_reading(&engine.input))
}
