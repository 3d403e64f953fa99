//! Histories made from real plans on sample hardware, with figures that each test chooses.

mod cases;
mod nights;
mod trials;
