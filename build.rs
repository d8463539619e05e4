//! The formats, the SQL and the page are embedded, so a change to them must rebuild the crate.

fn main() {
    for folder in ["formats", "queries", "dashboards"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
