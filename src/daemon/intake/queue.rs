//! Where senders' batches wait to be stored, within a limit on their bytes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::model::tally::Tally;
use crate::telemetry::Parsed;

/// Bytes that senders may have waiting. Past this they are told to come back later.
const QUEUE_BYTES: usize = 128 << 20;
/// After one batch comes, others are awaited for this long, so that they share a commit.
const GATHERING: Duration = Duration::from_millis(20);

pub enum Payload {
    /// Anything that a file could hold.
    Text(Bytes),
    Telemetry(Parsed),
}

pub(super) struct Submission {
    pub source: String,
    pub kind: &'static str,
    pub payload: Payload,
    pub done: oneshot::Sender<Tally>,
    pub room: Room,
}

/// A share of the queue, which is given back when its batch is stored.
pub struct Room(OwnedSemaphorePermit);

impl Room {
    pub fn add(&mut self, more: Self) {
        self.0.merge(more.0);
    }
}

pub struct Intake {
    queue: Mutex<Vec<Submission>>,
    arrived: Condvar,
    room: Arc<Semaphore>,
}

impl Default for Intake {
    fn default() -> Self {
        Self { queue: Mutex::default(), arrived: Condvar::new(), room: Arc::new(Semaphore::new(QUEUE_BYTES)) }
    }
}

impl Intake {
    /// `None` when the queue is full.
    pub fn reserve(&self, bytes: usize) -> Option<Room> {
        self.room.clone().try_acquire_many_owned(u32::try_from(bytes).ok()?).ok().map(Room)
    }

    /// What became of the lines, once the whole batch is on disk. `None` means that none of it is.
    pub async fn submit(&self, source: &str, kind: &'static str, payload: Payload, room: Room) -> Option<Tally> {
        let (done, stored) = oneshot::channel();
        self.queue.lock().push(Submission { source: source.to_owned(), kind, payload, done, room });
        self.wake();
        stored.await.ok()
    }

    pub fn wake(&self) {
        self.arrived.notify_one();
    }

    pub(super) fn take(&self, longest_wait: Duration) -> Vec<Submission> {
        let mut queue = self.queue.lock();
        if queue.is_empty() && !self.arrived.wait_for(&mut queue, longest_wait).timed_out() {
            self.arrived.wait_while_for(&mut queue, |_| true, GATHERING);
        }
        std::mem::take(&mut queue)
    }
}
