//! The libraries that a link may import from.

mod archive;
mod exports;
mod needed;
mod search;

use std::ffi::OsStr;
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use object::LittleEndian as LE;
use object::elf::{self, SectionHeader64, SymbolType};

use crate::error::{LinkError, text};
use crate::input::Inputs;
use crate::symbols::{Strength, Symbol};
use crate::{Purpose, bounds, load, startup};
pub(crate) use archive::Archive;
pub(crate) use exports::SharedLibrary;
use search::SearchPath;

/// What every link may use. The dynamic linker itself has `__tls_get_addr`.
const SYSTEM_LIBRARIES: [&str; 3] = ["libc.so.6", "libm.so.6", "ld-linux-x86-64.so.2"];
/// What gcc's code may call without its author's knowing: helpers for arithmetic, the unwinder,
/// and vectorised maths. They are there for static libraries, as far as they are installed.
const SUPPORT_LIBRARIES: [&str; 3] = ["libgcc.a", "libgcc_s.so.1", "libmvec.so.1"];

/// The libraries that a program names, in order, followed by the C and maths libraries.
#[derive(Clone, Default)]
pub struct Libraries {
    named: Vec<LibraryFile>,
    /// The paths of `named`, each ended by a zero.
    list: Vec<u8>,
    support: Vec<LibraryFile>,
    /// What the shared ones need in turn, where the dynamic linker would not find it by itself.
    indirect: Vec<Arc<SharedLibrary>>,
    /// For the loader: the names of what the process has that comes before any library.
    preloaded: Vec<Vec<u8>>,
    /// For the loader: the modules that hold the members of static libraries that it has already.
    pub(crate) residents: Vec<Arc<SharedLibrary>>,
    has_host: bool,
}

#[derive(Clone)]
enum LibraryFile {
    Shared(Arc<SharedLibrary>),
    Static(Arc<Archive>),
}

/// Where an import comes from.
#[derive(Clone, Copy)]
pub(crate) struct Provider<'l> {
    /// `None` for a static library, whose member the loader will link.
    pub library: Option<&'l SharedLibrary>,
    /// The symbol's default version. Without it the dynamic linker would pick the oldest.
    pub version: Option<&'l [u8]>,
    pub kind: SymbolType,
    pub is_named: bool,
}

impl LibraryFile {
    fn path(&self) -> &Path {
        match self {
            Self::Shared(library) => library.path(),
            Self::Static(archive) => archive.path(),
        }
    }

    fn shared(&self) -> Option<&SharedLibrary> {
        if let Self::Shared(library) = self { Some(library) } else { None }
    }

    fn defines(&self, symbol: &[u8]) -> bool {
        match self {
            Self::Shared(library) => library.find(symbol).is_some(),
            Self::Static(archive) => archive.defines(symbol),
        }
    }

    /// Only a module for the loader imports from a static library. Others have its members.
    fn find(&self, symbol: &[u8], purpose: Purpose<'_>) -> Option<Provider<'_>> {
        match self {
            Self::Shared(library) => library.find(symbol),
            Self::Static(archive) if purpose == Purpose::Module => {
                let kind = archive.kind_of(symbol)?;
                Some(Provider { library: None, version: None, kind, is_named: true })
            }
            Self::Static(_) => None,
        }
    }
}

impl Libraries {
    /// Adds a library, by the name that follows `-l` for a C compiler, by its file's name or by
    /// its path. It is sought in `LD_LIBRARY_PATH`, `LIBRARY_PATH` and the system's directories.
    pub fn add(&mut self, name: &str) -> Result<(), LinkError> {
        if matches!(name, "c" | "m") {
            Ok(())
        } else {
            self.add_by(name.as_ref(), &SearchPath::new())
        }
    }

    fn add_by(&mut self, name: &OsStr, search: &SearchPath) -> Result<(), LinkError> {
        for file in search.find(name)? {
            if self.named.iter().any(|known| known.path() == file.path()) {
                continue;
            }
            match &file {
                LibraryFile::Shared(library) => self.add_needs_of(library, search),
                LibraryFile::Static(_) if self.support.is_empty() => {
                    let found = SUPPORT_LIBRARIES.map(|name| search.find(name.as_ref()));
                    self.support = found.into_iter().flatten().flatten().collect();
                }
                LibraryFile::Static(_) => {}
            }
            self.list.extend(file.path().as_os_str().as_bytes().iter().chain(&[0]));
            self.named.push(file);
        }
        Ok(())
    }

