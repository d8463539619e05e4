//! `retryscope cluster`: the nodes of a Ballista cluster.

use std::net::SocketAddr;

use anyhow::{Context, ensure};

use super::Exit;
use crate::pipeline::cluster::node;

#[derive(clap::Args)]
#[command(after_help = "Ballista has no authentication: whoever reaches a node can read and write files as its user.

Examples:
  retryscope cluster scheduler &
  retryscope cluster executor &
  retryscope analyze dataset --cluster df://127.0.0.1:50050")]
pub struct Args {
    #[command(subcommand)]
    role: Role,
    /// The name by which other nodes reach this one [default: the address that it listens on]
    #[arg(long, value_name = "HOST", global = true)]
    advertise: Option<String>,
}

#[derive(clap::Subcommand)]
enum Role {
    /// Takes queries, and hands their parts to the executors
    Scheduler {
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:50050")]
        listen: SocketAddr,
    },
    /// Links and queries its share of a dataset
    Executor {
        /// The scheduler to work for
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050")]
        scheduler: String,
        /// Where it serves results
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:50051")]
        listen: SocketAddr,
        /// Where it takes tasks, on the same address
        #[arg(long, value_name = "PORT", default_value_t = 50052)]
        control_port: u16,
    },
}

pub async fn run(args: &Args) -> anyhow::Result<Exit> {
    let (Role::Scheduler { listen } | Role::Executor { listen, .. }) = args.role;
    ensure!(
        !listen.ip().is_unspecified() || args.advertise.is_some(),
        "on {listen}, other nodes need a name for this one; pass --advertise"
    );
    let warning = if listen.ip().is_loopback() { "" } else { ", with no authentication; keep it on a private network" };
    eprintln!("Ballista is listening on {listen}{warning}");
    match &args.role {
        Role::Scheduler { .. } => node::scheduler(listen, args.advertise.as_deref()).await?,
        Role::Executor { scheduler, control_port, .. } => {
            let scheduler = host_and_port(scheduler).context("--scheduler is HOST:PORT")?;
            node::executor(scheduler, listen, *control_port, args.advertise.as_deref()).await?;
        }
    }
    Ok(Exit::Done)
}

fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.trim_start_matches("df://").rsplit_once(':')?;
    Some((host, port.parse().ok()?))
}
