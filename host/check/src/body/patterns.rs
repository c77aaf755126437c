//! `match`, `if-let` and `when-let`.

use flan_syntax::{Form, Kind, Name, Span, Spelling};

use super::branches::BRANCH_DECIDES;
use super::destructure::{Binder, addressed};
use super::{Want, exhaustive};
use crate::advice::choose_from;
use crate::checker::{Checked, Checker, Reported};
use crate::names::Meaning;
use crate::tree::{ExprKind, LocalId, Node, Pattern};
use crate::{Constant, DefId, DefKind, Field, Known, Referent, Type, TypeKind};

/// The names that one arm's pattern binds.
#[derive(Default)]
struct Bound {
    /// Every name so far. The alternatives of an `or` share their locals.
    locals: Vec<(Name, LocalId)>,
    /// The names on the path through the pattern that is being checked.
    current: Vec<Name>,
}

fn is_or(form: &Form<'_>) -> bool {
    matches!(form.list(), Some([head, _, ..]) if head.is_symbol("or"))
}

/// Whether a pattern looks inside its subject.
fn has_parts(form: &Form<'_>) -> bool {
    match form.items() {
        Some([_, alternatives @ ..]) if is_or(form) => alternatives.iter().any(has_parts),
        items => items.is_some(),
    }
}

/// Whether a pattern is a list that starts with a variant of `ty`.
fn names_variant(form: &Form<'_>, ty: Type) -> bool {
    form.head().is_some_and(|head| match head.spelling() {
        Spelling::Member { member, .. } => ty.variant(member).is_some(),
        _ => ty.variant(head).is_some(),
    })
}

fn has_variant(ty: Type, name: &str) -> bool {
    ty.variant(Name::new(name)).is_some()
}

impl<'a> Checker<'a> {
    pub(super) fn match_form(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        let Some((subject, (arms @ [_, ..], []))) =
            arguments.split_first().map(|(first, rest)| (first, rest.as_chunks::<2>()))
        else {
            return Err(self.malformed(
                form,
                "(match value pattern result ...); group several forms with `do`",
            ));
        };
        let mut subject = self.infer(subject, Want::Any)?;
        if subject.ty == Type::NEVER {
            return Ok(subject);
        }
        let asks_for_nil = || arms.iter().any(|[pattern, _]| pattern.is_symbol("nil"));
        let takes_apart = || arms.iter().any(|[pattern, _]| has_parts(pattern));
        let is_looked_into =
            |to: Type| !to.variants().is_empty() || to.is_aggregate() && takes_apart();
        if subject.ty.pointee().is_some_and(is_looked_into) && !asks_for_nil() {
            subject = self.through_pointer(subject)?;
        }
        self.storable(subject.ty, form.span)?;
        let (mut patterns, mut failure) = (vec![Pattern::Any; arms.len()], None);
        let (results, ty) = self.arms(arms, want, |checker, index, want| {
            checker.scoped(|checker| {
                match checker.pattern(&arms[index][0], subject.ty, &mut Bound::default()) {
                    Ok(pattern) => {
                        patterns[index] = pattern;
                        checker.clause(&arms[index][1], want)
                    }
                    Err(reported) => {
                        failure = Some(reported);
                        checker.invalid()
                    }
                }
            })
        });
        failure.map_or(Ok(()), Err)?;
        if patterns.iter().any(Pattern::takes_address) {
            self.point_into(subject, arguments[0].span)?;
        }
        self.check_coverage(&patterns, subject.ty, arms, form.span);
        let stray = self.stray_value_arm(subject.ty, &patterns, form.span)?;
        let arms: Vec<_> = patterns.into_iter().zip(results.iter().copied()).chain(stray).collect();
        self.node(ExprKind::Match(subject, self.arena.alloc_slice_copy(&arms)), ty, form.span)
    }

