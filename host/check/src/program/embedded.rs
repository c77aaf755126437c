//! `(embed "path")`. A file is read each time that its form is checked, and its path is a name that the
//! form has looked up. So a save of it outdates code as a new value of a constant does.

use flan_syntax::{Form, Name, Source};

use super::{Batch, DefId, Dependency, Importer, Key, ModuleId, Program};
use crate::checker::{Checked, Checker};

/// Reads the files that a program embeds.
pub trait Embedder: Send + Sync {
    /// `path` is as it is written in `from`. Gives what the file is known by, even if it cannot be read.
    /// The error is a sentence for the user.
    fn embed(&self, from: &Source, path: &str) -> (String, Result<Vec<u8>, String>);
}

fn key(file: &str) -> Key {
    (ModuleId::MAIN, Name::new(&format!("the file {file}")))
}

impl Program {
    pub fn with_embedder(self, embedder: Box<dyn Embedder>) -> Self {
        Self { embedder: Some(embedder), ..self }
    }

    /// Outdates all that holds the bytes of these files. Also gives the definitions that embed them.
    pub fn embed_again(
        &mut self,
        files: &[String],
        importer: &dyn Importer,
    ) -> (Batch, Vec<DefId>) {
        let (mut batch, mut embedding) = (Batch::default(), Vec::new());
        for file in files {
            embedding.extend(self.dependants(key(file), Dependency::Interface, u64::MAX));
            self.outdate_lookups(key(file), &mut batch);
        }
        self.settle(&mut batch, importer);
        embedding.sort_unstable();
        embedding.dedup();
        (batch, embedding)
    }
}

impl<'a> Checker<'a> {
    /// The bytes that an `embed` stands for.
    pub(crate) fn embedded(&mut self, form: &'a Form<'a>) -> Checked<&'a [u8]> {
        const USAGE: &str = r#"(embed "path"), with a string literal"#;
        let Some([_, path]) = form.list() else { return Err(self.malformed(form, USAGE)) };
        let path = self.expanded(path)?;
        let Some(text) = path.string() else { return Err(self.malformed(form, USAGE)) };
        let Some(embedder) = &self.program.embedder else {
            return Err(self.error(
                form.span,
                "nothing can be embedded here",
                "write the text out",
            ));
        };
        // A path that a macro has put together is its caller's.
        let from = self.program.source(self.site(path.span).file());
        let from = from.unwrap_or(self.definition.source());
        let (file, bytes) = embedder.embed(from, &String::from_utf8_lossy(text));
        self.depend(key(&file), Dependency::Interface);
        match bytes {
            Ok(bytes) => Ok(self.arena.alloc_slice_copy(&bytes)),
            Err(why) => {
                Err(self.error(path.span, why, "a path is relative to the file that has it"))
            }
        }
    }
}
