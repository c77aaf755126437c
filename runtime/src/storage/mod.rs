//! What a dev build knows of its data: for any address, the block that holds it, that block's type
//! and count, and whether it is alive. Other builds have none of this.
//!
//! Compiled code allocates by [`Kind`], which stands for a [`Type`]. Every typed block lies in one
//! reservation of addresses (`pages`), which is cut into *spans*. A span either has slots of one
//! kind and size, so that a block needs no note of its type, or is a chunk of an arena, with a log.
//!
//! | module | has |
//! |---|---|
//! | `classes`, `slots` | the sizes of slots, and a span of them |
//! | `bins`, `shelves` | a kind's spans, and each thread's free slots |
//! | `arenas` | the chunks and their logs |
//! | `allocation` | `new`, `alloc` and `free`, from either |
//! | `blocks` | reading all that back |
//! | `given` | which addresses C has been shown |
//!
//! Strings that the runtime makes, and the tables of Maps, hold no address and stay untyped.

mod allocation;
mod arenas;
mod bins;
mod blocks;
mod classes;
pub(crate) mod given;
mod kinds;
pub(crate) mod pages;
mod shelves;
mod slots;
mod types;

pub(crate) use allocation::{NewBlock, discard};
pub use allocation::{lend, lend_element, take_back};
pub(crate) use arenas::{adopt, arenas_in_use, replace_adopted};
pub use blocks::{Block, Found, Owner, Run, find, runs};
pub use kinds::Kind;
pub use types::{Type, TypeId, TypeTable};
