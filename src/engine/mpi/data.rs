//! What each rank sends, and what it must then hold.

use crate::catalog::mpi::MpiOp;
use crate::hardware::sys::mpi::share;
use crate::model::Mismatch;

/// One rank's view of one job.
#[derive(Clone, Copy)]
pub struct Data {
    pub op: MpiOp,
    pub size: usize,
    pub rank: usize,
    pub ranks: usize,
}

fn hash(rank: usize, index: usize) -> u8 {
    let mixed = (index as u32)
        .wrapping_mul(0x9E37_79B1)
        .wrapping_add((rank as u32 + 1).wrapping_mul(0x846C_A68B));
    ((mixed ^ (mixed >> 15)).wrapping_mul(0x85EB_CA77) >> 24) as u8
}

/// Small whole numbers, so that their sum is exact in any order.
fn term(rank: usize, index: usize) -> f32 {
    f32::from(hash(0, index) / 2) + (rank % 127 + 1) as f32
}

impl Data {
    /// The other end of a point-to-point test: the first half of the ranks sends to the second.
    pub fn peer(&self) -> usize {
        (self.rank + self.ranks / 2) % self.ranks
    }

    pub fn is_sender(&self) -> bool {
        self.rank < self.ranks / 2
    }

    pub fn fill(&self, buffer: &mut [u8]) {
        if self.op.reduces() {
            for (index, element) in buffer.chunks_exact_mut(4).enumerate() {
                element.copy_from_slice(&term(self.rank, index).to_ne_bytes());
            }
        } else {
            buffer.iter_mut().enumerate().for_each(|(index, byte)| *byte = hash(self.rank, index));
        }
    }

    /// What the start of the receiving buffer must hold.
    pub fn expected(&self) -> Vec<u8> {
        let Self { op, size, rank, ranks } = *self;
        let part = |source: usize, at: usize| {
            (at * size..(at + 1) * size).map(move |index| hash(source, index))
        };
        let sums = |indices: std::ops::Range<usize>| {
            let offsets: f32 = (0..ranks).map(|rank| term(rank, 0) - term(0, 0)).sum();
            indices
                .flat_map(|index| (ranks as f32 * term(0, index) + offsets).to_ne_bytes())
                .collect()
        };
        match op {
            MpiOp::Bandwidth | MpiOp::MultiPair if self.is_sender() => Vec::new(),
            MpiOp::Reduce | MpiOp::Gather if rank != 0 => Vec::new(),
            MpiOp::Broadcast if rank == 0 => Vec::new(),
            MpiOp::Barrier => Vec::new(),
            MpiOp::Bandwidth | MpiOp::MultiPair | MpiOp::Bidirectional | MpiOp::Latency => {
                part(self.peer(), 0).collect()
            }
            MpiOp::AllReduce | MpiOp::Reduce => sums(0..size / 4),
            MpiOp::ReduceScatter => sums(share(size / 4, rank, ranks)),
            MpiOp::Broadcast => part(0, 0).collect(),
            MpiOp::Scatter => part(0, rank).collect(),
            MpiOp::AllGather | MpiOp::Gather => {
                (0..ranks).flat_map(|source| part(source, 0)).collect()
            }
            MpiOp::AllToAll => (0..ranks).flat_map(|source| part(source, rank)).collect(),
        }
    }

    pub fn check(&self, expected: &[u8], found: &[u8]) -> Option<Mismatch> {
        let mut wrong = (0..expected.len()).filter(|at| expected[*at] != found[*at]);
        let first = wrong.next()?;
        let source = match self.op {
            op if op.reduces() => "all ranks".into(),
            MpiOp::Broadcast | MpiOp::Scatter => "rank 0".into(),
            MpiOp::AllGather | MpiOp::Gather | MpiOp::AllToAll => {
                format!("rank {}", first / self.size)
            }
            _ => format!("rank {}", self.peer()),
        };
        Some(Mismatch {
            place: format!("the bytes that rank {} received from {source}", self.rank),
            count: 1 + wrong.count() as u64,
            index: Some(first as u64),
            expected: format!("{:#04x}", expected[first]),
            found: format!("{:#04x}", found[first]),
        })
    }
}
