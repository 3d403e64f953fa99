//! The generation and the width of a PCIe link.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Rate;

/// Written as `Gen5 x16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct PcieLink {
    pub generation: u32,
    pub lanes: u32,
}

/// The transfers a second of each generation, in billions, and the share of them that is data.
const GENERATIONS: [(f64, f64); 7] = [
    (2.5, 8.0 / 10.0),
    (5.0, 8.0 / 10.0),
    (8.0, 128.0 / 130.0),
    (16.0, 128.0 / 130.0),
    (32.0, 128.0 / 130.0),
    (64.0, 242.0 / 256.0),
    (128.0, 242.0 / 256.0),
];

impl PcieLink {
    /// `None` for what no link can be, as the x0 and x255 of virtual functions.
    pub fn new(generation: u32, lanes: u32) -> Option<Self> {
        let is_known = (1..=GENERATIONS.len() as u32).contains(&generation);
        (is_known && (1..=32).contains(&lanes)).then_some(Self { generation, lanes })
    }

    /// From the kernel's words, as "32.0 GT/s PCIe" and "16".
    pub fn of_kernel(speed: &str, width: &str) -> Option<Self> {
        let speed: f64 = speed.split_whitespace().next()?.parse().ok()?;
        let generation = GENERATIONS.iter().position(|(own, _)| *own == speed)? + 1;
        Self::new(generation as u32, width.trim().parse().ok()?)
    }

    /// One direction.
    pub fn rate(self) -> Rate {
        let (gigatransfers, coding) = GENERATIONS[self.generation as usize - 1];
        Rate(gigatransfers * 1e9 * coding * f64::from(self.lanes) / 8.0)
    }
}

impl fmt::Display for PcieLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gen{} x{}", self.generation, self.lanes)
    }
}

impl From<PcieLink> for String {
    fn from(link: PcieLink) -> Self {
        link.to_string()
    }
}

impl TryFrom<String> for PcieLink {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let read = || {
            let (generation, lanes) = text.strip_prefix("Gen")?.split_once(" x")?;
            Self::new(generation.parse().ok()?, lanes.parse().ok()?)
        };
        read().ok_or_else(|| format!("`{text}` is not a PCIe link like Gen5 x16"))
    }
}
