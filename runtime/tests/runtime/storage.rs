//! Typed storage, through the functions that a dev build calls.

use std::sync::{Mutex, MutexGuard, PoisonError};

use flan_runtime::abi::{Descriptor, Element, Node, Shape, Site, type_id};
use flan_runtime::guard::{Cause, Fault, Guard};
use flan_runtime::storage::{self, Found, Kind, Type, TypeId, TypeTable};

use crate::compiled::*;

/// Reading typed storage back needs every other thread to leave it alone.
pub fn alone() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Registers a struct of this size, and gives the word that compiled code allocates it by.
fn element(size: u32) -> Element {
    let (name, shape) =
        (format!("Blob{size}"), Shape::Struct { label: "Blob".into(), fields: Vec::new() });
    let id = TypeId(type_id(&name));
    TypeTable {
        ids: vec![id],
        nodes: Descriptor { nodes: vec![Node { name, size, align: 1, shape }] }.encode(),
    }
    .register();
    Kind::of(Type::of(id)).element()
}

fn free(block: usize) {
    // SAFETY: these tests do not use a block after freeing it.
    unsafe { flan_dev_free(block) }
}

/// The start, the kind and the count of the live block at an address.
fn found(address: usize) -> Option<(usize, Element, usize)> {
    let Found::Block(block) = storage::find(address) else { return None };
    Some((block.start, block.kind.element(), block.count))
}

#[test]
fn every_address_tells_its_block_until_that_is_freed() {
    let (_alone, mut random, mut arena) = (alone(), fastrand::Rng::with_seed(1), 0);
    let elements = [1, 16, 24, 1000, 40_000].map(element);
    let mut live = Vec::<(usize, Element, usize, bool)>::new();
    for step in 0..30_000 {
        if step % 10_000 < 6_000 + random.usize(..2) && random.u8(..4) > 0 || live.is_empty() {
            let (element, in_arena) = (elements[random.usize(..5)], random.u8(..4) == 0);
            let count = 1 + (random.usize(..100_000 / element.size()) >> random.u32(..18));
            let (form, mut vec) = (random.u8(..3), VecHeader::default());
            let mut allocate = || match form {
                0 => (flan_dev_allocate(Site(0), element), 1),
                1 => (flan_dev_allocate_zeroed(Site(0), count, element), count),
                _ => {
                    [count / 2, count].iter().for_each(|&more| {
                        flan_vec_reserve(Site(0), &mut vec, more as i64, element)
                    });
                    (vec.items, vec.capacity)
                }
            };
            let (block, count) =
                if in_arena { with_arena(&mut arena, allocate) } else { allocate() };
            let last = (block + count * element.size() - 1) as *mut u8;
            // SAFETY: it is the block's last byte.
            assert!(block.is_multiple_of(16) && (unsafe { last.replace(0xFF) } == 0 || form != 1));
            live.push((block, element, count, in_arena));
        } else {
            let (block, element, count, in_arena) = live.swap_remove(random.usize(..live.len()));
            let inside = block + random.usize(..count * element.size());
            assert_eq!(found(inside), Some((block, element, count)));
            free(block);
            assert_eq!(found(inside).is_some(), in_arena);
        }
    }
    flan_arena_reset(&mut arena);
    for (block, .., in_arena) in live {
        assert_eq!(found(block).is_none(), in_arena);
        free(block);
    }
}

#[test]
fn a_freed_block_is_not_used_again_at_once() {
    let _alone = alone();
    for element in [48, 5000, 100_000].map(element) {
        let block = flan_dev_allocate(Site(0), element);
        free(block);
        let later = [(); 500].map(|()| flan_dev_allocate(Site(0), element));
        assert!(!later.contains(&block));
        later.into_iter().for_each(free);
    }
}

#[test]
fn what_threads_free_is_used_again() {
    let (_alone, element) = (alone(), element(200));
    let churn = move || {
        let blocks = [(); 300].map(|()| flan_dev_allocate(Site(0), element));
        blocks.into_iter().for_each(free);
        blocks
    };
    let distinct = std::collections::HashSet::<_>::from_iter(
        (0..100).flat_map(|_| std::thread::spawn(churn).join().unwrap()),
    );
    assert!(distinct.len() < 1000, "{} distinct blocks", distinct.len());
}

#[test]
fn a_double_or_interior_free_of_a_typed_block_is_a_fault() {
    let _alone = alone();
    let cause =
        |block| protected(Guard::default(), || free(block)).map_err(|failure| failure.cause);
    for element in [48, 5000, 100_000, 200 << 20].map(element) {
        for block in
            [flan_dev_allocate(Site(0), element), flan_dev_allocate_zeroed(Site(0), 1, element)]
        {
            assert_eq!(cause(block + 16), Err(Cause::Fault(Fault::BadFree(block + 16))));
            assert_eq!(cause(block), Ok(()));
            assert_eq!(cause(block), Err(Cause::Fault(Fault::BadFree(block))));
        }
    }
}
