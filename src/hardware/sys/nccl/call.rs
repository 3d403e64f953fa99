//! The arguments of a collective, as NCCL's ABI numbers them.

/// `ncclDataType_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum DataType {
    Int8 = 0,
    Uint8 = 1,
    Int32 = 2,
    Uint32 = 3,
    Int64 = 4,
    Uint64 = 5,
    Float16 = 6,
    Float32 = 7,
    Float64 = 8,
    Bfloat16 = 9,
    Float8E4M3 = 10,
    Float8E5M2 = 11,
}

impl DataType {
    /// The size of one element.
    pub fn bytes(self) -> u64 {
        match self {
            Self::Int8 | Self::Uint8 | Self::Float8E4M3 | Self::Float8E5M2 => 1,
            Self::Float16 | Self::Bfloat16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float32 => 4,
            Self::Int64 | Self::Uint64 | Self::Float64 => 8,
        }
    }
}

/// `ncclRedOp_t`. The kernels of collective.cu use the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Reduction {
    Sum = 0,
    Product = 1,
    Maximum = 2,
    Minimum = 3,
    Average = 4,
}

#[derive(Clone, Copy, Debug)]
pub enum Collective {
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    Reduce,
    AllToAll,
    /// Each rank sends to the next one, and receives from the one before.
    SendRecv,
    Gather,
    Scatter,
}

/// A collective's arguments, other than its buffers.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub collective: Collective,
    /// The elements of one chunk: a whole buffer, or one rank's part where a buffer is divided.
    pub count: u64,
    pub data_type: DataType,
    pub reduction: Reduction,
    pub root: usize,
}

/// A point-to-point message: the peer, and which chunk of the buffer goes to it or comes from it.
#[derive(Clone, Copy)]
pub(super) struct PeerChunk {
    pub peer: usize,
    pub chunk: usize,
}

impl Call {
    pub fn chunk_bytes(&self) -> u64 {
        self.count * self.data_type.bytes()
    }

    /// The bytes of the send buffer and of the receive buffer.
    pub fn buffer_bytes(&self, ranks: usize) -> (u64, u64) {
        let (one, all) = (self.chunk_bytes(), self.chunk_bytes() * ranks as u64);
        match self.collective {
            Collective::AllGather | Collective::Gather => (one, all),
            Collective::ReduceScatter | Collective::Scatter => (all, one),
            Collective::AllToAll => (all, all),
            _ => (one, one),
        }
    }

    /// The sends and the receives of `rank`, for a collective that is made of them.
    pub(super) fn messages(&self, rank: usize, ranks: usize) -> (Vec<PeerChunk>, Vec<PeerChunk>) {
        let with_one = |peer: usize| vec![PeerChunk { peer, chunk: 0 }];
        let with_all = || (0..ranks).map(|peer| PeerChunk { peer, chunk: peer }).collect();
        let with_all_if_root = || if rank == self.root { with_all() } else { Vec::new() };
        let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);
        match self.collective {
            Collective::Gather => (with_one(self.root), with_all_if_root()),
            Collective::Scatter => (with_all_if_root(), with_one(self.root)),
            Collective::SendRecv => (with_one(next), with_one(previous)),
            _ => (with_all(), with_all()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Collective::*;
    use super::*;

    #[test]
    fn every_send_has_its_receive() {
        for collective in [AllToAll, Gather, Scatter, SendRecv] {
            let (data_type, reduction) = (DataType::Float32, Reduction::Sum);
            let call = Call { collective, count: 1, data_type, reduction, root: 3 };
            let (mut sent, mut received) = (Vec::new(), Vec::new());
            for rank in 0..5 {
                let (sends, receives) = call.messages(rank, 5);
                sent.extend(sends.iter().map(|message| (rank, message.peer)));
                received.extend(receives.iter().map(|message| (message.peer, rank)));
            }
            sent.sort_unstable();
            received.sort_unstable();
            assert!(sent == received && sent.len() >= 5, "{collective:?}");
        }
    }
}
