//! The data that goes with heap frames: a `Routine` for each kind of frame, and the `Leads` by which the
//! runtime gets from a function value to its resumable form.

use std::mem::offset_of;
use std::sync::{Mutex, MutexGuard};

use flan_check::tree::{Callback, Instance};
use flan_check::{DefId, Type};
use flan_plugin_api::ir::{Data, Relocation, SymbolId};
use flan_runtime::abi::resumable::{Lead, LeadKind, Leads, Routine};
use flan_runtime::agent::frame_abi::encode;
use flan_runtime::agent::resumable_abi::{self, Description, Part, Renewal, Word};
use flan_runtime::agent::waiting_abi::{Kept, LocalRole};
use rustc_hash::FxHashMap;

use super::handles::starting_values;
use super::homes::ResumableFrame;
use crate::emit::Lowerer;
use crate::waiting::stem;
use crate::{Content, Key, Lowering};

/// What has been noted in one image.
#[derive(Default)]
pub(crate) struct Routines {
    /// For a whole program: see [`Lowering::yielders`] and [`Lowering::value_callers`].
    pub(super) yielders: boxcar::Vec<DefId>,
    pub(super) value_callers: boxcar::Vec<DefId>,
    /// The code of each Fn and Callback, by the function that it is written in and its number there.
    stored_code: Mutex<FxHashMap<(SymbolId, u32), SymbolId>>,
    /// A live module's routines, which wait for its `fn`s and callbacks to be given their keys.
    pending: Mutex<Vec<PendingRoutine>>,
}

struct PendingRoutine {
    code: SymbolId,
    /// The usual form of the code.
    usual: SymbolId,
    size: u32,
    description: Description,
}

impl Routines {
    pub(super) fn stored_code(&self) -> MutexGuard<'_, FxHashMap<(SymbolId, u32), SymbolId>> {
        self.stored_code.lock().expect("inserting does not panic")
    }

    fn pending(&self) -> MutexGuard<'_, Vec<PendingRoutine>> {
        self.pending.lock().expect("pushing does not panic")
    }
}

/// A [`Lead`] before it has addresses.
type PendingLead = (SymbolId, Option<SymbolId>, LeadKind);

/// Writable data that is zero but for some numbers and some addresses, each at its offset.
fn data(
    symbol: SymbolId,
    size: usize,
    numbers: impl IntoIterator<Item = (usize, u64)>,
    addresses: impl IntoIterator<Item = (usize, SymbolId)>,
) -> Content {
    let mut bytes = vec![0; size];
    for (offset, number) in numbers {
        bytes[offset..][..size_of::<u64>()].copy_from_slice(&number.to_le_bytes());
    }
    let relocation = |(offset, symbol)| Relocation { offset: offset as u32, symbol, addend: 0 };
    Content::Data(Data {
        symbol,
        size: size as u32,
        align: 8,
        writable: true,
        bytes: bytes.into(),
        relocations: addresses.into_iter().map(relocation).collect(),
    })
}

