//! Code that follows the shape of a type: `each-field`, `each-variant`, `type-case` and the names of
//! types and variants. All of it is unrolled or chosen here, so lowering sees ordinary code.

use std::cell::Cell;

use flan_syntax::{Form, Kind, Name, Span};

use super::{Reason, Want};
use crate::checker::{Checked, Checker, Reported};
use crate::program::rewritten;
use crate::tree::{Expr, ExprKind, LoopKind, Node, Pattern};
use crate::type_patterns::Fit;
use crate::{Field, Known, Shape, Type, TypeKind, Variant};

/// The parts of `(each-field :label [name value subject] body...)`, or of an `each-variant`.
#[derive(Clone, Copy)]
struct Visit<'a> {
    label: Option<Name>,
    name: Option<&'a Form<'a>>,
    /// Each `value` with its `subject`.
    pairs: &'a [[Form<'a>; 2]],
    body: &'a [Form<'a>],
    span: Span,
}

/// An arm of `type-case`, and the type variables that are in scope there.
pub(super) type ChosenArm<'a> = (&'a Form<'a>, Vec<(Name, Type)>);

/// Whether a type's fields are for users to see.
fn is_open_struct(ty: Type) -> bool {
    matches!(ty.shape(), Shape::Struct(_)) && (ty.known().is_none() || ty.is_simd())
}

