//! What can go wrong with the CUDA driver or a GPU.

use cudarc::driver::sys::{self as raw, CUresult};

use crate::hardware::sys::c_text;
use crate::model::{EngineError, EngineErrorKind};

#[derive(Clone, Debug, thiserror::Error)]
pub enum CudaError {
    #[error("{call}: {text} (CUDA error {code})")]
    Call { call: &'static str, text: String, code: u32 },
    #[error("{uuid} is not visible to this job")]
    NotVisible { uuid: String },
    #[error("the driver offers none, which takes its open kernel modules")]
    NoDmaBuf,
    #[error("the array needs more blocks than a grid holds; raise `block_size`")]
    GridTooLarge,
    #[error("the GPU checked {checked} of {due} tiles")]
    TilesMissed { checked: u64, due: u64 },
}

/// Why there is no driver to talk to.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("{0}")]
    NoLibrary(String),
    #[error("no GPU is visible to this job")]
    NoDevice,
    #[error(transparent)]
    Broken(#[from] CudaError),
}

/// Turns the status of the driver's function `call` into a result.
pub(super) fn check_status(call: &'static str, status: CUresult) -> Result<(), CudaError> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = std::ptr::null();
    // SAFETY: it leaves `text` null or pointing to a static C string.
    let text = unsafe {
        raw::cuGetErrorString(status, &mut text);
        c_text(text)
    };
    Err(CudaError::Call { call, text, code: status as u32 })
}

impl From<CudaError> for EngineError {
    fn from(error: CudaError) -> Self {
        Self::new(EngineErrorKind::Failed, error.to_string())
    }
}

impl From<Unavailable> for EngineError {
    fn from(error: Unavailable) -> Self {
        let kind = match error {
            Unavailable::NoLibrary(_) => EngineErrorKind::MissingLibrary,
            Unavailable::NoDevice | Unavailable::Broken(_) => EngineErrorKind::Failed,
        };
        Self::new(kind, error.to_string())
    }
}
