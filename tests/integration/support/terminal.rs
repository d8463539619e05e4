//! Runs the binary on a pseudo-terminal, as a person at a keyboard does.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, ExitStatus};
use std::sync::mpsc;
use std::time::Instant;
use std::{ptr, thread};

use super::{BINARY, PATIENCE, Scratch, wait_for_exit};

/// The binary and its terminal. The binary is killed when this is dropped.
pub struct Terminal {
    child: Child,
    keyboard: File,
    output: mpsc::Receiver<Vec<u8>>,
    /// What has been printed since the last text that was expected.
    screen: String,
}

impl Terminal {
    pub fn open(scratch: &Scratch, args: &[&str]) -> Self {
        let (controller, device) = open_pseudo_terminal();
        let mut command = scratch.command(BINARY);
        command.args(args).env("TERM", "xterm");
        command.stdin(device.try_clone().unwrap()).stdout(device.try_clone().unwrap()).stderr(device);
        // SAFETY: The function makes only system calls that are safe between `fork` and `exec`.
        unsafe { command.pre_exec(take_controlling_terminal) };
        let child = command.spawn().unwrap();

        let keyboard = File::from(controller);
        let mut display = keyboard.try_clone().unwrap();
        let (sender, output) = mpsc::channel();
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = display.read(&mut buffer) {
                let _ = sender.send(buffer[..length].to_vec());
            }
        });
        Self { child, keyboard, output, screen: String::new() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn type_keys(&mut self, keys: &[&str]) {
        self.keyboard.write_all(keys.concat().as_bytes()).unwrap();
    }

    /// Waits for each text to be printed, one after another.
    #[track_caller]
    pub fn expect(&mut self, texts: &[&str]) {
        let deadline = Instant::now() + PATIENCE;
        for text in texts {
            while !self.screen.contains(text) {
                match self.output.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                    Ok(bytes) => self.screen += &String::from_utf8_lossy(&bytes),
                    Err(_) => panic!("no {text:?} in: {:?}", self.screen),
                }
            }
            self.screen = self.screen.split_once(text).unwrap().1.to_owned();
        }
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for_exit(&mut self.child)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Returns the end that the test holds, and the end that the binary takes for a terminal.
fn open_pseudo_terminal() -> (OwnedFd, OwnedFd) {
    let mut controller = 0;
    let mut device = 0;
    let mut size = libc::winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: Each pointer is null or points to a local variable.
    let result =
        unsafe { libc::openpty(&mut controller, &mut device, ptr::null_mut(), ptr::null_mut(), &raw mut size) };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
    // SAFETY: `openpty` has just opened both descriptors, and nothing else owns them.
    let [controller, device] = [controller, device].map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) });
    // Clones are closed on `exec`, unlike the originals, so the children of other tests do not inherit them.
    (controller.try_clone().unwrap(), device.try_clone().unwrap())
}

/// Makes stdin the controlling terminal of this process. Without one, Ctrl-C would not become a signal.
fn take_controlling_terminal() -> io::Result<()> {
    // SAFETY: Neither call takes a pointer.
    let has_failed = unsafe { libc::setsid() == -1 || libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY as _, 0) == -1 };
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}
