//! The modules that `import-c` makes, and the cache that spares reading a header again.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use flan_check::{Definition, FROM_HEADER, HeaderOptions};
use flan_headers::{Bindings, Failure, PACKAGE_VARIABLES, Request, is_installed};
use flan_macro_loader::{CACHE_LIMIT, Cache, Key, cache_directory, compiler_build};
use flan_plugin_api::Target;
use flan_syntax::Report;
use rustc_hash::FxHashMap;

use crate::Stamp;
use crate::cross::Toolchain;

/// libclang's parser recurses as deeply as the header nests, and so does the translation.
const STACK_BYTES: usize = 256 << 20;
/// How much of a request's hash is in its module's path, to tell one header's sets of options apart.
const HASH_DIGITS: usize = 12;

/// The headers that a program has imported, by the paths of their modules.
#[derive(Default)]
pub(crate) struct Headers(Mutex<FxHashMap<String, Header>>);

struct Header {
    request: Request,
    /// From the last time that it was read without an error.
    bindings: Option<Arc<Bindings>>,
}

impl Headers {
    fn known(&self) -> MutexGuard<'_, FxHashMap<String, Header>> {
        self.0.lock().expect("nothing panics while it is held")
    }

    /// The path of the module for a request. It ends in the header's name, and symbols start with that.
    pub fn path_for(&self, request: Request) -> String {
        let name = Path::new(&request.header).file_name().unwrap_or_default().to_string_lossy();
        let path = format!("{FROM_HEADER}{}/{name}", &Key::of(&request).to_string()[..HASH_DIGITS]);
        self.known().entry(path.clone()).or_insert(Header { request, bindings: None });
        path
    }

    /// The module's text. `watch` is given each of the user's paths that it depends on.
    pub fn read(&self, path: &str, watch: impl Fn(&Path)) -> Result<Vec<u8>, String> {
        let request = self.known()[path].request.clone();
        let outcome = bindings(&request);
        let inputs = match &outcome {
            Ok(bindings) => &bindings.inputs,
            Err(failure) => &failure.inputs,
        };
        inputs.iter().filter(|path| !is_installed(path)).for_each(|path| watch(path));
        let mut bindings = outcome.map_err(|failure| failure.message)?;
        let text = std::mem::take(&mut bindings.text);
        self.known().insert(path.into(), Header { request, bindings: Some(bindings.into()) });
        Ok(text.into())
    }

    /// Whether `module` is the path of one that was made from any of `files`.
    pub fn depends_on(&self, module: &str, files: &[PathBuf]) -> bool {
        let bindings = self.known().get(module).and_then(|header| header.bindings.clone());
        bindings.is_some_and(|bindings| files.iter().any(|file| bindings.inputs.contains(file)))
    }

    /// What follows `#include` for the header that a definition was imported from, if it was.
    pub fn include_for(&self, definition: &Definition) -> Option<String> {
        let header = PathBuf::from(&self.known().get(&definition.source().path)?.request.header);
        Some(match header.is_absolute() {
            true => format!("\"{}\"", header.file_name()?.display()),
            false => format!("<{}>", header.display()),
        })
    }

    /// Whether any header that has been read declares this name.
    pub fn declares(&self, name: &str) -> bool {
        let known = self.known();
        known.values().filter_map(|it| it.bindings.as_ref()).any(|it| it.origin(name).is_some())
    }

    /// The file, line and column at which C declares an imported definition.
    pub fn origin(&self, definition: &Definition) -> Option<(PathBuf, u32, u32)> {
        let bindings = self.known().get(&definition.source().path)?.bindings.clone()?;
        bindings.origin(definition.name.text())
    }
}

/// What a header declares: from the cache if none of its inputs has changed, and else from libclang.
fn bindings(request: &Request) -> Result<Bindings, Failure> {
    let variables = PACKAGE_VARIABLES.map(std::env::var_os);
    let cache = cache_directory().zip(compiler_build().ok()).map(|(directory, build)| {
        (Cache::new(directory, "c headers", CACHE_LIMIT), Key::of(&(request, variables, build)))
    });
    let stamps =
        |bindings: &Bindings| Vec::from_iter(bindings.inputs.iter().map(|path| Stamp::of(path)));
    let entry = cache.as_ref().and_then(|(cache, key)| cache.get(key));
    let cached =
        entry.and_then(|entry| postcard::from_bytes::<(Vec<Stamp>, Bindings)>(&entry).ok());
    if let Some((_, bindings)) = cached.filter(|(then, bindings)| *then == stamps(bindings)) {
        return Ok(bindings);
    }
    let start = SystemTime::now();
    let bindings = std::thread::scope(|scope| {
        let reader = std::thread::Builder::new().stack_size(STACK_BYTES);
        let reader = reader.spawn_scoped(scope, || flan_headers::read(request));
        let reader =
            reader.map_err(|error| format!("cannot start a thread to read the header: {error}"))?;
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    let stamps = stamps(&bindings);
    // A file that was saved meanwhile may have been read as it was before.
    if let Some((cache, key)) =
        cache.filter(|_| !stamps.iter().any(|stamp| stamp.has_changed_since(start)))
    {
        _ = cache.put(&key, &postcard::to_stdvec(&(stamps, &bindings)).unwrap_or_default());
    }
    Ok(bindings)
}

/// A header and its options as a user gives them, with paths that are relative to `folder`.
pub(crate) fn request(
    folder: &Path,
    header: &str,
    options: HeaderOptions,
    target: Target,
) -> Result<Request, String> {
    let cross = match Toolchain::of(target) {
        Some(toolchain) => Some(toolchain.headers()?),
        None if target == Target::HOST => None,
        None => return Err(format!("Flan does not know where the C headers of {target} are")),
    };
    let HeaderOptions { include, define, packages } = options;
    let beside = folder.join(header);
    let found = beside.canonicalize().ok().filter(|path| path.is_file());
    let tidy = |path: PathBuf| path.canonicalize().unwrap_or(path);
    Ok(Request {
        header: found.map_or(header.into(), |path| path.to_string_lossy().into()),
        include: include.iter().map(|directory| tidy(folder.join(directory))).collect(),
        define,
        packages,
        cross,
    })
}

/// The text that `import-c` would read in a file of the working directory.
pub fn bindgen(header: &str, options: HeaderOptions, target: Target) -> Result<String, Report> {
    let request = request(&std::env::current_dir().unwrap_or_default(), header, options, target)
        .map_err(Report::plain)?;
    bindings(&request)
        .map(|bindings| bindings.text)
        .map_err(|failure| Report::plain(failure.message))
}
