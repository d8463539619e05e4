//! What the analysis found, as text, Markdown, HTML, CSV and gateway configuration.

pub mod csv;
pub mod html;
pub mod markdown;
pub mod style;
pub mod text;
