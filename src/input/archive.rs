//! Reads a tar archive as the files that it holds.

use std::io::{self, Read};
use std::sync::mpsc::{SyncSender, sync_channel};

use super::paths::is_hidden;
use super::reader::{Reader, refilled};
use super::source::{Body, Source};

/// A member is handed over in pieces of this size.
const PIECE_BYTES: u64 = 256 << 10;

/// The archive's files in order, named `ARCHIVE/MEMBER`. Each must be read or dropped before the next comes.
pub fn members(name: String, archive: Reader) -> impl Iterator<Item = io::Result<Source>> {
    let (sender, receiver) = sync_channel(0);
    // The library lends each member from the archive, so a thread has to hold the archive and pass the bytes on.
    std::thread::spawn(move || {
        if let Err(error) = unpack(&name, archive, &sender) {
            let _ = sender.send(Err(error));
        }
    });
    receiver.into_iter()
}

fn unpack(name: &str, archive: Reader, members: &SyncSender<io::Result<Source>>) -> io::Result<()> {
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.display().to_string();
        // macOS adds a hidden file for each file that it archives.
        if path.split('/').any(|part| is_hidden(part.as_bytes())) || !entry.header().entry_type().is_file() {
            continue;
        }
        let (pieces, received) = sync_channel::<io::Result<Vec<u8>>>(2);
        let reader = refilled(move |out| match received.recv() {
            Ok(piece) => {
                *out = piece?;
                Ok(true)
            }
            Err(_) => Ok(false),
        });
        let mut left = entry.size();
        let member = Source::new(format!("{name}/{}", path.trim_start_matches("./")), left, Body::Stream(reader));
        if members.send(Ok(member)).is_err() {
            break;
        }
        while left > 0 {
            let mut piece = Vec::new();
            let outcome = entry.by_ref().take(PIECE_BYTES).read_to_end(&mut piece);
            left -= piece.len() as u64;
            if pieces.send(Ok(piece)).is_err() {
                break;
            }
            let error = match outcome {
                Ok(0) => io::ErrorKind::UnexpectedEof.into(),
                Ok(_) => continue,
                Err(error) => error,
            };
            // The member's reader reports it, with the line that it had reached.
            let _ = pieces.send(Err(error));
            return Ok(());
        }
    }
    Ok(())
}