impl Lowering<'_> {
    fn define_routine(&self, code: SymbolId, size: u32, name: &str, description: Option<SymbolId>) {
        let (symbol, _) = self.symbols.intern(Key::Routine(code));
        let name = self.symbols.bytes(&[name.as_bytes(), b"\0"].concat());
        let addresses = [(offset_of!(Routine, code), code), (offset_of!(Routine, name), name)];
        let description = description.map(|it| (offset_of!(Routine, description), it));
        let (size, addresses) =
            ([(offset_of!(Routine, size), size.into())], addresses.into_iter().chain(description));
        self.symbols.define(symbol, data(symbol, size_of::<Routine>(), size, addresses));
    }

    /// The routine of the resumable form of some code, if it has one.
    fn resumable_routine(&self, code: SymbolId) -> Option<SymbolId> {
        let form = self.symbols.find(&Key::Resumable(code))?;
        self.symbols.get(form).content.get().map(|_| self.symbols.intern(Key::Routine(form)).0)
    }

    fn define_leads(&self, symbol: SymbolId, mut rows: Vec<PendingLead>) {
        rows.sort_by_cached_key(|&(code, ..)| self.name(code));
        let start = |index: usize| size_of::<Leads>() + index * size_of::<Lead>();
        let (mut numbers, mut addresses) =
            (vec![(offset_of!(Leads, count), rows.len() as u64)], Vec::new());
        for (index, &(code, target, kind)) in rows.iter().enumerate() {
            numbers.push((start(index) + offset_of!(Lead, kind), kind as u64));
            addresses.push((start(index) + offset_of!(Lead, code), code));
            addresses.extend(target.map(|it| (start(index) + offset_of!(Lead, target), it)));
        }
        self.symbols.define(symbol, data(symbol, start(rows.len()), numbers, addresses));
    }

    /// Defines a whole program's leads, if anything asks for them. Every body must have been lowered.
    pub(crate) fn define_program_leads(&self) {
        let Some(table) = self.symbols.find(&Key::Leads) else { return };
        let rows = self.symbols.iter().filter_map(|(symbol, entry)| {
            let code = match entry.key {
                Key::FnClosure(ty) => return Some(wrapper_lead(symbol, ty)),
                Key::Entry(target, _) => target,
                Key::Closure(instance, _) => self.symbols.find(&Key::Body(instance))?,
                Key::Nested(..) => symbol,
                _ => return None,
            };
            Some((symbol, Some(self.resumable_routine(code)?), LeadKind::Routine))
        });
        self.define_leads(table, rows.collect());
    }
}

fn wrapper_lead(symbol: SymbolId, ty: Type) -> PendingLead {
    (symbol, None, if ty.is_callback() { LeadKind::Callback } else { LeadKind::Fn })
}

