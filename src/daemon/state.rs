//! What the daemon remembers across a restart, beside its store.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::Daemon;
use super::alerts::{Alerts, EventClock};
use super::follow::FileStatus;
use super::store::Store;
use crate::request::{MINUTE, Micros, SECOND};
use crate::store::commit::{seal, unseal};
use crate::store::place::IfExists;

const FILE: &str = "alerts.json";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub alerts: Alerts,
    pub clock: EventClock,
    pub sources: BTreeMap<String, SourceState>,
    pub late_lines: u64,
    /// The wall clock and the log's clock, each time that live lines came in the last minute.
    #[serde(skip)]
    arrivals: VecDeque<(Micros, Micros)>,
    #[serde(skip)]
    pub files: Vec<FileStatus>,
    #[serde(skip)]
    pub is_loading: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SourceState {
    pub kind: String,
    pub lines: u64,
    /// When it last brought lines, by the wall clock.
    pub heard_at: Option<Micros>,
    /// It has brought lines of the present, so its silence means something.
    pub was_live: bool,
    pub error: Option<String>,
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

    pub fn note_arrival(&mut self, wall: Micros) {
        self.arrivals.extend(self.clock.now().map(|clock| (wall, clock)));
        self.arrivals.retain(|(at, _)| wall - at < MINUTE);
    }

    /// Whether the log tells of the present, so that what it shows is worth a page.
    ///
    /// Its stamps may be hours off, as with a wrong time zone. Then it is live if its clock keeps pace with ours; a backlog runs faster.
    pub fn is_live(&self, wall: Micros, lateness: Micros) -> bool {
        let Some((&(first_wall, first_clock), &(last_wall, last_clock))) =
            self.arrivals.front().zip(self.arrivals.back())
        else {
            return false;
        };
        let (waited, advanced) = (last_wall - first_wall, last_clock - first_clock);
        let keeps_pace = waited >= 10 * SECOND && (waited / 4..=waited * 4).contains(&advanced);
        wall - last_wall < MINUTE && (wall - last_clock <= lateness || keeps_pace)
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
