//! `retryscope serve`: the daemon and its dashboard.

use std::fmt::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::input::{InputArgs, Reading};
use super::{Exit, print, state_folder};
use crate::config::Size;
use crate::daemon::alerts::AlertState;
use crate::daemon::http::{Access, App, Queries};
use crate::daemon::{Daemon, Settings, http, replay};
use crate::dataset::commit::Dataset;
use crate::dataset::place::Place;
use crate::pipeline::default_memory;
use crate::render::style::wrap;
use crate::words;

/// A daemon shares its machine with a gateway, and works the same in far less than a command's default.
const DEFAULT_MEMORY: u64 = 512_000_000;
/// How long the requests that have begun may take to finish, once the daemon is told to stop.
const DRAIN: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(
    after_help = "Any address but loopback needs RETRYSCOPE_TOKEN. RETRYSCOPE_INGEST_TOKEN gives senders a token of their own.

Examples:
  retryscope serve /var/log/nginx/access.log
  retryscope serve --demo
  retryscope serve --replay last-week.log.gz"
)]
pub struct Args {
    /// Files, folders or globs to follow
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    /// Where the dashboard and the API listen
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8429")]
    listen: SocketAddr,
    /// Where requests and alerts are kept [default: a folder for these paths under ~/.local/state/retryscope]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Plays a storm, and notifies nobody
    #[arg(long, conflicts_with_all = ["paths", "replay"])]
    demo: bool,
    /// Prints the alerts that an old log would have fired, and exits
    #[arg(long)]
    replay: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Args {
    async fn settings(&self) -> anyhow::Result<Settings> {
        let memory_limit = self.reading.memory_limit.or(Some(Size(DEFAULT_MEMORY.min(default_memory() as u64))));
        let mut job = Reading { memory_limit, ..self.reading.clone() }.job()?;
        if self.demo {
            std::sync::Arc::make_mut(&mut job.config).notifiers.clear();
        }
        Settings::new(job).await
    }
}

pub async fn run(args: &Args) -> anyhow::Result<Exit> {
    if args.replay {
        return print_replay(args).await;
    }
    let settings = args.settings().await?;
    let access = Access::from_environment(args.listen, settings.job.config.daemon.public_url.as_deref())?;
    let patterns = absolute_patterns(&args.paths)?;
    let scratch = if args.demo && args.data_dir.is_none() { Some(tempfile::tempdir()?) } else { None };
    let folder = match args.data_dir.as_deref().or(scratch.as_ref().map(|scratch| scratch.path())) {
        Some(folder) => folder.to_owned(),
        None => default_data_folder(&patterns)?,
    };
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let listener = TcpListener::bind(args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;
    let url = format!("http://{}", listener.local_addr()?);
    let daemon = Daemon::start(settings, &folder, patterns, &url, args.demo).await?;
    eprintln!("The dashboard is at {url} and the data in {}", folder.display());

    let router = http::router(App { daemon: daemon.clone(), access, queries: Queries::start()? });
    let (stop, stopping) = tokio::sync::watch::channel(());
    let server = tokio::spawn(http::serve(listener, router, stopping));
    loop {
        tokio::select! {
            _ = hang_up.recv() => daemon.reload(args.settings().await),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    drop(stop);
    let _ = tokio::time::timeout(DRAIN, server).await;
    daemon.stop().await?;
    Ok(Exit::Done)
}

/// Refuses the paths that cannot be followed, and warns of those where nothing is yet.
fn absolute_patterns(paths: &[String]) -> anyhow::Result<Vec<String>> {
    let mut patterns = Vec::new();
    for path in paths {
        ensure!(
            path != "-" && !path.contains("://"),
            "serve follows local files; send other logs to POST /api/v1/logs"
        );
        let is_dataset = Dataset::open(&Place::Folder(path.into()))?.is_some();
        ensure!(
            !is_dataset,
            "{path} is a dataset, which serve cannot follow; `analyze {path} --output html` makes its dashboard"
        );
        let has_match = glob::glob(path).is_ok_and(|mut matches| matches.next().is_some());
        if !has_match && !std::path::Path::new(path).exists() {
            eprintln!("Nothing is at {path} yet; waiting for it.");
        }
        patterns.push(std::path::absolute(path)?.display().to_string());
    }
    Ok(patterns)
}

/// Each set of paths has a store of its own, so that yesterday's export never mixes with today's log.
fn default_data_folder(patterns: &[String]) -> anyhow::Result<PathBuf> {
    let parent = state_folder().context("pass --data-dir")?;
    let hash = blake3::hash(patterns.join("\n").as_bytes()).to_hex();
    Ok(parent.join(&hash[..12]))
}

async fn print_replay(args: &Args) -> anyhow::Result<Exit> {
    let input = InputArgs { paths: args.paths.clone(), reading: args.reading.clone(), ..InputArgs::default() };
    let Settings { job, rules } = Settings::new(input.job()?).await?;
    let (engine, judgement) = input.judge(&job).await?;
    let changes = replay::replay(&job, &engine, &judgement, &rules).await?;
    let mut out = String::new();
    for (at, alert) in changes.iter().filter(|(_, alert)| !alert.is_superseded) {
        let time = words::instant(words::timestamp(*at));
        let state = alert.state.name();
        let host = words::printable(alert.host.as_deref().unwrap_or_default());
        let heading = format!("{time}  {state:8}  {} {} {host}", alert.rule, alert.severity.name());
        writeln!(out, "{}", heading.trim_end())?;
        if alert.state == AlertState::Firing {
            for line in std::iter::once(&alert.summary).chain(&alert.clients) {
                writeln!(out, "    {}", wrap(line, 4))?;
            }
        }
    }
    print(if changes.is_empty() { "Nothing would have fired.\n" } else { &out })?;
    Ok(Exit::after_reading(&engine.input))
}
