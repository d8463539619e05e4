//! The daemon stores every line once, whatever happens to the file, the process or the disk.
