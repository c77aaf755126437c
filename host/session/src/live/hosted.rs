//! A live program that is a library in another's process. That host was compiled for the library's
//! header, so no change may make the header untrue.

use std::path::Path;

use flan_check::tree::Instance;
use flan_check::{Batch, Declaration, DefId, Definition, Type, TypeKind};
use flan_linker::{Filler, forwarding_object};
use flan_lower::Lowering;
use flan_runtime::agent::hosted::GO_LIVE;
use flan_syntax::{Diagnostic, Name, Position, Report};

use super::Live;
use super::installed::Update;
use crate::exports::interface::{self, Difference, Interface};
use crate::exports::{Library, Linkage, check_symbols};

const REMEDY: &str = "start `flan dev` again, and compile the host with the new header";

/// What the host has been promised.
pub(super) struct Hosted {
    exports: Vec<Promise>,
    interface: Interface,
}

/// An export as it was at the start.
struct Promise {
    symbol: Name,
    id: DefId,
    ty: Type,
}

impl Live {
    /// Writes at `output` the library that a host loads in the program's place, and holds later changes
    /// to its header. That library finds the agent through the environment's `variable`. Gives the text of
    /// the key of each export's Fn value, in the order of its table.
    pub fn write_library(&mut self, output: &Path, variable: &str) -> Result<Vec<String>, Report> {
        let library = Library { path: output, linkage: Linkage::Shared };
        self.promise(library, variable).map_err(|errors| self.program.report(errors))
    }

    fn promise(
        &mut self,
        library: Library<'_>,
        variable: &str,
    ) -> Result<Vec<String>, Vec<Diagnostic>> {
        let program = &self.program;
        library.check(program, &self.files)?;
        let exports = interface::exports(program);
        let symbols = Vec::from_iter(exports.iter().map(|export| export.symbol.text()));
        let forwarder =
            forwarding_object(&symbols, Some(Filler { function: GO_LIVE, argument: variable }));
        library.write(program, &self.files, &[forwarder], &Default::default())?;

        let lowering = self.lowering();
        let keys =
            exports.iter().map(|it| lowering.fn_key(it.definition.id.into()).to_string()).collect();
        drop(lowering);
        let promises = exports.iter().map(|export| Promise {
            symbol: export.symbol,
            id: export.definition.id,
            ty: export.signature.function_type(&[]),
        });
        let interface = Interface::new(program, &exports);
        self.hosted = Some(Hosted { exports: promises.collect(), interface });
        Ok(keys)
    }

    /// Refuses a change that breaks a promise to the host. Gives the functions that the module must make
    /// Fn values of, so that C can call them.
    pub(super) fn entries_for_host(
        &self,
        lowering: &Lowering<'_>,
        batch: &Batch,
        update: &mut Update,
    ) -> Result<Vec<Instance>, Vec<Diagnostic>> {
        let promises = self.hosted.as_ref().map_or(&[][..], |hosted| &hosted.exports);
        let is_new = |it: &&Definition| promises.iter().all(|promise| promise.id != it.id);
        let sent = batch.sent.iter().filter_map(|&id| self.program.get(id));
        let added = Vec::from_iter(sent.filter(|it| it.export.is_some()).filter(is_new));
        let mut errors = if added.is_empty() { Vec::new() } else { check_symbols(&self.program) };
        if let Some(hosted) = &self.hosted {
            errors.extend(
                promises.iter().filter_map(|promise| self.breach(promise, &hosted.interface)),
            );
            let is_fresh = |it: &&&Definition| {
                self.program.replaced().get(&it.id).is_some_and(Option::is_none)
            };
            update.notes.extend(added.iter().filter(is_fresh).map(|it| {
                format!(
                    "the host cannot call the new export `{}` until `flan dev` is started again",
                    it.name
                )
            }));
        }
        if !errors.is_empty() {
            errors.dedup_by_key(|error| error.position);
            return Err(errors);
        }
        let exports = if update.is_program { self.program.exports() } else { Vec::new() };
        let exports = Vec::from_iter(exports.iter().map(|(_, it)| Instance::from(it.id)));
        exports.iter().for_each(|&export| _ = self.note_named_entry(lowering, export, update));
        Ok(exports)
    }

    fn breach(
        &self,
        &Promise { symbol, id, ty }: &Promise,
        interface: &Interface,
    ) -> Option<Diagnostic> {
        let program = &self.program;
        let at = |definition: Option<&Definition>, message: String, hint: &str| {
            let position = definition.map_or(Position::NONE, |it| it.position);
            let error = Diagnostic::new(position, message).with_hint(hint);
            Some(Diagnostic { source: definition.map(|it| it.source().clone()), ..error })
        };
        let export = program.get(id).filter(|it| it.export == Some(symbol));
        let Some(Ok(Declaration::Function(signature))) = export.map(|it| program.declaration(it))
        else {
            let heir = program.exports().into_iter().find(|(other, _)| *other == symbol);
            return match heir {
                Some((_, heir)) => {
                    let message = format!(
                        "the export `{symbol}` cannot become another function while its host runs"
                    );
                    at(Some(heir), message, "to rename it, change nothing else of it in that save")
                }
                None => {
                    let message = format!(
                        "the export `{symbol}` cannot be removed, since the host may call it"
                    );
                    at(program.get(id), message, REMEDY)
                }
            };
        };
        let now = Some(signature.function_type(&[])).filter(|&now| program.lay_out(now))?;
        match interface.difference(ty, now)? {
            Difference::Signature => {
                let message = format!(
                    "the signature of the export `{symbol}` cannot change, since the host was compiled for {ty}"
                );
                at(export, message, REMEDY)
            }
            Difference::Layout(shown) => {
                let message = format!(
                    "the layout of {shown} cannot change, since the header shows it to the host, for the export `{symbol}`"
                );
                let TypeKind::Nominal(nominal, _) = shown.kind() else {
                    unreachable!("only those are shown")
                };
                at(program.get(nominal.definition).or(export), message, REMEDY)
            }
        }
    }
}