impl<'a> Lowerer<'_, 'a> {
    /// What is known of any routine of the current definition.
    fn description(&self, part: Part) -> Description {
        let (lowering, outermost) = (self.lowering, self.outermost);
        let instance = match lowering.symbols.get(outermost).key {
            Key::Body(instance) => Some(instance),
            Key::Initialiser(id) => Some(id.into()),
            _ => None,
        };
        let is_refreshed = |it: Instance| lowering.live().refreshed.contains(&it.definition);
        Description {
            owner: instance.map(|it| lowering.instance_name(it)).unwrap_or_default(),
            part,
            name: instance.map_or(Lowering::EXPRESSION_KEY.into(), |it| lowering.shown_name(it)),
            is_library: self.in_prelude(),
            is_refreshed: self.is_live() && instance.is_some_and(is_refreshed),
            assumptions: lowering.assumptions(outermost).to_vec(),
            ..Description::default()
        }
    }

    fn add_routine(
        &mut self,
        code: SymbolId,
        usual: SymbolId,
        size: u32,
        description: Description,
    ) {
        match self.is_live() {
            true => {
                let routine = PendingRoutine { code, usual, size, description };
                self.lowering.symbols.routines.pending().push(routine);
            }
            false => self.lowering.define_routine(code, size, &description.name, None),
        }
    }

    pub(super) fn define_resumable_routine(
        &mut self,
        usual: SymbolId,
        form: SymbolId,
        frame: ResumableFrame<'a>,
        part: Part,
    ) {
        let parameters = frame.code.parameters.iter().map(|id| self.locals[id.index()].ty);
        let types = parameters.chain([frame.code.result]);
        let description = Description {
            signature: if self.is_live() {
                self.lowering.live().fingerprints.of_all(types)
            } else {
                0
            },
            places: frame.enterable.places.clone(),
            words: frame.words,
            waits: frame.waits,
            ..self.description(part)
        };
        self.add_routine(form, usual, frame.room.size(), description);
    }

    /// The words of values that a frame is made with. A whole program needs none.
    fn given_words(&mut self, values: impl Iterator<Item = (String, Type)>) -> Vec<Word> {
        let is_live = self.is_live();
        let word = |(name, ty)| Word {
            kept: Kept { is_pointed_to: true, ..Kept::new(name, None, LocalRole::Variable) },
            ty: self.type_id(ty),
            renewal: Renewal::Impossible,
        };
        values.filter(|_| is_live).map(word).collect()
    }

    pub(super) fn define_callback_routine(&mut self, code: SymbolId, callback: &Callback<'a>) {
        let (locals, types) = (self.locals, self.captured_types(callback));
        let names = callback.captures.iter().map(|id| locals[id.index()].name.map_or("", stem));
        let words = self.given_words(names.map(String::from).zip(types.iter().copied()));
        let description = Description { words, ..self.description(Part::Captures(String::new())) };
        self.add_routine(code, code, self.lay_out_values(&types).1, description);
    }

    pub(super) fn define_starter_routine(&mut self, code: SymbolId, function: Type) {
        let types = starting_values(function);
        let names = (1..).map(|number| format!("argument {number}"));
        let names = ["its function".to_owned()].into_iter().chain(names);
        let description = Description {
            owner: format!("coroutine {function:#}"),
            part: Part::Arguments,
            name: "coroutine".into(),
            is_library: true,
            words: self.given_words(names.zip(types.iter().copied())),
            ..Description::default()
        };
        self.add_routine(code, code, self.lay_out_values(&types).1, description);
    }

    /// Defines a live module's routines and leads, and returns their tables. It may ask for more slots.
    pub fn live_routines(&mut self) -> Vec<SymbolId> {
        let lowering = self.lowering;
        let mut all = std::mem::take(&mut *lowering.symbols.routines.pending());
        all.sort_by_cached_key(|routine| lowering.name(routine.code));
        let mut routines = Vec::new();
        for PendingRoutine { code, usual, size, mut description } in all {
            if let Part::Stored(key) | Part::Captures(key) = &mut description.part {
                *key = lowering.key_of_anonymous(usual);
            }
            let encoded = lowering.symbols.bytes(&encode(&description));
            lowering.define_routine(code, size, &description.name, Some(encoded));
            routines.push(self.symbol(Key::Routine(code)));
        }
        let rows = self.live_leads(!routines.is_empty());
        let mut tables = Vec::from_iter(lowering.define_table(resumable_abi::ROUTINES, &routines));
        if !rows.is_empty() {
            let leads = lowering.exported_data(resumable_abi::LEADS);
            lowering.define_leads(leads, rows);
            tables.push(leads);
        }
        tables
    }

    /// A Fn always has a lead, since its function may come to yield while this module stays as it is. Only
    /// a module that `has_routines` makes closures that a coroutine calls.
    fn live_leads(&mut self, has_routines: bool) -> Vec<PendingLead> {
        let (lowering, mut rows) = (self.lowering, Vec::new());
        for symbol in (0..lowering.symbols.count() as u32).map(SymbolId) {
            let code = match lowering.symbols.get(symbol).key {
                Key::Entry(target, _) => target,
                _ if !has_routines => continue,
                Key::FnClosure(ty) => {
                    rows.push(wrapper_lead(symbol, ty));
                    continue;
                }
                Key::Closure(instance, _) => self.symbol(Key::Body(instance)),
                Key::Body(_) | Key::Nested(..) => symbol,
                _ => continue,
            };
            rows.extend(match lowering.symbols.get(code).key {
                Key::Body(instance)
                    if code != symbol && !lowering.in_prelude(instance.definition) =>
                {
                    let cell = self.symbol(Key::Cell(instance));
                    Some(match self.slot_for(cell) {
                        Some(slot) => (symbol, Some(slot), LeadKind::CellInSlot),
                        None => (symbol, Some(cell), LeadKind::Cell),
                    })
                }
                _ => {
                    lowering.resumable_routine(code).map(|it| (symbol, Some(it), LeadKind::Routine))
                }
            });
        }
        rows
    }
}
