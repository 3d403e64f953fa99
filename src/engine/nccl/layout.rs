//! Where a collective's data sits in one rank's buffers, and what must arrive there.

use crate::hardware::sys::nccl::{Call, Collective};

/// A chunk of the receive buffer, `count` elements long.
#[derive(Debug, PartialEq)]
pub struct Chunk {
    /// Its first element.
    pub at: u64,
    /// The rank whose input it holds, or `None` for the reduction of all.
    pub source: Option<usize>,
    /// The element of that input at which it begins.
    pub shift: u64,
}

/// What `rank` of `ranks` holds after the collective.
pub fn expected(call: &Call, rank: usize, ranks: usize) -> Vec<Chunk> {
    let own = rank as u64 * call.count;
    let whole = |source: Option<usize>, shift: u64| vec![Chunk { at: 0, source, shift }];
    let from_each = |shift: u64| {
        (0..ranks)
            .map(|peer| Chunk { at: peer as u64 * call.count, source: Some(peer), shift })
            .collect()
    };
    match call.collective {
        Collective::Reduce | Collective::Gather if rank != call.root => Vec::new(),
        Collective::AllReduce | Collective::Reduce => whole(None, 0),
        Collective::ReduceScatter => whole(None, own),
        Collective::Broadcast => whole(Some(call.root), 0),
        Collective::Scatter => whole(Some(call.root), own),
        Collective::SendRecv => whole(Some((rank + ranks - 1) % ranks), 0),
        Collective::AllGather | Collective::Gather => from_each(0),
        Collective::AllToAll => from_each(own),
    }
}

/// In place, the byte offsets of the send and receive buffers within the larger of the two.
pub fn in_place_offsets(call: &Call, rank: usize) -> (u64, u64) {
    let own = rank as u64 * call.chunk_bytes();
    match call.collective {
        Collective::AllGather | Collective::Gather => (own, 0),
        Collective::ReduceScatter | Collective::Scatter => (0, own),
        _ => (0, 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::sys::nccl::{DataType, Reduction};

    fn call(collective: Collective) -> Call {
        Call {
            collective,
            count: 10,
            data_type: DataType::Float32,
            reduction: Reduction::Sum,
            root: 2,
        }
    }

    #[test]
    fn the_chunks_fill_the_receive_buffer() {
        use Collective::*;
        for collective in [
            AllReduce,
            AllGather,
            ReduceScatter,
            Broadcast,
            Reduce,
            AllToAll,
            SendRecv,
            Gather,
            Scatter,
        ] {
            let chunks = expected(&call(collective), 2, 4);
            assert_eq!(
                chunks.len() as u64 * 40,
                call(collective).buffer_bytes(4).1,
                "{collective:?}"
            );
            assert!(chunks.iter().zip(0..).all(|(chunk, at)| chunk.at == at * 10));
        }
    }

    #[test]
    fn each_rank_expects_its_own_share() {
        assert_eq!(
            expected(&call(Collective::AllToAll), 1, 4)[3],
            Chunk { at: 30, source: Some(3), shift: 10 }
        );
        assert_eq!(
            expected(&call(Collective::SendRecv), 0, 4),
            [Chunk { at: 0, source: Some(3), shift: 0 }]
        );
        assert_eq!(expected(&call(Collective::Reduce), 0, 4), []);
        assert_eq!(in_place_offsets(&call(Collective::ReduceScatter), 3), (0, 120));
    }
}
