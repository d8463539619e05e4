//! What the daemon remembers across a restart, beside its store.

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::Daemon;
use super::alerts::{Alerts, EventClock};
use super::follow::FileStatus;
use super::sources::{Ledger, Sources};
use super::store::Store;
use crate::dataset::envelope::{seal, unseal};
use crate::dataset::place::IfExists;

const FILE: &str = "alerts.json";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub alerts: Alerts,
    /// How far all logs together have got, for when none is live.
    pub clock: EventClock,
    pub sources: Sources,
    pub late_lines: u64,
    #[serde(default)]
    pub ledger: Ledger,
    #[serde(skip)]
    pub files: Vec<FileStatus>,
    #[serde(skip)]
    pub is_loading: bool,
}

impl State {
    /// The saved state, or a fresh one and what was wrong with the file.
    pub fn load(store: &Store) -> (Self, Option<String>) {
        let saved = match store.place.get(FILE) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Self::default()),
            bytes => bytes.map_err(anyhow::Error::from).and_then(|bytes| unseal(&bytes)),
        };
        let damage = saved
            .as_ref()
            .err()
            .map(|error| format!("{}: {error:#}; alerts and silences start afresh", store.place.locate(FILE)));
        (Self { is_loading: true, ..saved.unwrap_or_default() }, damage)
    }
}

impl Daemon {
    /// Once this returns, a restart neither repeats a page nor forgets a silence.
    pub fn save_state(&self) -> anyhow::Result<()> {
        static SAVING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let _turn = SAVING.lock();
        let bytes = seal(&*self.state.lock())?;
        self.store
            .place
            .put(FILE, bytes, IfExists::Replace)
            .with_context(|| format!("cannot write {}", self.store.place.locate(FILE)))
    }
}
