//! `retryscope fingerprint`: the name that a key has in reports.

use anyhow::Context;

use super::{Exit, print};
use crate::redact;

#[derive(clap::Args)]
#[command(after_help = "Keys are read from stdin, one to a line, so that they stay out of the shell's history.

Examples:
  printenv BILLING_API_KEY | retryscope fingerprint")]
pub struct Args {}

pub fn run(_: &Args) -> anyhow::Result<Exit> {
    for (index, line) in std::io::stdin().lines().enumerate() {
        let line = line?;
        let key = redact::credential(line.as_bytes()).with_context(|| format!("line {} holds no key", index + 1))?;
        print(&format!("{}\n", redact::fingerprint(key)))?;
    }
    Ok(Exit::Done)
}