impl<'a> Checker<'a> {
    fn visit(&mut self, form: &'a Form<'a>, usage: &str) -> Checked<Visit<'a>> {
        let arguments = &form.list().expect("it is a list")[1..];
        let label = arguments.first().and_then(Form::keyword);
        match &arguments[usize::from(label.is_some())..] {
            [Form { kind: Kind::Vector(items @ [_, _, ..]), .. }, body @ ..] => {
                let (name, pairs) = items.as_rchunks();
                Ok(Visit { label, name: name.first(), pairs, body, span: form.span })
            }
            _ => Err(self.malformed(form, usage)),
        }
    }

    pub(super) fn each_field(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let visit = self.visit(form, "(each-field [name value struct] body...)")?;
        let (span, mut statements, mut subjects) = (form.span, Vec::new(), Vec::<Node<'a>>::new());
        for [_, subject] in visit.pairs {
            let first = subjects.first().map(|first| first.ty);
            let node = self.infer(subject, first.map_or(Want::Any, Want::Like))?;
            let node = self.through_pointer(node)?;
            if node.ty.is_absent() {
                return Ok(node);
            }
            self.require_fields(node, first, subject.span)?;
            subjects.push(self.fixed_place(node, &mut statements)?);
        }
        let (subject, ty) = (subjects[0], subjects[0].ty);
        let visited = match ty.variants() {
            _ if matches!(ty.kind(), TypeKind::Variable(_)) => self.explore_visit(visit, ty)?,
            [] => self.visit_fields(visit, &subjects, ty.fields())?,
            variants => {
                // Outside memory, the fields of different variants share registers.
                self.take_address(subject);
                let mut arms = Vec::new();
                for variant in variants.iter().filter(|variant| !variant.fields.is_empty()) {
                    let fields = self.visit_fields(visit, &subjects, &variant.fields)?;
                    arms.push((self.any_payload(variant), fields));
                }
                arms.push((Pattern::Any, self.unit(span)?));
                let arms = self.arena.alloc_slice_copy(&arms);
                self.node(ExprKind::Match(subject, arms), Type::UNIT, span)?
            }
        };
        statements.push(visited);
        self.node(ExprKind::Block(self.arena.alloc_slice_copy(&statements)), Type::UNIT, span)
    }

    /// `first` is the type of the subject that this one goes in step with.
    fn require_fields(
        &mut self,
        subject: Node<'a>,
        first: Option<Type>,
        span: Span,
    ) -> Checked<()> {
        let (ty, is_enum) = (subject.ty, !subject.ty.variants().is_empty());
        let (message, hint) = match first {
            Some(first) if first != ty => {
                return Err(self.mismatch(subject, first, Reason::NONE, span));
            }
            Some(_) if is_enum => (
                "two enums may hold different variants, so they cannot go in step".into(),
                "take them apart with `match`",
            ),
            _ if is_enum || is_open_struct(ty) || matches!(ty.kind(), TypeKind::Variable(_)) => {
                return Ok(());
            }
            _ => (
                format!("`each-field` takes a struct or an enum, not {ty}"),
                match ty.element().is_some() || ty.known() == Some(Known::Map) {
                    true => "visit its elements with `each`",
                    false => "tell types apart with `type-case`, or with methods",
                },
            ),
        };
        Err(self.error(span, message, hint))
    }

    fn any_payload(&self, variant: &'static Variant) -> Pattern<'a> {
        let fields = self.arena.alloc_slice_fill_copy(variant.fields.len(), Pattern::Any);
        Pattern::Variant(variant, fields)
    }

    fn visit_fields(
        &mut self,
        visit: Visit<'a>,
        subjects: &[Node<'a>],
        fields: &'static [Field],
    ) -> Checked<Node<'a>> {
        self.unrolled(visit, fields, |checker, field| {
            let Field { name, ty, .. } = *field;
            let mut aliases = Vec::new();
            for ([value, _], &whole) in visit.pairs.iter().zip(subjects) {
                let place = checker.node(ExprKind::Field(whole, field), ty, visit.span)?;
                let alias = checker.bind(value, ty);
                checker.body.aliases.insert(alias, place);
                aliases.push(alias);
            }
            let what = || format!("for the field `{name}` of {}, which is {ty}", subjects[0].ty);
            let turn = checker.turn(visit, name, Vec::new(), what);
            // They have no storage for a debugger to show.
            aliases.iter().for_each(|alias| checker.body.locals[alias.index()].name = None);
            turn
        })
    }

    pub(super) fn each_variant(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        const USAGE: &str = "(each-variant [name value Enum] body...)";
        let visit = self.visit(form, USAGE)?;
        let [[binding, subject]] = visit.pairs else { return Err(self.malformed(form, USAGE)) };
        let (ty, span) = (self.complete_type(subject)?, form.span);
        let of = match ty.kind() {
            TypeKind::Variable(_) => return self.explore_visit(visit, ty),
            TypeKind::Nominal(nominal, _) if !ty.variants().is_empty() => nominal.definition,
            _ => {
                let message = format!("`each-variant` takes an enum, not {ty}");
                let hint = "tell types apart with `type-case`, or with methods";
                return Err(self.error(subject.span, message, hint));
            }
        };
        let of = self.program.definition(of);
        self.unrolled(visit, ty.variants(), |checker, variant| {
            let index = ty.member_index(variant.name).expect("it is the type's own");
            let defaults = checker.omitted_fields(of, ty, index, |_| false, span)?;
            let value = checker.aggregate(ty, Some(variant), defaults.into_iter(), span)?;
            let local = checker.bind(binding, ty);
            checker.body.locals[local.index()].writable = true;
            let made = checker.node(ExprKind::Let(local, value), Type::UNIT, span)?;
            let what = || format!("for the variant `{}` of {ty}", variant.name);
            checker.turn(visit, variant.name, vec![made], what)
        })
    }

    /// For an editor's sake, checks the body of a generic whose types are not known.
    fn explore_visit(&mut self, visit: Visit<'a>, unknown: Type) -> Checked<Node<'a>> {
        self.unrolled(visit, &[()], |checker, ()| {
            visit.pairs.iter().for_each(|[value, _]| _ = checker.bind(value, unknown));
            checker.turn(visit, Name::new("_"), Vec::new(), String::new)
        })
    }

    /// The body for one field or variant, after `statements`. `what` says which, for its errors.
    fn turn(
        &mut self,
        visit: Visit<'a>,
        name: Name,
        mut statements: Vec<Node<'a>>,
        what: impl Fn() -> String,
    ) -> Checked<Node<'a>> {
        let Visit { span, body, .. } = visit;
        if let Some(binding) = visit.name {
            // The code uses the literal, which C can take too. The local is for the break loop.
            let literal = self.node(ExprKind::Str(name.text().as_bytes()), Type::STRING, span)?;
            let local = self.bind(binding, Type::STRING);
            self.body.aliases.insert(local, literal);
            statements.push(self.node(ExprKind::Let(local, literal), Type::UNIT, span)?);
        }
        let (earlier, position) = (self.errors.len(), self.site(visit.pairs[0][1].span));
        statements.push(self.body_of(body, Want::Unused, span));
        if self.errors.len() > earlier {
            let errors = self.errors.split_off(earlier).into_iter();
            self.errors.extend(errors.map(|error| error.with_note(position, what())));
            return Err(self.already_reported());
        }
        self.node(ExprKind::Block(self.arena.alloc_slice_copy(&statements)), Type::UNIT, span)
    }

    /// A turn for each item, one after another. Only if `break` or `continue` asks for it are they
    /// the cases of a real loop.
    fn unrolled<T>(
        &mut self,
        Visit { label, span, .. }: Visit<'a>,
        items: &'static [T],
        mut turn: impl FnMut(&mut Self, &'static T) -> Checked<Node<'a>>,
    ) -> Checked<Node<'a>> {
        let (variable, mut turns, mut is_left) = (self.temporary(Type::I64), Vec::new(), false);
        let repeated = self.open_loop(label, span, |checker, _| {
            for item in items {
                turns.push(checker.scoped(|checker| turn(checker, item))?);
            }
            is_left = checker.body.loops.last().is_some_and(|open| open.broken || open.continued);
            turns.push(checker.unit(span)?);
            let patterns = (0..items.len() as u64).map(Pattern::Bits).chain([Pattern::Any]);
            let arms = Vec::from_iter(patterns.zip(turns.iter().copied()));
            let cases = ExprKind::Match(
                checker.local(variable, span)?,
                checker.arena.alloc_slice_copy(&arms),
            );
            let from = checker.node(ExprKind::Zero, Type::I64, span)?;
            let to = checker.node(ExprKind::Bits(items.len() as u64), Type::I64, span)?;
            let range = LoopKind::Range { variable, from, to, step: None };
            Ok((range, checker.node(cases, Type::UNIT, span)?))
        })?;
        if is_left {
            return Ok(repeated);
        }
        self.node(ExprKind::Block(self.arena.alloc_slice_copy(&turns)), Type::UNIT, span)
    }

    /// A read-only local that holds the value of `node`, once the statements `before` have run.
    pub(super) fn evaluated_once(
        &mut self,
        node: Node<'a>,
        before: &mut Vec<Node<'a>>,
    ) -> Checked<Node<'a>> {
        let (local, span) = (self.temporary(self.valid(node)?.ty), node.position.into());
        before.push(self.node(ExprKind::Let(local, node), Type::UNIT, span)?);
        self.local(local, span)
    }

    /// The same place with its pointers and indices evaluated, so that it can be named many times.
    /// An element is found afresh each time, and so follows a Vec that grows.
    fn fixed_place(&mut self, place: Node<'a>, before: &mut Vec<Node<'a>>) -> Checked<Node<'a>> {
        let kind = match place.kind {
            ExprKind::Local(_) | ExprKind::Global(_) | ExprKind::CGlobal(_) => return Ok(place),
            ExprKind::Field(whole, field) => {
                ExprKind::Field(self.fixed_place(whole, before)?, field)
            }
            ExprKind::Deref(pointer) => ExprKind::Deref(self.evaluated_once(pointer, before)?),
            ExprKind::Index(sequence, index) => {
                let sequence = match sequence.ty.is_aggregate() {
                    true => self.fixed_place(sequence, before)?,
                    false => self.evaluated_once(sequence, before)?,
                };
                ExprKind::Index(sequence, self.evaluated_once(index, before)?)
            }
            _ => return self.evaluated_once(place, before),
        };
        Ok(self.arena.alloc(Expr { kind, ..*place }))
    }

    /// What an alias stands for, as if that were written at `span`.
    pub(super) fn aliased(&mut self, node: Node<'a>, span: Span) -> Checked<Node<'a>> {
        let kind = match node.kind {
            ExprKind::Local(local) => {
                self.capture(local);
                node.kind
            }
            ExprKind::Field(whole, field) => ExprKind::Field(self.aliased(whole, span)?, field),
            ExprKind::Deref(pointer) => ExprKind::Deref(self.aliased(pointer, span)?),
            ExprKind::Index(sequence, index) => {
                ExprKind::Index(self.aliased(sequence, span)?, self.aliased(index, span)?)
            }
            global_or_literal => global_or_literal,
        };
        self.node(kind, node.ty, span)
    }

    pub(super) fn type_name(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [of] = self.parts(form, "(type-name Type)")?;
        let name = self.parameter_type(of)?.to_string();
        self.node(ExprKind::Str(self.arena.alloc_str(&name).as_bytes()), Type::STRING, form.span)
    }

    pub(super) fn variant_name(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [of] = self.parts(form, "(variant-name enum)")?;
        let node = self.infer(of, Want::Any)?;
        let (subject, mut arms) = (self.through_pointer(node)?, Vec::new());
        if subject.ty.variants().is_empty() && !subject.ty.is_absent() {
            let message = format!("`variant-name` takes an enum, not {}", subject.ty);
            return Err(self.error(of.span, message, "a type's name is (type-name Type)"));
        }
        for variant in subject.ty.variants() {
            let name = ExprKind::Str(variant.name.text().as_bytes());
            arms.push((self.any_payload(variant), self.node(name, Type::STRING, form.span)?));
        }
        arms.push((Pattern::Any, self.node(ExprKind::Str(b""), Type::STRING, form.span)?));
        let arms = self.arena.alloc_slice_copy(&arms);
        self.node(ExprKind::Match(subject, arms), Type::STRING, form.span)
    }

    /// `(type-of x)`, which does not evaluate `x`.
    pub(crate) fn type_of(&mut self, value: &'a Form<'a>) -> Checked<Type> {
        let uses = self.body.uses.len();
        let node = self.infer(value, Want::Any);
        self.body.uses.truncate(uses);
        Ok(node?.ty)
    }

    pub(super) fn type_case(&mut self, form: &'a Form<'a>, want: Want) -> Checked<Node<'a>> {
        let mut node = None;
        for (arm, variables) in self.chosen_arms(form)? {
            let outer = std::mem::replace(&mut self.variables, variables);
            node = Some(self.clause(arm, want));
            self.variables = outer;
        }
        Ok(node.expect("there is an arm"))
    }

    /// The first arm whose pattern fits. An editor, which may not know the type, gets them all.
    pub(super) fn chosen_arms(&mut self, form: &'a Form<'a>) -> Checked<Vec<ChosenArm<'a>>> {
        let arguments = form.list().expect("it is a list")[1..].split_first();
        let Some((subject, (arms @ [_, ..], []))) =
            arguments.map(|(first, rest)| (first, rest.as_chunks::<2>()))
        else {
            let usage = "(type-case Type pattern result ...); group several forms with `do`";
            return Err(self.malformed(form, usage));
        };
        if let Some(name) = subject.symbol()
            && self.type_meaning(name, subject.span)?.is_none()
            && self.find_local(name, subject.span)?.is_some()
        {
            let message = format!("`type-case` takes a type, and `{name}` is a variable");
            return Err(self.error(subject.span, message, format!("write (type-of {name})")));
        }
        let (ty, mut chosen) = (self.parameter_type(subject)?, Vec::new());
        self.complete(ty, subject.span)?;
        // Every pattern is read, so that a misspelt one shows whatever the type is.
        for [pattern, arm] in arms {
            let outer = self.variables.len();
            let fit = self.type_pattern(pattern, ty);
            let mut variables = self.variables.clone();
            self.variables.truncate(outer);
            match fit? {
                _ if ty.has_variables() => chosen.push((arm, variables)),
                Some(fit) if chosen.is_empty() => {
                    variables[outer..].iter_mut().for_each(|(_, ty)| *ty = fit.apply(*ty));
                    chosen.push((arm, variables));
                }
                _ => {}
            }
        }
        if chosen.is_empty() {
            let hint = "add an arm for it, or a last arm `_` for every other type";
            return Err(self.error(
                form.span,
                format!("no arm of this `type-case` fits {ty}"),
                hint,
            ));
        }
        Ok(chosen)
    }

    /// Leaves the pattern's new variables in scope.
    fn type_pattern(&mut self, pattern: &'a Form<'a>, ty: Type) -> Checked<Option<Fit>> {
        let fits = match pattern.keyword().map(Name::text) {
            Some("struct") => is_open_struct(ty),
            Some("tuple") => ty.is_tuple(),
            Some("enum") => matches!(ty.shape(), Shape::Enum(_)),
            Some("union") => matches!(ty.shape(), Shape::Union(_)),
            Some("integer") => ty.integer().is_some(),
            Some("float") => ty.is_float(),
            Some(_) => {
                let hint = "a pattern is a type, `:struct`, `:tuple`, `:enum`, `:union`, `:integer`, `:float` \
                            or `_`";
                return Err(self.error(
                    pattern.span,
                    format!("`{pattern}` is no kind of type"),
                    hint,
                ));
            }
            None if pattern.is_symbol("_") => true,
            None => {
                let pattern = self.with_wildcards_named(pattern);
                let outer = std::mem::replace(&mut self.declares_variables, true);
                let read = self.parameter_type(pattern);
                self.declares_variables = outer;
                return Ok(Fit::of([(read?, ty)]));
            }
        };
        Ok(fits.then(Fit::default))
    }

    /// Makes each `_` in a pattern a new variable, with a name that no program can write.
    fn with_wildcards_named(&self, pattern: &Form<'a>) -> &'a Form<'a> {
        let count = Cell::new(self.variables.len());
        self.arena.alloc(rewritten(pattern, self.arena, &|form| {
            if !form.is_symbol("_") {
                return form;
            }
            let name = format!("$_ {}", count.replace(count.get() + 1));
            Form { kind: Kind::Symbol(Name::new(&name)), ..form }
        }))
    }

    /// `(compile-error "text" Type ...)`, which joins the texts and the types' names.
    pub(super) fn compile_error(&mut self, form: &Form<'_>, parts: &'a [Form<'a>]) -> Reported {
        let texts = parts.iter().map(|part| match part.string() {
            Some(text) => Ok(String::from_utf8_lossy(text).into_owned()),
            None => self.parameter_type(part).map(|ty| ty.to_string()),
        });
        match texts.collect::<Checked<String>>() {
            Ok(message) if message.is_empty() => self.malformed(form, r#"(compile-error "why")"#),
            Ok(message) => self.report(self.diagnostic(form.span, message)),
            Err(reported) => reported,
        }
    }

    /// `$n` as a value.
    pub(super) fn size_variable(&mut self, name: Name, span: Span) -> Checked<Node<'a>> {
        let declares = std::mem::take(&mut self.declares_variables);
        let bound = self.type_variable(name, span);
        self.declares_variables = declares;
        let (message, hint) = match bound?.kind() {
            TypeKind::Size(count) => return self.node(ExprKind::Bits(count), Type::I64, span),
            TypeKind::Variable(_) => (
                format!("`{name}` is not known here"),
                "in a signature or a field, a length is a size variable alone, or a constant",
            ),
            _ => (
                format!("`{name}` is a type, not a value"),
                "only a size variable, as in (Array $n f32), has a value",
            ),
        };
        Err(self.error(span, message, hint))
    }

    /// `($t {:field value})`, where `$t` is the struct or union `ty`.
    pub(super) fn literal_of(&mut self, ty: Type, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let TypeKind::Nominal(nominal, _) = ty.kind() else { unreachable!("it has a definition") };
        let literal = self.struct_literal(
            self.program.definition(nominal.definition),
            form,
            Want::exactly(ty),
        )?;
        self.coerce(literal, ty, Reason::NONE, form.span)
    }
}
