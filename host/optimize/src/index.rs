//! Typed indices, and a link that may lead nowhere.

use std::marker::PhantomData;

use flan_plugin_api::ir::{EdgeId, Value};

/// A position in one particular list.
pub(crate) trait Id: Copy {
    fn from_number(number: u32) -> Self;
    fn number(self) -> u32;

    /// The index of the entry that will be pushed next.
    #[inline(always)]
    fn after<T>(list: &[T]) -> Self {
        Self::from_number(list.len() as u32)
    }

    /// The index `count` places further on.
    #[inline(always)]
    fn plus(self, count: u32) -> Self {
        Self::from_number(self.number() + count)
    }

    /// The indices from this one up to `end`, which is left out.
    #[inline(always)]
    fn until(self, end: Self) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
        (self.number()..end.number()).map(Self::from_number)
    }
}

macro_rules! implement_id {
    ($($name:ty),*) => {$(
        impl $crate::index::Id for $name {
            #[inline(always)]
            fn from_number(number: u32) -> Self {
                Self(number)
            }

            #[inline(always)]
            fn number(self) -> u32 {
                self.0
            }
        }
    )*};
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(pub u32);

        impl $name {
            #[inline(always)]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        $crate::index::implement_id!($name);
    };
}
pub(crate) use {id, implement_id};

implement_id!(Value, EdgeId, flan_plugin_api::ir::BlockId, flan_plugin_api::ir::SlotId);

/// An `Option` of an index, in the four bytes of the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Link<I> {
    /// One more than the index, so that a table of empty links is all zeros.
    successor: u32,
    target: PhantomData<I>,
}

impl<I: Id> Link<I> {
    pub const NONE: Self = Self { successor: 0, target: PhantomData };

    #[inline(always)]
    pub fn to(id: I) -> Self {
        Self { successor: id.number() + 1, target: PhantomData }
    }

    #[inline(always)]
    pub fn get(self) -> Option<I> {
        self.successor.checked_sub(1).map(I::from_number)
    }

    #[inline(always)]
    pub fn is_none(self) -> bool {
        self.successor == 0
    }

    /// Leads to `id` from now on. Returns the link as it was, which `id` can keep to make a list.
    #[inline(always)]
    pub fn replace(&mut self, id: I) -> Self {
        std::mem::replace(self, Self::to(id))
    }

    /// The entries of a linked list that starts here.
    #[inline(always)]
    pub fn chain(mut self, next: impl Fn(I) -> Self + Clone) -> impl Iterator<Item = I> + Clone {
        std::iter::from_fn(move || self.get().inspect(|&id| self = next(id)))
    }
}

impl<I: Id> Default for Link<I> {
    fn default() -> Self {
        Self::NONE
    }
}
