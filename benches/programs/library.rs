//! The twin of `library.flan`, on Rust's standard library.

use std::hash::{BuildHasherDefault, Hasher};
use std::io::{BufWriter, Write, stdout};

type HashMap<K, V> = std::collections::HashMap<K, V, BuildHasherDefault<MultiplyingHasher>>;

/// Two multiplications for a number and one a word for a string, as Flan's Map has. Rust's default,
/// SipHash, does far more.
#[derive(Default)]
struct MultiplyingHasher(u64);

const MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

impl MultiplyingHasher {
    fn write_text(&mut self, word: u64) {
        self.0 = (self.0.rotate_left(26) ^ word).wrapping_mul(MULTIPLIER);
    }
}

impl Hasher for MultiplyingHasher {
    fn write_u64(&mut self, word: u64) {
        let product = (self.0 ^ word).wrapping_mul(MULTIPLIER);
        self.0 = (product ^ product >> 32).wrapping_mul(MULTIPLIER);
    }

    fn write_u32(&mut self, word: u32) {
        self.write_u64(word.into());
    }

    fn write_u8(&mut self, byte: u8) {
        self.write_text(byte.into());
    }

    fn write(&mut self, bytes: &[u8]) {
        match bytes.last_chunk() {
            Some(last) => {
                let words = bytes[..bytes.len() - 1].as_chunks().0.iter().chain([last]);
                words.for_each(|word| self.write_text(u64::from_le_bytes(*word)));
            }
            None => self.write_text(bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))),
        }
    }

    /// A product's best bits are its high ones, and the table indexes by the low.
    fn finish(&self) -> u64 {
        self.0.rotate_left(26)
    }
}

#[derive(PartialEq, Eq, Hash, Clone, Copy)]
struct Cell(i32, i32);

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Record {
    key: u32,
    id: u32,
    weight: f64,
}

struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.0 >> 33
    }

    fn names(&mut self, n: u64) -> Vec<&'static str> {
        let mut text = Vec::new();
        (0..n).for_each(|_| writeln!(text, "name-{}", self.next()).expect("a Vec has room"));
        String::from_utf8(text).expect("it is ASCII").leak().lines().collect()
    }
}

fn sort_records(n: u64, rounds: u64, mask: u64, random: &mut Random) -> u64 {
    let mut records = vec![Record::default(); n as usize];
    let round = |_| {
        for (i, record) in (0..).zip(&mut records) {
            let key = if mask == 0 { i } else { random.next() & mask };
            *record = Record { key: key as u32, id: i as u32, weight: 1.0 };
        }
        records.sort_by_key(|record| record.key);
        u64::from(records[n as usize / 2].id)
    };
    (0..rounds).map(round).sum()
}

fn work(name: &str, n: u64, out: &mut impl Write) -> std::io::Result<u64> {
    let mut random = Random(1);
    let (mut total, middle) = (0, n as usize / 2);
    match name {
        "map-integers" => {
            let mut map = HashMap::default();
            (0..n).for_each(|i| _ = map.insert(random.next() % n, i));
            (0..2 * n).for_each(|_| total += map.get(&(random.next() % n)).unwrap_or(&1));
            (0..n).for_each(|_| _ = map.remove(&(random.next() % n)));
            total += map.len() as u64;
        }
        "map-structs" => {
            let mut map = HashMap::default();
            for _ in 0..n {
                let cell = Cell((random.next() % 200) as i32, (random.next() % 200) as i32);
                map.insert(cell, map.get(&cell).unwrap_or(&0) + 1);
            }
            total = map.len() as u64 + map.get(&Cell(7, 7)).unwrap_or(&0);
        }
        "map-strings" => {
            let (all, mut counts) = (random.names(50000), HashMap::<_, u64>::default());
            for _ in 0..n {
                *counts.entry(all[random.next() as usize % 50000]).or_default() += 1;
            }
            total = counts.len() as u64;
        }
        "vec-push" => {
            for _ in 0..100 {
                let mut stack = Vec::new();
                (0..n / 100).for_each(|i| stack.push(i ^ total));
                while let Some(top) = stack.pop() {
                    total = (total >> 1).wrapping_add(top);
                }
            }
        }
        "vec-small" => {
            for _ in 0..n {
                let mut few = Vec::new();
                (0..random.next() % 20 + 1).for_each(|i| few.push(i));
                total += few.iter().sum::<u64>();
            }
        }
        "sort-integers" => {
            let mut numbers: Vec<_> = (0..n).map(|_| random.next() as i64).collect();
            // Flan's `sort` of integers is this one. Its other sorts are stable.
            numbers.sort_unstable();
            total = numbers[middle] as u64;
        }
        "sort-strings" => {
            let mut all = random.names(n);
            all.sort();
            total = all[middle].as_bytes()[7].into();
        }
        "sort-by-integers" => {
            let mut numbers: Vec<_> = (0..n).map(|_| random.next()).collect();
            numbers.sort_by(|a, b| b.cmp(a));
            total = numbers[middle];
        }
        "sort-by-records" => total = sort_records(n, 1, 0xFFFF_FFFF, &mut random),
        "sort-by-few-keys" => total = sort_records(n, 3, 15, &mut random),
        "sort-by-sorted" => total = sort_records(n, 30, 0, &mut random),
        "print-integers" => (0..n).try_for_each(|i| writeln!(out, "{i} {}", random.next()))?,
        "print-padded" => {
            (0..n).try_for_each(|i| writeln!(out, "{i:>8} {:08x} {:<6}|", random.next(), "row"))?;
        }
        "print-floats" => {
            for _ in 0..n {
                let x = random.next() as f64 / 1000.0;
                writeln!(out, "{x:?} {:.3}", x.sqrt())?;
            }
        }
        _ => std::process::exit(2),
    }
    Ok(total)
}

fn main() -> std::io::Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let mut out = BufWriter::new(stdout().lock());
    let total = work(&arguments[1], arguments[2].parse().expect("a size"), &mut out)?;
    writeln!(out, "{total}")
}
