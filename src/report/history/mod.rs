//! A history to bytes.

mod chart;
mod html;
mod markdown;
mod table;
pub mod wording;

pub use html::write as html;
pub use markdown::write as markdown;
pub use table::write as table;
