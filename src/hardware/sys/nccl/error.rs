//! What can go wrong with NCCL.

use crate::hardware::sys::cuda::CudaError;
use crate::model::{EngineError, EngineErrorKind};

#[derive(Debug, thiserror::Error)]
pub enum NcclError {
    #[error(
        "cannot load NCCL: {0}; install NCCL, or name it with BENCHPLAN_NCCL_LIBRARY or the \
         `library` parameter"
    )]
    NoLibrary(libloading::Error),
    #[error("{path} is not NCCL 2.7 or later: {error}")]
    WrongLibrary { path: String, error: libloading::Error },
    #[error("NCCL {version} has no {feature}")]
    TooOld { version: String, feature: &'static str },
    /// The algorithm or protocol that the job insists on cannot run here.
    #[error("NCCL: {detail}")]
    NoAlgorithm { detail: String },
    /// `detail` is NCCL's last warning, which older releases do not give.
    #[error("{call}: {summary}{}{detail}", if .detail.is_empty() { "" } else { ": " })]
    Call { call: &'static str, summary: String, detail: String },
    #[error("the group's leader sent no NCCL id")]
    NoId,
    #[error(transparent)]
    Cuda(#[from] CudaError),
}

impl From<NcclError> for EngineError {
    fn from(error: NcclError) -> Self {
        let kind = match error {
            NcclError::NoLibrary(_) => EngineErrorKind::MissingLibrary,
            NcclError::TooOld { .. } | NcclError::NoAlgorithm { .. } => {
                EngineErrorKind::Unsupported
            }
            _ => EngineErrorKind::Failed,
        };
        Self::new(kind, error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_without_detail_ends_with_its_summary() {
        let said = |detail: &str| {
            let (summary, detail) = ("invalid usage".into(), detail.into());
            NcclError::Call { call: "ncclCommInitRank", summary, detail }.to_string()
        };
        assert_eq!(said(""), "ncclCommInitRank: invalid usage");
        assert_eq!(said("Duplicate GPU"), "ncclCommInitRank: invalid usage: Duplicate GPU");
    }
}
