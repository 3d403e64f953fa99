//! A diff to bytes.

mod cells;
mod html;
mod junit;
mod markdown;
mod rows;
mod table;

pub use html::write as html;
pub use junit::write as junit;
pub use markdown::write as markdown;
pub use table::write as table;
