//! What the analysis found, as text, Markdown, HTML, CSV and gateway configuration.

pub mod client;
pub mod compare;
pub mod csv;
pub mod explain;
pub mod html;
pub mod inspect;
pub mod markdown;
pub mod note;
pub mod style;
pub mod text;
pub mod throttle;
