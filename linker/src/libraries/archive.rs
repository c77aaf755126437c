//! A static library: objects, and an index of the symbols that each defines.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::read::archive::ArchiveFile;
use rustc_hash::FxHashMap;

use crate::error::LinkError;

type Index = FxHashMap<Box<[u8]>, Range<usize>>;

pub struct Archive {
    path: PathBuf,
    bytes: Vec<u8>,
    index: Index,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self, LinkError> {
        let bad = |reason| LinkError::BadLibrary { path: path.into(), reason };
        let bytes = fs::read(path).map_err(|error| bad(error.to_string()))?;
        let index = read_index(&bytes).map_err(|error| bad(error.to_string()))?;
        Ok(Self { path: path.into(), bytes, index })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The object that defines `symbol`.
    pub fn member(&self, symbol: &[u8]) -> Option<&[u8]> {
        self.bytes.get(self.index.get(symbol)?.clone())
    }
}

fn read_index(bytes: &[u8]) -> object::Result<Index> {
    let archive = ArchiveFile::parse(bytes)?;
    let mut index = Index::default();
    for symbol in archive.symbols()?.into_iter().flatten() {
        let symbol = symbol?;
        let (start, size) = archive.member(symbol.offset())?.file_range();
        index.entry(symbol.name().into()).or_insert(start as usize..(start + size) as usize);
    }
    Ok(index)
}