    fn check_coverage(
        &mut self,
        patterns: &[Pattern<'a>],
        ty: Type,
        arms: &[[Form<'_>; 2]],
        span: Span,
    ) {
        let coverage = exhaustive::coverage(patterns, ty);
        if let Some(missing) = coverage.missing {
            let message = format!("this `match` does not cover {missing}");
            self.error(span, message, "add an arm for it, or a last arm `_` for everything else");
        }
        let catch_all = patterns.iter().position(Pattern::is_wild);
        // A macro cannot know whether the patterns that it was given leave anything for its `_`.
        let is_written =
            |pattern: &Form<'_>| pattern.span.expansion == 0 || !pattern.is_symbol("_");
        let Some(arm) = coverage.unreachable.into_iter().find(|&arm| is_written(&arms[arm][0]))
        else {
            return;
        };
        let error = self.diagnostic(arms[arm][0].span, "this arm can never be reached");
        let error = match catch_all
            .filter(|&earlier| earlier < arm)
            .map(|earlier| &arms[earlier][0])
        {
            Some(name) if !name.is_symbol("_") && name.keyword().is_none() => error
                .with_note(self.site(name.span), format!("`{name}` matches anything, and binds it"))
                .with_hint(
                    "only a `defconst`'s name matches its value; compare with a variable by `cond` \
                     and `=`",
                ),
            Some(any) => error
                .with_note(self.site(any.span), "this matches anything")
                .with_hint("make `_` the last arm"),
            None => {
                error.with_hint("earlier arms match all that it does: remove it, or move it up")
            }
        };
        self.report(error);
    }

    /// An arm that signals an error for a numbered enum that holds none of its variants.
    fn stray_value_arm(
        &mut self,
        ty: Type,
        patterns: &[Pattern<'a>],
        span: Span,
    ) -> Checked<Option<(Pattern<'a>, Node<'a>)>> {
        if !ty.is_numbered() || patterns.last().is_some_and(Pattern::is_wild) {
            return Ok(None);
        }
        let condition =
            self.assertion_failure(&format!("no variant of {ty} has this value"), span)?;
        Ok(Some((Pattern::Any, self.node(ExprKind::Error(condition), Type::NEVER, span)?)))
    }

    fn pattern(&mut self, form: &'a Form<'a>, ty: Type, bound: &mut Bound) -> Checked<Pattern<'a>> {
        match (form.kind, ty.kind()) {
            (Kind::Keyword(name), _) if name.text() == "else" => Ok(Pattern::Any),
            (_, TypeKind::Ptr(to)) if self.looks_into(form, to)? => {
                let pointee = Field::new(Name::new("_"), to, 0);
                let pattern = self.pattern(form, to, bound)?;
                Ok(Pattern::Pointee(self.arena.alloc(pointee), self.arena.alloc(pattern)))
            }
            (Kind::Int(value), TypeKind::Int(integer)) => {
                self.integer_literal(value.value(), form.span, Want::Like(ty))?;
                Ok(Pattern::Bits(integer.wrap(value.value())))
            }
            (Kind::Str(text), TypeKind::String) => Ok(Pattern::Str(text)),
            (Kind::Symbol(name), kind) => match (name.text(), kind) {
                ("_", _) => Ok(Pattern::Any),
                ("true" | "false", TypeKind::Bool) => {
                    Ok(Pattern::Bits((name.text() == "true").into()))
                }
                ("nil", TypeKind::Ptr(_) | TypeKind::Fn(..) | TypeKind::Callback(..)) => {
                    Ok(Pattern::Bits(0))
                }
                ("true" | "false" | "nil", _) => Err(self.cannot_match(form, ty)),
                _ if name.spelling() == Spelling::Variable && ty == Type::I64 => {
                    match self.size_variable(name, form.span)?.kind {
                        ExprKind::Bits(size) => Ok(Pattern::Bits(size)),
                        _ => unreachable!("a size is a number"),
                    }
                }
                _ if ty.variant(name).is_some() => self.variant_pattern(form, name, &[], ty, bound),
                _ if let Some(id) = self.constant_named(name, form.span)? => {
                    self.constant_pattern(form, id, ty)
                }
                _ if name.is_capitalised() || name.spelling() != Spelling::Plain => {
                    self.variant_pattern(form, name, &[], ty, bound)
                }
                _ => self.pattern_local(form, ty, bound).map(Pattern::Bind),
            },
            _ if let Some(name) = addressed(form).filter(|_| !has_variant(ty, "addr")) => {
                if name.is_symbol("_") {
                    return Ok(Pattern::Any);
                }
                self.complete(ty.pointer(), form.span)?;
                self.pattern_local(name, ty.pointer(), bound).map(Pattern::Address)
            }
            (Kind::List([_, alternatives @ ..]), _) if is_or(form) => {
                self.nested(form.span, |checker| checker.or_pattern(alternatives, ty, bound))
            }
            _ if let Some((fields, forms)) = self.parts_pattern(form, ty)? => self
                .nested(form.span, |checker| checker.field_patterns(fields, forms, bound))
                .map(|patterns| Pattern::Parts(fields, patterns)),
            (Kind::List([Form { kind: Kind::Symbol(name), .. }, fields @ ..]), _) => self
                .nested(form.span, |checker| {
                    checker.variant_pattern(form, *name, fields, ty, bound)
                }),
            _ => Err(self.cannot_match(form, ty)),
        }
    }

    /// Whether a pattern for a pointer is about the `pointee`.
    fn looks_into(&mut self, form: &Form<'_>, pointee: Type) -> Checked<bool> {
        Ok(match form.kind {
            _ if !pointee.is_aggregate() || is_or(form) || addressed(form).is_some() => false,
            Kind::Symbol(name) => match name.spelling() {
                Spelling::Member { .. } => true,
                _ if !name.is_capitalised() || pointee.variants().is_empty() => false,
                _ => self.constant_named(name, form.span)?.is_none(),
            },
            _ => form.items().is_some(),
        })
    }

    fn cannot_match(&mut self, form: &Form<'_>, ty: Type) -> Reported {
        let variants = ty.variants().iter().map(|variant| variant.name);
        let hint = match form.keyword().filter(|_| !ty.variants().is_empty()) {
            Some(name) => choose_from(Name::new(&format!(":{name}")), "variants", variants),
            None => "a pattern is a variant, an integer, a string, a bool, a constant, a \
                     lower-case name, (addr name), [a b ...], `_` or (or ...)"
                .into(),
        };
        self.error(form.span, format!("the pattern `{form}` cannot match {ty}"), hint)
    }

    /// The constant that a name in a pattern means. A macro's own names never mean its caller's.
    fn constant_named(&mut self, name: Name, span: Span) -> Checked<Option<DefId>> {
        let is_name = matches!(name.spelling(), Spelling::Plain | Spelling::Qualified { .. });
        if !is_name || self.find_local(name, span)?.is_some() {
            return Ok(None);
        }
        Ok(match self.meaning_at_home(name, span)? {
            Some(Meaning::Definition(found)) if found.kind == DefKind::Constant => Some(found.id),
            _ => None,
        })
    }

    fn constant_pattern(
        &mut self,
        form: &'a Form<'a>,
        id: DefId,
        ty: Type,
    ) -> Checked<Pattern<'a>> {
        let want = if ty.integer().is_some() { Want::Like(ty) } else { Want::Any };
        let found = self.infer(form, want)?.ty;
        if found != ty {
            let error = self
                .diagnostic(
                    form.span,
                    format!("the constant `{form}` is {found}, so it cannot match {ty}"),
                )
                .with_note(self.program.definition(id).position, "it is defined here")
                .with_hint("give both one type; to bind what is matched, choose another name");
            return Err(self.report(error));
        }
        if let Some(pattern) = self.value_of(id)?.and_then(|value| self.value_pattern(value, 0, ty))
        {
            return Ok(pattern);
        }
        self.require_comparable(ty, form.span)?;
        self.note_use(id.into(), form.span);
        self.node(ExprKind::Global(id), ty, form.span).map(Pattern::Equal)
    }

    /// The pattern that spells out part of a constant, if there is one.
    fn value_pattern(&self, value: &'a Constant, offset: u32, ty: Type) -> Option<Pattern<'a>> {
        if ty == Type::STRING {
            return match value.addresses.iter().find(|(at, _)| *at == offset) {
                Some((_, Referent::Text(text))) => Some(Pattern::Str(text)),
                _ => Some(Pattern::Str(b"")),
            };
        }
        if ty.variants().is_empty() {
            let is_whole = ty.integer().is_some() || ty == Type::BOOL;
            return is_whole.then(|| Pattern::Bits(value.bits(offset, ty)));
        }
        let tag = value.bits(offset, ty.tag_type());
        let variant = ty.variants().iter().find(|variant| variant.tag == tag)?;
        let fields = variant.fields.iter();
        let fields = fields.map(|field| self.value_pattern(value, offset + field.offset, field.ty));
        let fields = fields.collect::<Option<Vec<_>>>()?;
        Some(Pattern::Variant(variant, self.arena.alloc_slice_copy(&fields)))
    }

    fn pattern_local(&mut self, form: &Form<'_>, ty: Type, bound: &mut Bound) -> Checked<LocalId> {
        let name = self.binding_name(form)?;
        self.note_bound(name, form.span, &mut bound.current)?;
        let Some(&(_, local)) = bound.locals.iter().find(|(known, _)| *known == name) else {
            let local = self.bind(form, ty);
            bound.locals.push((name, local));
            return Ok(local);
        };
        match self.body.locals[local.index()].ty {
            earlier if earlier == ty => self.local(local, form.span).map(|_| local),
            earlier => {
                let message =
                    format!("`{name}` is {ty} here, but {earlier} in another alternative");
                Err(self.error(form.span, message, "give each alternative an arm of its own"))
            }
        }
    }

    fn or_pattern(
        &mut self,
        forms: &'a [Form<'a>],
        ty: Type,
        bound: &mut Bound,
    ) -> Checked<Pattern<'a>> {
        let (outer, mut first_names, mut patterns) = (bound.current.len(), None, Vec::new());
        for form in forms {
            bound.current.truncate(outer);
            patterns.push(self.pattern(form, ty, bound)?);
            let names = &bound.current[outer..];
            let first: &Vec<_> = first_names.get_or_insert_with(|| names.to_vec());
            if let Some(odd) = first
                .iter()
                .chain(names)
                .find(|name| !first.contains(name) || !names.contains(name))
            {
                let message = format!("`{odd}` is not bound by every alternative");
                return Err(self.error(
                    form.span,
                    message,
                    "bind the same names in each, or write `_`",
                ));
            }
        }
        Ok(Pattern::Or(self.arena.alloc_slice_copy(&patterns)))
    }

    fn variant_pattern(
        &mut self,
        form: &Form<'_>,
        written: Name,
        fields: &'a [Form<'a>],
        ty: Type,
        bound: &mut Bound,
    ) -> Checked<Pattern<'a>> {
        if ty.variants().is_empty() {
            return Err(self.cannot_match(form, ty));
        }
        let head = form.list().map_or(form.span, |items| items[0].span);
        let name = match (written.spelling(), ty.kind()) {
            (Spelling::Member { base, member }, TypeKind::Nominal(nominal, _))
                if self
                    .variant_named(base, member, head)?
                    .is_some_and(|of| of.id == nominal.definition) =>
            {
                member
            }
            _ => written,
        };
        let Some(variant) = ty.variant(name) else {
            let hint =
                choose_from(name, "variants", ty.variants().iter().map(|variant| variant.name));
            return Err(self.error(form.span, format!("{ty} has no variant `{name}`"), hint));
        };
        if name == written {
            self.observe_member(ty, name, || head, None);
        }
        let fields = self.in_field_order(fields, ty, &variant.fields)?;
        if fields.len() != variant.fields.len() {
            let names: String =
                variant.fields.iter().map(|field| format!(" {}", field.name)).collect();
            let message =
                format!("`{name}` has {} field(s), not {}", variant.fields.len(), fields.len());
            return Err(self.error(form.span, message, format!("write ({name}{names})")));
        }
        Ok(Pattern::Variant(variant, self.field_patterns(&variant.fields, fields, bound)?))
    }

    fn field_patterns(
        &mut self,
        fields: &[Field],
        forms: &'a [Form<'a>],
        bound: &mut Bound,
    ) -> Checked<&'a [Pattern<'a>]> {
        let patterns =
            forms.iter().zip(fields).map(|(form, field)| self.pattern(form, field.ty, bound));
        let patterns = patterns.collect::<Checked<smallvec::SmallVec<[_; 4]>>>()?;
        Ok(self.arena.alloc_slice_copy(&patterns))
    }

    /// The subject of an `if-let` or its like: an Option, unless the pattern names a variant.
    pub(super) fn option(&mut self, pattern: &Form<'_>, form: &'a Form<'a>) -> Node<'a> {
        let mut node = self.expr(form, Want::Any);
        if node.ty.pointee().is_some_and(|to| !to.variants().is_empty()) {
            node = self.through_pointer(node).unwrap_or_else(|_| self.invalid());
        }
        if node.ty.known() == Some(Known::Option)
            || node.ty.is_absent()
            || names_variant(pattern, node.ty)
        {
            return node;
        }
        self.error(
            form.span,
            format!("expected an Option, found {}", node.ty),
            "use `let`; or for an enum, a variant's pattern, as in (if-let [(Circle r) shape] ...)",
        );
        self.invalid()
    }

    /// Binds a name or a pattern to what an Option holds. Also gives the `Let`s that a pattern needs.
    pub(super) fn some_pattern(
        &mut self,
        form: &'a Form<'a>,
        option: Node<'a>,
    ) -> (Pattern<'a>, Vec<Node<'a>>) {
        if names_variant(form, option.ty) {
            let pattern = self.pattern(form, option.ty, &mut Bound::default());
            let pattern = pattern.unwrap_or(Pattern::Any);
            if pattern.takes_address() {
                self.point_into(option, option.position.into()).ok();
            }
            return (pattern, Vec::new());
        }
        let [_, some] = option.ty.variants() else {
            return (Pattern::Bind(self.binder(form, option.ty).local), Vec::new());
        };
        let Binder { local, by_address, unpacking } = self.binder(form, some.fields[0].ty);
        let payload = match by_address && self.point_into(option, option.position.into()).is_ok() {
            true => Pattern::Address(local),
            false => Pattern::Bind(local),
        };
        (Pattern::Variant(some, self.arena.alloc([payload])), unpacking)
    }

    pub(super) fn if_let(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        is_if: bool,
        want: Want,
    ) -> Checked<Node<'a>> {
        let (name, option, forms) = match arguments {
            [Form { kind: Kind::Vector([name, option]), .. }, forms @ ..]
                if !is_if || matches!(forms.len(), 1 | 2) =>
            {
                (name, option, forms)
            }
            _ if is_if => return Err(self.malformed(form, "(if-let [name option] then else)")),
            _ => return Err(self.malformed(form, "(when-let [name option] body...)")),
        };
        let (branches, want) = match forms {
            [_, _] if is_if => ([&forms[..1], &forms[1..]], want),
            _ => ([forms, &[]], Want::Unused),
        };
        let (option, mut some) = (self.option(name, option), Pattern::Any);
        let (results, ty) = self.agreeing(
            2,
            want,
            BRANCH_DECIDES,
            |index| branches[index].last(),
            |checker, index, want| {
                checker.scoped(|checker| {
                    let mut unpacking = Vec::new();
                    if index == 0 {
                        (some, unpacking) = checker.some_pattern(name, option);
                    }
                    let body = checker.body_of(branches[index], want, form.span);
                    checker.after_unpacking(unpacking, body)
                })
            },
        );
        let arms = self.arena.alloc([(some, results[0]), (Pattern::Any, results[1])]);
        self.node(ExprKind::Match(option, arms), ty, form.span)
    }
}