    /// Leaves whatever none of them defines to the program that will load the output.
    pub fn with_rest_from_host(self) -> Self {
        Self { has_host: true, ..self }
    }

    pub(crate) fn has_host(&self) -> bool {
        self.has_host
    }

    /// Has an executable export those of its own symbols that its shared libraries need.
    pub(crate) fn offer_to_shared(&self, inputs: &mut Inputs<'_>) {
        let is_unmet = |name: &&[u8]| matches!(self.find(name, Purpose::Module), Ok(None));
        for name in
            self.named.iter().filter_map(LibraryFile::shared).flat_map(SharedLibrary::imports)
        {
            let own = inputs.symbols.global_mut(name).filter(|it| it.definition.is_some());
            if let Some(symbol) = own.filter(|_| is_unmet(&name)) {
                symbol.is_from_library = true;
            }
        }
    }

    /// Checks that a program could use `symbol` as a function or an ordinary variable.
    pub fn check(&self, symbol: &str) -> Result<(), LinkError> {
        let name = symbol.as_bytes();
        if load::is_left_to_process(name) || startup::defines(name) || bounds::defines(name) {
            return Ok(());
        }
        match self.find(name, Purpose::Module)? {
            None => Err(LinkError::Undefined { symbol: symbol.into() }),
            Some(Provider { kind: elf::STT_TLS, .. }) => {
                Err(LinkError::ThreadLocalMismatch { symbol: symbol.into() })
            }
            Some(_) => Ok(()),
        }
    }

    /// What a module keeps of its libraries, for [`Self::listed`].
    pub(crate) fn list(&self) -> &[u8] {
        &self.list
    }

    pub(crate) fn listed(list: &[u8], preloaded: Vec<Vec<u8>>) -> Result<Self, LinkError> {
        let (mut libraries, search) = (Self { preloaded, ..Self::default() }, SearchPath::new());
        for path in list.split(|&byte| byte == 0).filter(|path| !path.is_empty()) {
            libraries.add_by(OsStr::from_bytes(path), &search)?;
        }
        Ok(libraries)
    }

    fn files(&self) -> impl Iterator<Item = &LibraryFile> {
        self.named.iter().chain(&self.support)
    }

    pub(crate) fn has_archive(&self, path: &Path) -> bool {
        self.files().any(|file| file.path() == path)
    }

    pub(crate) fn is_named_source_of(&self, symbol: &[u8]) -> bool {
        self.named.iter().any(|file| file.defines(symbol))
    }

    /// The most that they could need at a fixed distance from the thread pointer.
    pub(crate) fn thread_data_size(&self) -> u64 {
        let named = self.named.iter().map(|file| match file {
            LibraryFile::Shared(library) => library.fixed_thread_data_size(),
            LibraryFile::Static(archive) => archive.thread_data_size(),
        });
        let indirect = self.indirect.iter().map(|library| library.fixed_thread_data_size());
        named.chain(indirect).fold(0, u64::saturating_add)
    }

    pub(crate) fn is_resident(&self, symbol: &[u8]) -> bool {
        self.residents.iter().any(|resident| resident.find(symbol).is_some())
    }

    /// Whether a module that imports `symbol` needs a member that is not yet resident.
    pub(crate) fn needs_member_for(&self, symbol: &[u8]) -> bool {
        matches!(self.files().find(|file| file.defines(symbol)), Some(LibraryFile::Static(_)))
            && !self.is_resident(symbol)
    }

