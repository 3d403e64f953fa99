//! What a job's id says of it. This is the only place where reports read an id.

use crate::model::JudgedJob;

/// A node, or a part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodePart<'a> {
    pub node: usize,
    /// As `gpu3` or `nic0`, and empty for the whole node.
    pub part: &'a str,
}

/// Two GPUs of one node, in the order of the id.
#[derive(Clone, Copy)]
pub struct GpuPair {
    pub node: usize,
    pub gpus: (u32, u32),
}

/// The pieces of an id like `hbm/op=read,size=1GiB@n0.gpu3`.
#[derive(Clone, Copy)]
pub struct IdPieces<'a> {
    /// All but the place: `hbm/op=read,size=1GiB`.
    pub name: &'a str,
    /// All but the suite: `op=read,size=1GiB@n0.gpu3`.
    pub after_suite: &'a str,
    /// `n0.gpu3`
    pub place: &'a str,
    /// `op=read,size=1GiB`
    axes: &'a str,
}

impl<'a> IdPieces<'a> {
    pub fn of(job: &'a JudgedJob) -> Self {
        Self::parse(&job.id, &job.suite)
    }

    /// A check's id has the same form as a job's, with an empty `suite`.
    pub fn parse(id: &'a str, suite: &str) -> Self {
        let (name, place) = id.rsplit_once('@').unwrap_or((id, ""));
        let after_suite = id.strip_prefix(suite).unwrap_or(id).trim_start_matches(['/', '@']);
        let axes = name.strip_prefix(suite).unwrap_or(name).trim_start_matches('/');
        Self { name, after_suite, place, axes }
    }

    /// Each axis, as `op=read`.
    pub fn axes(self) -> impl Iterator<Item = &'a str> {
        self.axes.split(',')
    }

    pub fn has_size_axis(self) -> bool {
        self.axes().any(is_size)
    }

    pub fn axes_but_size(self) -> Vec<&'a str> {
        self.axes().filter(|axis| !is_size(axis)).collect()
    }

    /// The nodes and parts that the place names.
    pub fn parts(self) -> Vec<NodePart<'a>> {
        self.place.split('+').filter_map(node_part).collect()
    }

    /// The two ends of a place that has exactly two.
    pub fn ends(self) -> Option<[NodePart<'a>; 2]> {
        let (from, to) = self.place.split_once('+').filter(|(_, to)| !to.contains('+'))?;
        Some([node_part(from)?, node_part(to)?])
    }

    pub fn gpu_pair(self) -> Option<GpuPair> {
        let [from, to] = self.ends().filter(|[from, to]| from.node == to.node)?;
        let gpu = |end: NodePart| end.part.strip_prefix("gpu")?.parse().ok();
        Some(GpuPair { node: from.node, gpus: (gpu(from)?, gpu(to)?) })
    }
}

fn is_size(axis: &str) -> bool {
    axis.starts_with("size=")
}

/// Reads `n3.nic2` or `n3`.
fn node_part(text: &str) -> Option<NodePart<'_>> {
    let (node, part) = text.split_once('.').unwrap_or((text, ""));
    Some(NodePart { node: node.strip_prefix('n')?.parse().ok()?, part })
}

/// `op=read` and `dtype=f64` as "read, f64". A number or a flag keeps its name, as it means
/// nothing alone.
pub fn caption<'a>(axes: impl IntoIterator<Item = &'a str>) -> String {
    let is_word = |value: &str| value.parse::<f64>().is_err() && value.parse::<bool>().is_err();
    let shorten = |axis: &'a str| match axis.split_once('=') {
        Some((_, value)) if is_word(value) => value,
        _ => axis,
    };
    axes.into_iter().map(shorten).collect::<Vec<_>>().join(", ")
}
