//! The cache of linked macro modules, which any number of compilers may use at once.
//!
//! An entry is `<backend>/<key>.so`: the module, then a checksum. It appears whole, by a rename.
//! The cache is only ever a help: an entry that is damaged is a miss, and is written again, and
//! one that cannot be written is done without.
//!
//! The file `usage` grows by a byte for each page that is stored, so that its length says when to
//! drop the entries used longest ago, and no store before then has to list the directory.

use std::env;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::key::Key;

/// The most that the entries of all backends take together. A release of a million lines takes a sixth.
pub const CACHE_LIMIT: u64 = 256 << 20;
const PAGE: u64 = 4096;
const USAGE: &str = "usage";
/// An entry's time is its last use, to within this, so that most hits write nothing.
const TOUCH_INTERVAL: Duration = Duration::from_secs(3600);

/// `$XDG_CACHE_HOME/flan/objcache`, if the user has such a place.
pub fn cache_directory() -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
    Some(home.join("flan/objcache"))
}

/// What [`clean_cache`] removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cleaned {
    pub modules: usize,
    pub bytes: u64,
}

/// Empties the cache in `directory`. Compilers that are using it come to no harm.
pub fn clean_cache(directory: &Path) -> io::Result<Cleaned> {
    let entries = entries(directory);
    let bytes = entries.iter().map(|(_, metadata)| metadata.len()).sum();
    match fs::remove_dir_all(directory) {
        Err(error)
            if !matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::DirectoryNotEmpty
            ) =>
        {
            Err(error)
        }
        _ => Ok(Cleaned { modules: entries.len(), bytes }),
    }
}

/// One folder of the cache: a backend's macros and its objects for `--release`, or C headers as Flan.
pub struct Cache {
    root: PathBuf,
    directory: PathBuf,
    limit: u64,
}

impl Cache {
    pub fn new(root: PathBuf, backend: &str, limit: u64) -> Self {
        Self { directory: root.join(backend), root, limit }
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.directory.join(format!("{key}.so"))
    }

    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        let mut file = File::open(self.path(key)).ok()?;
        let metadata = file.metadata().ok().filter(|metadata| metadata.len() <= self.limit)?;
        let mut entry = vec![0; metadata.len() as usize];
        file.read_exact(&mut entry).ok()?;
        let (image, checksum) = entry.split_last_chunk()?;
        if key.checksum(image) != *checksum {
            return None;
        }
        if metadata.modified().ok()?.elapsed().is_ok_and(|age| age > TOUCH_INTERVAL) {
            _ = file.set_modified(SystemTime::now());
        }
        entry.truncate(image.len());
        Some(entry)
    }

    pub fn put(&self, key: &Key, image: &[u8]) -> io::Result<()> {
        let entry = [image, &key.checksum(image)].concat();
        // One module must not push out all the others.
        if entry.len() as u64 > self.limit / 4 {
            return Ok(());
        }
        // Entries are code that will run, so they are for their owner alone.
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        self.account_for(entry.len() as u64)?;
        flan_linker::replace_file(&self.path(key), 0o600, |file| file.write_all(&entry))
    }

    /// Counts an entry that is about to be stored, and makes room for it.
    fn account_for(&self, size: u64) -> io::Result<()> {
        let mut usage = File::options().create(true).append(true).open(self.root.join(USAGE))?;
        let pages = size.div_ceil(PAGE);
        usage.write_all(&vec![0; pages as usize])?;
        // If another compiler holds the lock, it is making room already.
        if usage.stream_position()? * PAGE > self.limit && usage.try_lock().is_ok() {
            usage.set_len(self.trim(self.limit / 2 / PAGE) + pages)?;
        }
        Ok(())
    }

    /// Keeps the entries used last, up to so many pages, and gives the pages that they take.
    fn trim(&self, allowed: u64) -> u64 {
        let mut entries = entries(&self.root);
        entries.sort_by_key(|(_, metadata)| metadata.modified().ok());
        let pages = |metadata: &Metadata| metadata.len().div_ceil(PAGE);
        let mut total = entries.iter().map(|(_, metadata)| pages(metadata)).sum();
        for (path, metadata) in &entries {
            if total > allowed && fs::remove_file(path).is_ok() {
                total -= pages(metadata);
            }
        }
        total
    }
}

/// The files of every backend, those that a killed compiler left half written among them.
fn entries(root: &Path) -> Vec<(PathBuf, Metadata)> {
    let list = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
    let backends = list(root).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let files = backends.flat_map(|backend| list(&backend.path()));
    files.filter_map(|file| Some((file.path(), file.metadata().ok()?))).collect()
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    const LIMIT: u64 = 40 * PAGE;

    fn image(number: u32) -> Vec<u8> {
        number.to_le_bytes().repeat(1500)
    }

    fn size(root: &Path) -> u64 {
        entries(root).iter().map(|(_, metadata)| metadata.len().next_multiple_of(PAGE)).sum()
    }

    #[test]
    fn it_stays_within_its_limit_and_keeps_what_is_used() {
        let root = tempfile::tempdir().unwrap();
        let caches = ["one", "two"].map(|name| Cache::new(root.path().into(), name, LIMIT));
        let favourite = Key::of(&"favourite");
        caches[0].put(&favourite, b"kept").unwrap();
        let long_ago = |cache: &Cache, key: &Key, seconds: u32| {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into());
            File::open(cache.path(key)).unwrap().set_modified(time).unwrap();
        };
        long_ago(&caches[0], &favourite, 0);
        assert!(caches[0].get(&favourite).is_some());
        for number in 1..100 {
            let (cache, key) = (&caches[number as usize % 2], Key::of(&number));
            cache.put(&key, &image(number)).unwrap();
            assert_eq!(cache.get(&key), Some(image(number)));
            long_ago(cache, &key, number);
            assert!(size(root.path()) <= LIMIT);
        }
        assert!(caches[1].get(&Key::of(&1)).is_none() && caches[0].get(&Key::of(&98)).is_some());
        assert_eq!(caches[0].get(&favourite).unwrap(), b"kept");

        caches[0].put(&Key::of(&"huge"), &[0; LIMIT as usize / 2]).unwrap();
        assert!(caches[0].get(&Key::of(&"huge")).is_none());
    }

    #[test]
    fn an_entry_under_another_key_is_a_miss() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(root.path().into(), "one", LIMIT);
        cache.put(&Key::of(&1), &image(1)).unwrap();
        fs::rename(cache.path(&Key::of(&1)), cache.path(&Key::of(&2))).unwrap();
        assert!(cache.get(&Key::of(&2)).is_none());
    }

    #[test]
    fn writers_readers_and_cleaners_do_not_harm_each_other() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("cache");
        let work = || {
            let cache = Cache::new(directory.clone(), "one", LIMIT);
            let mut hits = 0;
            for turn in 0..600 {
                let (number, key) = (turn / 4 % 30, Key::of(&(turn / 4 % 30)));
                match cache.get(&key) {
                    Some(found) => {
                        assert!(found == image(number));
                        hits += 1;
                    }
                    None => _ = cache.put(&key, &image(number)),
                }
                assert!(
                    fs::read(cache.path(&key))
                        .map_or(true, |entry| entry.starts_with(&image(number)))
                );
                if turn % 200 == 100 {
                    clean_cache(&directory).unwrap();
                }
            }
            assert!(hits > 0);
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
        let modules = entries(&directory).len();
        assert_eq!(
            clean_cache(&directory).unwrap(),
            Cleaned { modules, bytes: modules as u64 * 6032 }
        );
        assert!(!directory.exists());
    }
}
