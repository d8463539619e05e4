//! Waits for other processes, and signals them.

use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

/// How long a test waits for something that must happen. An unoptimised build on a busy machine has to fit.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Calls `check` until it holds, and returns false if [`PATIENCE`] runs out first.
pub fn comes_true(mut check: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(5);
    while !check() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(pause);
        // The pause grows so that a long wait does not take the processor from the work that it waits for.
        pause = (2 * pause).min(Duration::from_millis(100));
    }
    true
}

#[track_caller]
pub fn eventually(what: &str, check: impl FnMut() -> bool) {
    assert!(comes_true(check), "gave up waiting until {what}");
}

#[track_caller]
pub fn wait_for_exit(child: &mut Child) -> ExitStatus {
    eventually("the process exits", || child.try_wait().unwrap().is_some());
    child.wait().unwrap()
}

/// Signals a child. It must not have been waited for, or its id may by now belong to another process.
pub fn send_signal(pid: u32, signal: libc::c_int) {
    // SAFETY: `kill` takes no pointers.
    let result = unsafe { libc::kill(pid as libc::pid_t, signal) };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

/// The processor time that a process has used, in hundredths of a second.
pub fn cpu_ticks(pid: u32) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    // The fields `utime` and `stime` are counted from the end of the program's name, which may hold spaces.
    let (_, fields) = stat.rsplit_once(')').unwrap();
    fields.split_whitespace().skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
}

/// The ids of the processes that any of a process's threads has started.
pub fn children_of(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let is_child = |other: &u32| {
        let status = fs::read_to_string(format!("/proc/{other}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{pid}\n"))
    };
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_child).collect()
}