    /// Reads the members of static libraries that the inputs and the shared libraries need, and
    /// those that they need. Gives the libraries that had any.
    ///
    /// The first round is a C linker's: each library in turn gives what is still needed. Further
    /// rounds let one use what comes before it, as in a linker script's group.
    pub(crate) fn add_members<'a>(
        &'a self,
        inputs: &mut Inputs<'a>,
    ) -> Result<Vec<Arc<Archive>>, LinkError> {
        let files: Vec<_> = self.files().collect();
        if files.iter().all(|file| file.shared().is_some()) {
            return Ok(Vec::new());
        }
        for name in
            self.named.iter().filter_map(LibraryFile::shared).flat_map(SharedLibrary::imports)
        {
            if self.needs_member_for(name) {
                inputs.symbols.add(Symbol::wanted(name))?;
            }
        }
        // For each file, how many of the wanted symbols it has been asked for.
        let mut asked = vec![0; files.len()];
        let mut used = Vec::<Arc<Archive>>::new();
        for round in 0.. {
            let before = inputs.pieces.len();
            for (position, file) in files.iter().enumerate() {
                let LibraryFile::Static(archive) = file else { continue };
                let rivals = if round == 0 { &files[..position] } else { &files };
                while let Some(&symbol) = inputs.symbols.once_wanted(asked[position]) {
                    asked[position] += 1;
                    let name = symbol.name;
                    let mut rivals = rivals.iter().filter_map(|file| file.shared());
                    let member = match symbol.strength() {
                        Strength::Needed => archive.member(name),
                        Strength::Common { .. } => archive.member_initialising(name),
                        _ => None,
                    };
                    if let Some((bytes, member)) = member
                        && !self.is_resident(name)
                        && !rivals.any(|library| library.find(name).is_some())
                    {
                        inputs.read_named(bytes, Some(member))?;
                        if inputs.symbols.global(name).is_some_and(Symbol::is_needed) {
                            let reason = format!("its index is wrong about `{}`", text(name));
                            return Err(LinkError::BadLibrary { path: file.path().into(), reason });
                        }
                        if !used.iter().any(|known| Arc::ptr_eq(known, archive)) {
                            used.push(archive.clone());
                        }
                    }
                }
            }
            if inputs.pieces.len() == before {
                break;
            }
        }
        Ok(used)
    }

    pub(crate) fn find(
        &self,
        symbol: &[u8],
        purpose: Purpose<'_>,
    ) -> Result<Option<Provider<'_>>, LinkError> {
        let (symbol, _) = split_version(symbol);
        let named = |provider| Provider { is_named: true, ..provider };
        let resident = self.residents.iter().find_map(|resident| resident.find(symbol));
        let found = resident.or_else(|| self.named.iter().find_map(|it| it.find(symbol, purpose)));
        if found.is_some() {
            return Ok(found.map(named));
        }
        for index in 0..SYSTEM_LIBRARIES.len() {
            if let Some(provider) = system_library(index)?.find(symbol) {
                return Ok(Some(provider));
            }
        }
        Ok(self.support.iter().find_map(|file| file.find(symbol, purpose)))
    }
}

/// Hashes which files the named libraries are, for the key of a cache of linked modules. Their
/// contents matter only once a module is loaded.
impl Hash for Libraries {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.list.hash(state);
    }
}

/// The size of these sections' thread-local data, with room to align it.
fn thread_data_size<'a>(sections: impl Iterator<Item = &'a SectionHeader64<LE>>) -> u64 {
    sections
        .filter(|section| section.sh_flags.get(LE).contains(elf::SHF_TLS))
        .flat_map(|section| [section.sh_size.get(LE), section.sh_addralign.get(LE)])
        .fold(0, u64::saturating_add)
}

/// Takes apart `name@VERSION`, by which an object asks for an older version of a symbol.
pub(crate) fn split_version(symbol: &[u8]) -> (&[u8], Option<&[u8]>) {
    match symbol.iter().position(|&byte| byte == b'@').filter(|_| !symbol.starts_with(b"flan.")) {
        Some(at) => (&symbol[..at], Some(&symbol[at + 1..])),
        None => (symbol, None),
    }
}

/// Opens a system library on first use: it is beside the C library that this process runs on.
fn system_library(index: usize) -> Result<&'static SharedLibrary, LinkError> {
    static OPENED: [OnceLock<SharedLibrary>; 3] = [const { OnceLock::new() }; 3];
    if let Some(library) = OPENED[index].get() {
        return Ok(library);
    }
    let library =
        SharedLibrary::open(&search::c_library_directory().join(SYSTEM_LIBRARIES[index]))?;
    Ok(OPENED[index].get_or_init(|| library))
}
