//! Ends a process whose query has got out of hand, with a message in place of a crash.
//!
//! DataFusion counts the memory of sorts, joins and groups, but not that of a single value, and a query can make a value
//! of any size. It also plans by recursion, as deep as the SQL nests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

pub const TOO_LARGE: &str =
    "the query is too large to run: it nests too deeply, or makes a value that does not fit in memory; simplify it";
/// A stack this large holds the plan of any SQL that is likely to be meant. Only what is used of it takes memory.
pub const STACK_BYTES: usize = 256 << 20;
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Watches the process's resident memory for as long as it lives.
pub struct MemoryGuard {
    limit: Arc<AtomicUsize>,
}

fn resident_bytes(system: &mut System) -> usize {
    let own = sysinfo::Pid::from_u32(std::process::id());
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, memory);
    system.process(own).map_or(0, |process| process.memory() as usize)
}

impl MemoryGuard {
    /// Calls `give_up`, from another thread, once the process has grown by more than `bytes`.
    pub fn start(bytes: usize, give_up: fn()) -> Self {
        let guard = Self { limit: Arc::default() };
        guard.allow(bytes);
        let limit = Arc::downgrade(&guard.limit);
        std::thread::spawn(move || {
            let mut system = System::new();
            while let Some(limit) = limit.upgrade() {
                if resident_bytes(&mut system) > limit.load(Relaxed) {
                    give_up();
                }
                drop(limit);
                std::thread::sleep(CHECK_INTERVAL);
            }
        });
        guard
    }

    /// Lets the process grow by `bytes` from now.
    pub fn allow(&self, bytes: usize) {
        self.limit.store(resident_bytes(&mut System::new()).saturating_add(bytes), Relaxed);
    }

    pub fn suspend(&self) {
        self.limit.store(usize::MAX, Relaxed);
    }
}

/// From now on, an overflowed stack or a failed allocation ends the process with an error and the exit code 2.
pub fn turn_aborts_into_errors() {
    extern "C" fn fail(_signal: libc::c_int) {
        for part in ["error: ", TOO_LARGE, "\n"] {
            // SAFETY: `write` may be called from a signal's handler, and reads only the part's own bytes.
            unsafe { libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len()) };
        }
        // SAFETY: `_exit` may be called from a signal's handler.
        unsafe { libc::_exit(2) }
    }
    // SAFETY: the handler neither allocates nor takes a lock.
    unsafe { libc::signal(libc::SIGABRT, fail as extern "C" fn(libc::c_int) as libc::sighandler_t) };
}
