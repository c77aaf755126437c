//! How vectors cross a C call when the backend cannot put them in registers itself.

/// The argument registers of System V. After a call, the first two of each kind hold its results.
#[repr(C)]
pub struct VectorRegisters {
    pub vectors: [[u8; 32]; 8],
    pub integers: [u64; 6],
}

/// What `flan_vector_call` is given. The stack arguments come right after it.
#[repr(C)]
pub struct VectorCall {
    pub registers: VectorRegisters,
    pub function: usize,
    /// A multiple of 8.
    pub stack_bytes: usize,
}
