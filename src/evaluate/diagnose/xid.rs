//! What the NVIDIA driver's Xid numbers mean.

/// Xids that a program causes, and those that only report a repair.
const HARMLESS: [u64; 15] = [8, 11, 13, 25, 31, 43, 45, 63, 68, 69, 92, 108, 121, 137, 154];

/// In rising order of what an Xid says against the GPU that raised it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Harmless,
    /// An NVLink error of Blackwell that may not be fatal, or may follow from a peer's Xid 149.
    MaybeFatal,
    Hardware,
}

pub fn severity(xid: u64) -> Severity {
    match xid {
        144..=148 | 150 => Severity::MaybeFatal,
        _ if HARMLESS.contains(&xid) => Severity::Harmless,
        _ => Severity::Hardware,
    }
}

/// "Xid 79 (fallen off the bus)".
pub fn name(xid: u64) -> String {
    let meaning = match xid {
        13 | 31 | 43 => "likely the program's fault",
        48 => "a double-bit ECC error",
        63 => "a memory row was marked for remapping",
        64 => "a row remap failed",
        74 | 144..=150 => "an NVLink error",
        79 => "fallen off the bus",
        92 => "many single-bit ECC errors",
        94 | 95 | 140 => "an uncorrectable memory error",
        109 => "a context switch timed out",
        119 | 120 => "the GPU's system processor failed",
        _ => return format!("Xid {xid}"),
    };
    format!("Xid {xid} ({meaning})")
}
