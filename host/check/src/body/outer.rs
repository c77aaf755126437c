//! An expression that can use locals which are not its own: those of a frame that is stopped or waiting,
//! and the values of earlier expressions.

use flan_syntax::{Form, Kind, Name, Span};

use super::Want;
use crate::Type;
use crate::checker::{Checked, Checker, Reported};
use crate::tree::{Expr, ExprKind, LocalId, Node};
use crate::walk::for_each_descendant;

/// A larger value is left in its place, since the stack may have no room for a copy.
const MAX_COPIED_BYTES: u32 = 1024;

#[derive(Default)]
pub struct Surroundings {
    /// Outermost first.
    pub locals: Vec<OuterLocal>,
    /// The types for a generic's variables.
    pub variables: Vec<(Name, Type)>,
}

pub struct OuterLocal {
    pub name: Name,
    pub ty: Type,
    pub source: OuterSource,
    pub limit: Option<Limit>,
}

/// Where an outer local's value is.
pub enum OuterSource {
    Address(u64),
    /// The runtime is asked for the address of a watch's local with this index.
    Watched(usize),
    Bytes(Vec<u8>),
}

/// What cannot be done with an outer local.
#[derive(Clone)]
pub enum Limit {
    /// It is read-only by the language's own rules.
    ReadOnly,
    Unwritable(Refusal),
    Unusable(Refusal),
}

#[derive(Clone)]
pub struct Refusal {
    pub message: String,
    pub hint: String,
}

impl<'a> Checker<'a> {
    /// Checks a whole expression. Its first locals are the outer ones.
    pub(super) fn surrounded(
        &mut self,
        form: &'a Form<'a>,
        outer: &'a Surroundings,
    ) -> Checked<Node<'a>> {
        let span = form.span;
        self.variables.clone_from(&outer.variables);
        for OuterLocal { name, ty, limit, .. } in &outer.locals {
            let local =
                self.bind(&Form { span: span.position.into(), kind: Kind::Symbol(*name) }, *ty);
            self.body.locals[local.index()].writable = limit.is_none() && !ty.is_closure();
            self.body.limits.extend(limit.as_ref().map(|limit| (local, limit)));
        }
        let value = self.infer(form, Want::Any)?;
        let mut is_mentioned = vec![false; outer.locals.len()];
        for_each_descendant(value, &mut |node| {
            if let ExprKind::Local(local) = node.kind
                && let Some(mention) = is_mentioned.get_mut(local.index())
            {
                *mention = true;
            }
        });

        let mut statements = Vec::new();
        for (local, id) in outer.locals.iter().zip(0..).filter(|&(_, id)| is_mentioned[id as usize])
        {
            self.fetch(LocalId(id), local, span, &mut statements)?;
        }
        let is_left = value.is_place() && value.ty.size() > MAX_COPIED_BYTES;
        let last = match is_left {
            true => self.node(ExprKind::Address(value), value.ty.pointer(), span)?,
            false => value,
        };
        statements.push(last);
        let block =
            self.node(ExprKind::Block(self.arena.alloc_slice_copy(&statements)), last.ty, span)?;
        if is_left { self.node(ExprKind::Deref(block), value.ty, span) } else { Ok(block) }
    }

    /// Adds the statements that bring an outer local into scope.
    fn fetch(
        &mut self,
        id: LocalId,
        &OuterLocal { ty, ref source, .. }: &'a OuterLocal,
        span: Span,
        statements: &mut Vec<Node<'a>>,
    ) -> Checked<()> {
        // Its home is then memory, like that of any alias.
        self.body.locals[id.index()].address_taken = true;
        let address = match source {
            &OuterSource::Address(address) => {
                self.node(ExprKind::Bits(address), ty.pointer(), span)?
            }
            &OuterSource::Watched(index) => {
                let found = self.temporary(ty.pointer());
                let place = self.zeroed_in_memory(found, span, statements)?;
                let arguments = [self.word(index as u64, span)?, self.address_of(place)?];
                statements.push(self.agent_call("flan_dev_watched_local", &arguments, span)?);
                place
            }
            OuterSource::Bytes(bytes) => {
                let place = self.zeroed_in_memory(id, span, statements)?;
                let from = self.node(ExprKind::Str(bytes), Type::U8.pointer(), span)?;
                let arguments =
                    [self.address_of(place)?, from, self.word(bytes.len() as u64, span)?];
                statements.push(self.agent_call("memcpy", &arguments, span)?);
                return Ok(());
            }
        };
        statements.push(self.node(ExprKind::Alias(id, address), Type::UNIT, span)?);
        Ok(())
    }

    fn zeroed_in_memory(
        &mut self,
        id: LocalId,
        span: Span,
        statements: &mut Vec<Node<'a>>,
    ) -> Checked<Node<'a>> {
        let local = &mut self.body.locals[id.index()];
        local.address_taken = true;
        let ty = local.ty;
        let zero = self.node(ExprKind::Zero, ty, span)?;
        statements.push(self.node(ExprKind::Let(id, zero), Type::UNIT, span)?);
        self.node(ExprKind::Local(id), ty, span)
    }

    /// Refuses any use of an outer local whose value cannot be had.
    #[inline]
    pub(super) fn require_usable(&mut self, local: LocalId, span: Span) -> Checked<()> {
        match self.body.limits.get(&local) {
            Some(&Limit::Unusable(Refusal { message, hint })) => {
                Err(self.error(span, message, hint.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Says why a place in an outer local cannot be written, if that is not the language's doing.
    pub(super) fn refuse_outer_write(&mut self, root: &Expr<'_>, span: Span) -> Option<Reported> {
        let ExprKind::Local(local) = root.kind else { return None };
        let &Limit::Unwritable(Refusal { message, hint }) = self.body.limits.get(&local)? else {
            return None;
        };
        Some(self.error(span, message, hint.clone()))
    }
}
