//! The heap and arenas, through the functions that compiled code calls.

use std::collections::HashSet;
use std::sync::mpsc;
use std::{slice, thread};

use flan_runtime::abi::{Element, Site};
use flan_runtime::guard::{Cause, Fault, Guard};

use crate::compiled::*;

fn free(block: *const u8) {
    // SAFETY: these tests do not use a block after freeing it.
    unsafe { flan_free(block) }
}

fn bytes<'a>(block: usize, size: usize) -> &'a mut [u8] {
    // SAFETY: these tests give a live block and its size.
    unsafe { slice::from_raw_parts_mut(block as *mut u8, size) }
}

#[test]
fn live_blocks_never_overlap() {
    let churn = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut live: Vec<(usize, usize, u8)> = Vec::new();
        for step in 0..60_000 {
            let growing = step % 20_000 < 12_000;
            if live.is_empty() || random.u8(..4) < if growing { 3 } else { 1 } {
                let size = random.usize(1..3000) >> random.u32(..8) | 1;
                let block = flan_allocate_zeroed(Site(0), size as i64, 1) as usize;
                assert!(
                    block.is_multiple_of(16) && bytes(block, size).iter().all(|&byte| byte == 0)
                );
                bytes(block, size).fill(step as u8);
                live.push((block, size, step as u8));
            } else {
                let (block, size, mark) = live.swap_remove(random.usize(..live.len()));
                assert!(bytes(block, size).iter().all(|&byte| byte == mark));
                free(block as *const u8);
            }
        }
    };
    thread::scope(|scope| (0..3).for_each(|seed| drop(scope.spawn(move || churn(seed)))));
}

#[test]
fn what_one_thread_frees_reaches_another() {
    let (sender, receiver) = mpsc::sync_channel::<usize>(16);
    let consumer =
        thread::spawn(|| receiver.into_iter().for_each(|block| free(block as *const u8)));
    let blocks = (0..20_000).map(|_| flan_allocate(Site(0), 1000) as usize);
    let distinct: HashSet<_> = blocks.inspect(|&block| sender.send(block).unwrap()).collect();
    drop(sender);
    consumer.join().unwrap();
    assert!(distinct.len() < 5000, "{} distinct blocks", distinct.len());
}

#[test]
fn a_thread_that_ends_gives_its_blocks_back() {
    let one_block = || {
        let block = flan_allocate(Site(0), 980);
        free(block);
        block as usize
    };
    let distinct: HashSet<_> = (0..300).map(|_| thread::spawn(one_block).join().unwrap()).collect();
    assert!(distinct.len() < 150, "{} distinct blocks", distinct.len());
}

#[test]
fn growing_keeps_the_contents() {
    let mut vecs = [VecHeader::default(); 600];
    for round in 0..8 {
        for (index, vec) in vecs.iter_mut().enumerate() {
            flan_vec_reserve(Site(0), vec, (round * 300 + index) as i64 + 1, Element::typed(1, 0));
            assert!(
                bytes(vec.items, vec.len)
                    .iter()
                    .enumerate()
                    .all(|(at, &byte)| byte == (at + index) as u8)
            );
            vec.len = vec.capacity;
            bytes(vec.items, vec.len)
                .iter_mut()
                .enumerate()
                .for_each(|(at, byte)| *byte = (at + index) as u8);
        }
    }
}

#[test]
fn freeing_what_is_not_the_heaps_changes_nothing() {
    let mut arena = 0;
    let in_arena = with_arena(&mut arena, || flan_allocate(Site(0), 4096));
    let foreign = vec![0; 8192].leak().as_mut_ptr();
    // Further into C's block may be where another test's block was, which makes it a double free.
    for (start, addresses) in [(in_arena, 4096), (foreign, 1)] {
        bytes(start as usize, 4096).fill(7);
        (0..addresses).for_each(|offset| free(start.wrapping_add(offset)));
        assert_eq!(bytes(start as usize, 4096), [7; 4096]);
    }
    [std::ptr::null(), "literal".as_ptr(), flan_allocate_zeroed(Site(0), 0, 8)]
        .into_iter()
        .for_each(free);
}

#[test]
fn a_double_or_interior_free_is_a_fault() {
    let block = flan_allocate(Site(0), 48);
    let cause =
        |block| protected(Guard::default(), || free(block)).map_err(|failure| failure.cause);
    assert_eq!(
        cause(block.wrapping_add(16)),
        Err(Cause::Fault(Fault::BadFree(block as usize + 16)))
    );
    assert_eq!(cause(block), Ok(()));
    assert_eq!(cause(block), Err(Cause::Fault(Fault::BadFree(block as usize))));
}

#[test]
fn a_double_free_of_a_large_block_is_a_fault() {
    for size in [1025, 5000, 100_000, 200 << 20] {
        let block = flan_allocate_zeroed(Site(0), size, 1);
        let twice = protected(Guard::default(), || [block; 2].into_iter().for_each(|it| free(it)));
        assert_eq!(twice.unwrap_err().cause, Cause::Fault(Fault::BadFree(block as usize)));
    }
}

#[test]
fn memory_where_a_large_block_once_was_is_left_alone() {
    let (mut random, mut arena) = (fastrand::Rng::with_seed(1), 0);
    let churn = || {
        for _ in 0..300 {
            let blocks = [(); 8].map(|()| flan_allocate(Site(0), random.usize(1025..9000)));
            blocks.into_iter().for_each(|block| free(block));
            let from_c = [(); 200].map(|()| vec![0u8; random.usize(1..200)]);
            from_c.iter().for_each(|memory| free(memory.as_ptr()));
            with_arena(&mut arena, || (0..200).for_each(|_| free(flan_allocate(Site(0), 16))));
        }
    };
    assert_eq!(protected(Guard::default(), churn), Ok(()));
}

#[test]
fn an_arena_aligns_like_the_heap() {
    let (mut arena, mut vec) = (0, VecHeader::default());
    with_arena(&mut arena, || {
        for size in (0..200).chain([40_001, 8]) {
            assert!((flan_allocate(Site(0), size) as usize).is_multiple_of(16));
            flan_vec_reserve(Site(0), &mut vec, 3 * size as i64 + 1, Element::typed(1, 0));
            flan_vec_reserve(Site(0), &mut vec, 6 * size as i64 + 3, Element::typed(1, 0));
            assert!(vec.items.is_multiple_of(16));
        }
    });
}

#[test]
fn a_vec_is_stale_after_a_reset_even_if_the_arena_is_used_again() {
    let (mut arena, mut vec) = (0, VecHeader::default());
    with_arena(&mut arena, || flan_vec_reserve(Site(0), &mut vec, 1, Element::typed(8, 0)));
    let check = || protected(Guard::default(), || flan_check_allocator(Site(0), vec.allocator));
    assert_eq!(check(), Ok(()));
    flan_arena_reset(&mut arena);
    with_arena(&mut arena, || flan_allocate(Site(0), 8));
    assert_eq!(check().unwrap_err().cause, unhandled("ArenaReset", "(ArenaReset {})"));
}

#[test]
fn freeing_an_arenas_block_after_its_reset_reads_nothing() {
    let mut arena = 0;
    // So large that the reset unmaps it.
    let block = with_arena(&mut arena, || flan_allocate(Site(0), 100 << 20));
    flan_arena_reset(&mut arena);
    assert_eq!(protected(Guard::default(), || free(block)), Ok(()));
}
