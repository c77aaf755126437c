//! The cache of the objects that `--release` makes. An object is known by all that the backend is
//! given, so one from the cache is what the backend would have written.

use flan_macro_loader::{CACHE_LIMIT, Cache, Key, cache_directory, compiler_build};
use flan_plugin_api::Options;
use flan_plugins::Plugin;

use crate::back::Part;

pub(crate) struct Objects {
    cache: Cache,
    /// The builds of the compiler, of the backend, and of any library that the backend loads.
    builds: ([i64; 4], Vec<u8>, Option<String>),
}

impl Objects {
    /// Absent if there is no place for a cache, or if the backend cannot work.
    pub fn of(backend: &Plugin) -> Option<Self> {
        let cache =
            Cache::new(cache_directory()?, &format!("{} release", backend.name()), CACHE_LIMIT);
        let builds = (compiler_build().ok()?, backend.build_id().into(), backend.prepare().ok()?);
        Some(Self { cache, builds })
    }

    pub fn get_or_compile<E>(
        &self,
        part: &Part,
        options: &Options,
        compile: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        let key = Key::of(&(&part.module, &part.debug, options, &self.builds));
        match self.cache.get(&key) {
            Some(object) => Ok(object),
            None => compile().inspect(|object| _ = self.cache.put(&key, object)),
        }
    }
}
