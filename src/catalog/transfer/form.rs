//! The general form of a transfer: sources, an executor and destinations.

use std::fmt;
use std::str::FromStr;

/// The most sources, and the most destinations, of one transfer.
pub const MAX_ENDS: usize = 16;
const MAX_QUEUE_PAIRS: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Pinned host memory, on this NUMA node if one is named.
    Pinned(Option<u32>),
    Pageable(Option<u32>),
    Gpu(u32),
    /// Managed memory, first touched by this GPU.
    Managed(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executor {
    /// Threads on this NUMA node's CPUs.
    Cpu(u32),
    Kernel(u32),
    CopyEngine(u32),
    /// The NIC at the source and the NIC at the destination.
    Nic([u32; 2]),
}

/// The nodes of a transfer's parts, counted within its job. Only a NIC's differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ranks {
    pub source: u32,
    pub executor: u32,
    pub destination: u32,
}

/// The executor reads and sums the sources, and writes the sum to every destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub sources: Vec<Memory>,
    pub executor: Executor,
    pub destinations: Vec<Memory>,
    pub ranks: Ranks,
    /// Threads, blocks or queue pairs. Zero leaves the number to the engine.
    pub units: u32,
    pub bytes: u64,
}

impl Memory {
    pub fn gpu(self) -> Option<u32> {
        match self {
            Self::Gpu(gpu) | Self::Managed(gpu) => Some(gpu),
            Self::Pinned(_) | Self::Pageable(_) => None,
        }
    }

    pub fn is_host(self) -> bool {
        self.gpu().is_none()
    }
}

impl Executor {
    pub fn gpu(self) -> Option<u32> {
        match self {
            Self::Kernel(gpu) | Self::CopyEngine(gpu) => Some(gpu),
            Self::Cpu(_) | Self::Nic(_) => None,
        }
    }
}

impl Transfer {
    pub fn ends(&self) -> impl Iterator<Item = Memory> + '_ {
        self.sources.iter().chain(&self.destinations).copied()
    }

    pub fn gpus(&self) -> impl Iterator<Item = u32> + '_ {
        self.executor.gpu().into_iter().chain(self.ends().filter_map(Memory::gpu))
    }

    /// A copy with only the sources and destinations on `rank`. `None` if there are none.
    pub fn on(&self, rank: u32) -> Option<Self> {
        let own = |ends: &Vec<Memory>, at: u32| if at == rank { ends.clone() } else { Vec::new() };
        let part = Self {
            sources: own(&self.sources, self.ranks.source),
            destinations: own(&self.destinations, self.ranks.destination),
            ..*self
        };
        Some(part).filter(|part| part.ends().next().is_some())
    }

    /// Whether a GPU executes it and a source is host memory.
    pub fn is_to_device(&self) -> bool {
        self.executor.gpu().is_some() && self.sources.iter().any(|end| end.is_host())
    }

    pub fn is_to_host(&self) -> bool {
        self.executor.gpu().is_some() && self.destinations.iter().any(|end| end.is_host())
    }

    /// "C0->D0->G0", or "R0G0->R0I0.0->R1G0" if it is not all on the first rank.
    pub fn path(&self) -> String {
        let ends = |ends: &[Memory]| match ends {
            [] => "N0".to_owned(),
            _ => ends.iter().map(Memory::to_string).collect(),
        };
        let Ranks { source, executor, destination } = self.ranks;
        let parts = [
            (source, ends(&self.sources)),
            (executor, self.executor.to_string()),
            (destination, ends(&self.destinations)),
        ];
        let is_plain = self.ranks == Ranks::default();
        parts.map(|(rank, part)| if is_plain { part } else { format!("R{rank}{part}") }).join("->")
    }

    /// Why no NVIDIA machine can run this, if none can.
    pub fn why_impossible(&self) -> Option<&'static str> {
        let any = |test: fn(Memory) -> bool| self.ends().any(test);
        let Ranks { source, executor, destination } = self.ranks;
        match self.executor {
            _ if self.ends().next().is_none() => Some("it has neither a source nor a destination"),
            Executor::Nic(_) if self.sources.len() != 1 || self.destinations.len() != 1 => {
                Some("a NIC takes one source and one destination")
            }
            Executor::Nic(_) if any(|end| matches!(end, Memory::Managed(_))) => {
                Some("a NIC cannot address managed memory")
            }
            Executor::Nic(_) if self.units > MAX_QUEUE_PAIRS => {
                Some("a NIC takes at most 1024 queue pairs")
            }
            Executor::Nic(_) => (executor != source && executor != destination)
                .then_some("a NIC writes from its own rank or reads into it, and serves no third"),
            _ if executor != source || executor != destination => {
                Some("only a NIC moves data between ranks")
            }
            Executor::Cpu(_) if any(|end| matches!(end, Memory::Gpu(_))) => {
                Some("CPU threads cannot address an NVIDIA GPU's memory")
            }
            Executor::Kernel(_) if any(|end| matches!(end, Memory::Pageable(_))) => {
                Some("a kernel cannot address pageable memory")
            }
            Executor::CopyEngine(_) if self.sources.len() != 1 || self.destinations.len() != 1 => {
                Some("a copy engine takes one source and one destination")
            }
            Executor::CopyEngine(gpu) if !self.ends().any(|end| end.gpu() == Some(gpu)) => {
                Some("CUDA gives a copy to the engine of a GPU at one of its ends, and to no other")
            }
            _ => None,
        }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pinned(Some(numa)) => write!(f, "C{numa}"),
            Self::Pinned(None) => f.write_str("C"),
            Self::Pageable(Some(numa)) => write!(f, "H{numa}"),
            Self::Pageable(None) => f.write_str("H"),
            Self::Gpu(gpu) => write!(f, "G{gpu}"),
            Self::Managed(gpu) => write!(f, "M{gpu}"),
        }
    }
}

