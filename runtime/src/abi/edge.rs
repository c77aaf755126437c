//! What compiled code does around a call of C, and when C calls it. `native::chain::visits` says why.

/// Where a thread's state holds each of these words.
pub const CHAIN: u32 = 16;
/// Not zero if `flan_before_c` must be called before C is.
pub const BEFORE_C: u32 = 24;
/// The Fn that Flan code is calling. An entry that finds itself here was not called by C.
pub const CALLEE: u32 = 32;
/// In a live program, the frame that called C last.
pub const DEPARTURE: u32 = 40;
/// The chain as it was before the thread's light visits.
pub const ROOT_CHAIN: u32 = 48;
/// How many visits the thread has listed. While there are none, a new one may be light.
pub const LISTED: u32 = 56;
/// Zero until `flan_adopt_thread` has been called, which C's first call of a Fn on a thread does.
pub const ADOPTED: u32 = 80;
/// In a live program, the frame that is calling C, or else [`RUNNING`]. Other threads read it.
pub const WHEREABOUTS: u32 = 88;
pub const RUNNING: usize = 1;
/// Zero if a live program must call `flan_back_from_c` when C returns.
pub const IS_CALM: u32 = 96;

/// Added to a light visit's address, to make the word that stands for the chain meanwhile.
pub const LIGHT: u32 = 1;
/// Where a light visit holds the address of its entry's code, and the chain's word before it.
pub const VISIT_CODE: u32 = 72;
pub const VISIT_OUTER: u32 = 80;

/// The bytes of its stack, 8-aligned, that a Fn's entry lends to `flan_visit`.
pub const VISIT_SIZE: u32 = 112;
