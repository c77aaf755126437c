//! Takes the guards of the edge out of a whole program, where they can do nothing.
//!
//! C can call a Fn, or make one, only if a value of its type reaches C or passes through a pun. And
//! a callback needs no visit if nothing in it can read the chain, as in most comparisons. Both are
//! known only once every body has been lowered, so guards are always made, and removed here.

use std::ops::Range;

use flan_check::{Type, TypeKind};
use flan_optimize::Body;
use flan_plugin_api::ir::{self, Callee, Function, Inst, Op, Opcode, SymbolId, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::emit::Lowerer;
use crate::{Key, Lowering, Scratch, Target};

/// A callback that calls more functions than this is taken to need its visit, which keeps the search
/// short. The visit is then a small part of its time.
const MOST_CALLEES: usize = 32;
/// The bytes of slots that each of them may have.
const SMALL_FRAME: u64 = 1024;

/// What has been noted in the whole program.
#[derive(Default)]
pub(crate) struct Crossings {
    /// The types of values that go to C, come from it, or are punned.
    shared: boxcar::Vec<Type>,
    calls: boxcar::Vec<GuardedCall>,
    /// Whether it has been found that no code calls C, which then has no frames of ours to jump over.
    never_calls_c: bool,
}

/// A call of a Fn.
struct GuardedCall {
    function: SymbolId,
    ty: Type,
    /// The instructions before the call and after it. No others use their values.
    guards: [Range<u32>; 2],
}

impl Lowerer<'_, '_> {
    fn notes_crossings(&self) -> bool {
        matches!(self.lowering.target, Target::Program) && self.lowering.shares_fns_with_c()
    }

    /// Notes that C may see a value of this type, or have made it.
    pub fn note_shared(&mut self, ty: Type) {
        if !ty.is_number() && ty.size() >= 8 && !self.in_prelude() && self.notes_crossings() {
            self.lowering.symbols.crossings.shared.push(ty);
        }
    }

    pub(super) fn note_guarded_call(&mut self, ty: Type, guards: [Range<u32>; 2]) {
        if self.notes_crossings() {
            let function = self.current.symbol;
            self.lowering.symbols.crossings.calls.push(GuardedCall { function, ty, guards });
        }
    }
}

impl Lowering<'_> {
    /// Every body must have been lowered.
    pub fn remove_needless_guards(&mut self) {
        if !self.shares_fns_with_c() {
            return;
        }
        let Crossings { shared, calls, .. } = std::mem::take(&mut self.symbols.crossings);
        let shared = reachable(shared.into_iter().collect());

        self.symbols.crossings.never_calls_c =
            !self.program.declares_c() && calls.iter().all(|(_, call)| !shared.contains(&call.ty));

        let mut needless: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for call in calls.into_iter().filter(|call| !shared.contains(&call.ty)) {
            needless.entry(call.function).or_default().extend(call.guards);
        }
        for (symbol, guards) in needless {
            if let Some(body) = self.symbols.body_mut(symbol) {
                let mut function = body.lowered();
                guards.into_iter().flatten().for_each(|index| blank(&mut function, Value(index)));
                *body = Body::new(&function, body.is_library());
            }
        }

        let plain = self.symbols.iter().filter_map(|(entry, symbol)| match symbol.key {
            Key::Entry(target, ty) if !shared.contains(&ty) || self.ignores_chain(target) => {
                Some((entry, target, ty))
            }
            _ => None,
        });
        let plain: Vec<_> = plain.collect();
        plain.iter().for_each(|&(entry, ..)| self.symbols.undefine(entry));
        let mut scratch = Scratch::default();
        let mut lowerer = Lowerer::new(self, &mut scratch, None, &[]);
        for (entry, target, ty) in plain {
            lowerer.define_entry(entry, target, ty, false);
        }
        lowerer.define_derived();
    }

    /// Whether a call of this body by C must be a visit. The needless guards must have been removed.
    pub(crate) fn export_needs_visit(&self, body: SymbolId) -> bool {
        !self.symbols.crossings.never_calls_c && !self.ignores_chain(body)
    }

    /// Whether a function only computes: it reaches no check, and neither the runtime nor C. It may
    /// fault, but that ends a plain build with no look at the chain. It must not be likely to overflow
    /// the stack, since a visit is what readies a thread of C's to report that.
    fn ignores_chain(&self, function: SymbolId) -> bool {
        let (mut found, mut next) = (vec![function], 0);
        while let Some(&symbol) = found.get(next) {
            let Some(function) = self.symbols.body(symbol).map(Body::lowered) else { return false };
            if function.slots.iter().map(|slot| u64::from(slot.size)).sum::<u64>() > SMALL_FRAME {
                return false;
            }
            for index in 0..function.insts.len() as u32 {
                match function.op(Value(index)) {
                    Op::Call(call) => match call.callee {
                        // Every recursion has a call of a function that has been searched.
                        Callee::Symbol(callee) if found[..=next].contains(&callee) => return false,
                        Callee::Symbol(callee) if found.contains(&callee) => {}
                        Callee::Symbol(callee) if found.len() <= MOST_CALLEES => found.push(callee),
                        _ => return false,
                    },
                    Op::FailIf { .. } | Op::CallIf { .. } => return false,
                    _ => {}
                }
            }
            next += 1;
        }
        true
    }
}

/// These types, and those of all that their values hold, point to, take or give.
fn reachable(mut waiting: Vec<Type>) -> FxHashSet<Type> {
    let mut found = FxHashSet::default();
    while let Some(ty) = waiting.pop() {
        if !found.insert(ty) {
            continue;
        }
        match (ty.kind(), ty.callable()) {
            (_, Some((parameters, result))) => waiting.extend(parameters.iter().chain([&result])),
            (TypeKind::Ptr(inner) | TypeKind::Slice(inner) | TypeKind::Array(_, inner), _) => {
                waiting.push(inner);
            }
            _ => waiting.extend(ty.member_types()),
        }
    }
    found
}

/// Makes an instruction a constant, which renumbers no value.
fn blank(function: &mut Function, value: Value) {
    let inst = &mut function.insts[value.index()];
    let ty = if inst.ty == ir::Type::VOID { ir::Type::I64 } else { inst.ty };
    *inst = Inst { opcode: Opcode::CONSTANT, ty, mode: 0, flag: 0, a: 0, b: 0, c: 0 };
}