impl fmt::Display for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(numa) => write!(f, "C{numa}"),
            Self::Kernel(gpu) => write!(f, "G{gpu}"),
            Self::CopyEngine(gpu) => write!(f, "D{gpu}"),
            Self::Nic([from, to]) => write!(f, "I{from}.{to}"),
        }
    }
}

/// "C0->D0->G0 1 268435456": the path, units and bytes, as a job's `transfers` stores them.
impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.path(), self.units, self.bytes)
    }
}

impl FromStr for Transfer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ends = |text: &str| -> Option<Vec<Memory>> {
            let indices = text.split(char::is_alphabetic).skip(1);
            let letters = text.chars().filter(|c| c.is_alphabetic());
            (letters.zip(indices).filter(|(letter, _)| *letter != 'N'))
                .map(|(letter, index)| match (letter, index.parse().ok()) {
                    ('C', numa) => Some(Memory::Pinned(numa)),
                    ('H', numa) => Some(Memory::Pageable(numa)),
                    ('G', gpu) => gpu.map(Memory::Gpu),
                    ('M', gpu) => gpu.map(Memory::Managed),
                    _ => None,
                })
                .collect()
        };
        let read = || {
            let words: Vec<&str> = text.split(' ').flat_map(|word| word.split("->")).collect();
            let [sources, executor, destinations, units, bytes] = words[..] else { return None };
            let [(source, sources), (rank, executor), (destination, destinations)] =
                [split_rank(sources)?, split_rank(executor)?, split_rank(destinations)?];
            let executor = match executor.split_at_checked(1)? {
                ("C", numa) => Executor::Cpu(numa.parse().ok()?),
                ("G", gpu) => Executor::Kernel(gpu.parse().ok()?),
                ("D", gpu) => Executor::CopyEngine(gpu.parse().ok()?),
                ("I", nics) => {
                    let (from, to) = nics.split_once('.')?;
                    Executor::Nic([from.parse().ok()?, to.parse().ok()?])
                }
                _ => return None,
            };
            Some(Self {
                sources: ends(sources)?,
                executor,
                destinations: ends(destinations)?,
                ranks: Ranks { source, executor: rank, destination },
                units: units.parse().ok()?,
                bytes: bytes.parse().ok()?,
            })
        };
        read().ok_or_else(|| format!("`{text}` is not a transfer"))
    }
}

/// A part of a path without its rank, and that rank.
fn split_rank(part: &str) -> Option<(u32, &str)> {
    let Some(rest) = part.strip_prefix('R') else { return Some((0, part)) };
    let (rank, rest) = rest.split_at(rest.find(char::is_alphabetic)?);
    Some((rank.parse().ok()?, rest))
}
