//! A comparison for people to read: as text, as Markdown, or as a chart.

mod entries;
mod markdown;
mod plot;
mod summary;
mod text;

pub use entries::{Report, minimize_arguments};
pub use markdown::markdown;
pub use plot::plot;
pub use text::text;
