//! Works out what a symbol or the head of a list means, and hands it to the right check.

use flan_syntax::{Form, Kind, Name, Span, Spelling};

use super::Want;
use crate::builtin::Builtin;
use crate::checker::{Checked, Checker};
use crate::index::after;
use crate::names::{Meaning, Sought};
use crate::tree::{ExprKind, Node};
use crate::{Declaration, DefKind, Definition, Role, Type};

/// What the head of a list is.
#[derive(Clone, Copy)]
pub(super) enum Head<'a> {
    Builtin(Builtin),
    Definition(&'a Definition),
    Variant(&'a Definition, Name),
    Accessor(Name),
    /// An expression that should give a Fn or a Closure.
    Value,
    Unknown(Name),
}

impl<'a> Checker<'a> {
    #[inline]
    pub(super) fn head(&mut self, head: &Form<'_>) -> Checked<Head<'a>> {
        let Some(name) = head.symbol() else { return Ok(Head::Value) };
        match name.spelling() {
            Spelling::Accessor(field) => return Ok(Head::Accessor(field)),
            Spelling::Member { base, member } => {
                let variant = self
                    .variant_named(base, member, head.span)?
                    .map(|of| Head::Variant(of, member));
                return Ok(variant.unwrap_or(Head::Value));
            }
            Spelling::Variable => {
                return Ok(Head::Builtin(Builtin::Type(self.type_variable(name, head.span)?)));
            }
            Spelling::Plain | Spelling::Qualified { .. } => {}
        }
        if self.callable_local(name, head.span)?.is_some() {
            return Ok(Head::Value);
        }
        let mut meaning = self.meaning(name, head.span)?;
        // As with a local, a global that cannot be called does not hide a shared function.
        if let Some(Meaning::Definition(global)) = meaning
            && global.kind.is_global()
            && self
                .declaration(global.id, head.span)?
                .global_type()
                .and_then(Type::callable)
                .is_none()
        {
            meaning = self.shared_meaning(name, global.module).or(meaning);
        }
        Ok(match meaning {
            Some(Meaning::Builtin(Builtin::Some | Builtin::None)) => {
                Head::Variant(self.prelude("Option"), name)
            }
            Some(Meaning::Builtin(builtin)) => Head::Builtin(builtin),
            Some(Meaning::Definition(global)) if global.kind.is_global() => Head::Value,
            Some(Meaning::Definition(definition)) => Head::Definition(definition),
            None if self.find_local(name, head.span)?.is_some() => Head::Value,
            None => Head::Unknown(name),
        })
    }

    /// The enum, if `name.variant` is meant as a variant of one.
    #[inline]
    pub(super) fn variant_named(
        &mut self,
        name: Name,
        variant: Name,
        span: Span,
    ) -> Checked<Option<&'a Definition>> {
        if self.find_local(name, span)?.is_some() {
            return Ok(None);
        }
        let Some(Meaning::Definition(found)) = self.meaning(name, span)? else { return Ok(None) };
        Ok(match self.unaliased(found, span)? {
            Some(found) if found.kind == DefKind::Enum => {
                let declared = found.declared_type().expect("it defines a type");
                self.observe_member(declared, variant, || after(span, name.text()), None);
                Some(found)
            }
            _ => None,
        })
    }

    #[inline]
    pub(super) fn symbol(&mut self, name: Name, span: Span, want: Want) -> Checked<Node<'a>> {
        match self.value_local(name, span, want)? {
            Some(local) => self.local(local, span),
            None => self.top_level_symbol(name, span, want),
        }
    }

    fn top_level_symbol(&mut self, name: Name, span: Span, want: Want) -> Checked<Node<'a>> {
        match name.spelling() {
            Spelling::Member { base, member } => {
                if let Some(of) = self.variant_named(base, member, span)? {
                    return self.through_alias(Some(name), span, want, |checker, want| {
                        checker.bare_variant(of, member, name, span, want)
                    });
                }
                let whole = self.symbol(base, span, Want::Any)?;
                return self.field(whole, member, span, base.text());
            }
            Spelling::Accessor(_) => return self.as_function(name, span, want),
            Spelling::Variable => return self.size_variable(name, span),
            _ => {}
        }
        if let Some(variant) = self.expected_variant(name, span, want)? {
            return Ok(variant);
        }
        let definition = match self.meaning(name, span)? {
            Some(Meaning::Definition(definition)) => definition,
            Some(Meaning::Builtin(builtin)) => {
                return self.builtin_value(builtin, name, span, want);
            }
            None => return Err(self.unknown(name, span, Sought::Value)),
        };
        match (definition.kind, self.declaration(definition.id, span)?) {
            (DefKind::Function, Declaration::Function(signature))
                if definition.role == Role::Plain =>
            {
                self.function_value(definition, signature, span, want)
            }
            (_, &Declaration::Global(ty)) if definition.is_literal() => {
                let node = self.global(definition, ty, span, want)?;
                self.as_literal(definition, node, span, want)
            }
            (_, &Declaration::Global(ty)) => self.global(definition, ty, span, want),
            (_, Declaration::CGlobal(symbol, _)) if symbol.text() == "errno" => self.errno(span),
            (_, &Declaration::CGlobal(symbol, ty)) => {
                self.node(ExprKind::CGlobal(symbol), ty, span)
            }
            (_, Declaration::Extern(symbol, signature)) if !signature.variadic => {
                self.node(ExprKind::CFunction(*symbol), signature.function_type(&[]), span)
            }
            _ => self.as_function(name, span, want),
        }
    }

    fn global(
        &mut self,
        definition: &Definition,
        ty: Type,
        span: Span,
        want: Want,
    ) -> Checked<Node<'a>> {
        self.complete(ty, span)?;
        // A folded enum would pass for a temporary, which can be lent to a Ptr parameter.
        let may_fold = ty.is_bits()
            && !(ty.is_aggregate() && want.ty().and_then(Type::pointee).is_some())
            && (!self.is_live() || definition.module == crate::ModuleId::PRELUDE);
        if may_fold && let Some(constant) = self.value_of(definition.id)? {
            return self.node(ExprKind::Bits(constant.bits(0, ty)), ty, span);
        }
        self.note_use(definition.id.into(), span);
        let global = self.node(ExprKind::Global(definition.id), ty, span)?;
        if definition.per_thread { self.own_copy(global, span) } else { Ok(global) }
    }

    fn builtin_value(
        &mut self,
        builtin: Builtin,
        name: Name,
        span: Span,
        want: Want,
    ) -> Checked<Node<'a>> {
        match builtin {
            Builtin::Bool(value) => self.node(ExprKind::Bits(value.into()), Type::BOOL, span),
            Builtin::Float(value) => self.float_literal(value, span, want),
            Builtin::Nil => self.nil(span, want),
            Builtin::Errno => self.errno(span),
            Builtin::Some | Builtin::None => {
                self.bare_variant(self.prelude("Option"), name, name, span, want)
            }
            _ => self.as_function(name, span, want),
        }
    }

    pub(super) fn list(
        &mut self,
        form: &'a Form<'a>,
        head: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        let meaning = self.head(head)?;
        match self.or_expected_variant(meaning, head, want)? {
            Head::Builtin(builtin) => self.builtin(builtin, form, arguments, want),
            Head::Definition(definition) => match definition.kind {
                DefKind::Macro => {
                    let expansion = self.expand(form, definition)?;
                    self.in_place_of(form, expansion, want)
                }
                DefKind::Function => {
                    self.refuse_lost_step(definition, form, want)?;
                    self.function_call(definition, form, want)
                }
                DefKind::Alias => self.alias_call(definition, form, want),
                DefKind::Extern => self.c_call(definition, form),
                _ => self.struct_literal(definition, form, want),
            },
            Head::Variant(of, variant) => {
                self.through_alias(head.symbol(), head.span, want, |checker, want| {
                    checker.variant_literal(of, variant, form, want)
                })
            }
            Head::Accessor(field) => {
                let [whole] = self.parts(form, "(.field value)")?;
                let whole = self.infer(whole, Want::Any)?;
                self.field(whole, field, head.span, "")
            }
            Head::Value => self.value_call(form),
            Head::Unknown(name) => Err(self.unknown(name, head.span, Sought::Function)),
        }
    }

    /// Elsewhere `(inc i)` changes `i`. Here it would do nothing, and a loop would never end.
    #[inline]
    fn refuse_lost_step(
        &mut self,
        callee: &Definition,
        form: &Form<'_>,
        want: Want,
    ) -> Checked<()> {
        let is_dropped = matches!(want, Want::Unused) && callee.module == crate::ModuleId::PRELUDE;
        let assignment = match callee.name.text() {
            "inc" if is_dropped => "+=",
            "dec" if is_dropped => "-=",
            _ => return Ok(()),
        };
        let message = format!("`{}` changes nothing, and its value is not used", callee.name);
        let hint = self.step_hint(assignment, form);
        Err(self.error(form.span, message, hint))
    }

    /// Checks the form that another one stands for.
    fn in_place_of(
        &mut self,
        form: &'a Form<'a>,
        replacement: &'a Form<'a>,
        want: Want,
    ) -> Checked<Node<'a>> {
        if self.body.statement.is_some_and(|statement| std::ptr::eq(statement, form)) {
            self.body.statement = Some(replacement);
        }
        self.infer(replacement, want)
    }

    /// The arguments of a form that takes exactly `N`.
    #[inline]
    pub(super) fn parts<const N: usize>(
        &mut self,
        form: &'a Form<'a>,
        usage: &str,
    ) -> Checked<&'a [Form<'a>; N]> {
        let arguments = &form.list().expect("it is a list")[1..];
        arguments.try_into().map_err(|_| self.malformed(form, usage))
    }

    fn builtin(
        &mut self,
        builtin: Builtin,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        use Builtin as B;
        match builtin {
            B::Let => self.let_form(form, arguments, want),
            B::Do => Ok(self.body_of(arguments, want, form.span)),
            B::Defer => self.defer(form, arguments),
            B::Return => self.return_form(form, arguments),
            B::If => self.if_form(form, arguments, want),
            B::When | B::Unless => self.when(form, arguments, builtin == B::When),
            B::Cond => self.cond(form, arguments, want),
            B::And | B::Or => self.connective(form, arguments, builtin == B::And),
            B::Match => self.match_form(form, arguments, want),
            B::IfLet | B::WhenLet => self.if_let(form, arguments, builtin == B::IfLet, want),
            B::While | B::WhileLet | B::Dotimes | B::For | B::Each => {
                self.loop_form(builtin, form, arguments)
            }
            B::Break | B::Continue => self.loop_exit(form, arguments, builtin == B::Break),
            B::FrameBoundary => self.frame_boundary(form),
            B::Fn => self.lambda(form, arguments, want),
            B::Callback => self.callback(form, arguments, want),
            B::Coroutine => self.coroutine(form, arguments),
            B::Yield => self.yield_form(form),
            B::Set => self.set(form),
            B::Assign(operator) => self.compound_assignment(operator, form, arguments),
            B::Update => self.update(form, arguments),
            B::ThreadFirst | B::ThreadLast => {
                let threaded = self.threaded(form, builtin == B::ThreadFirst)?;
                self.in_place_of(form, threaded, want)
            }

            B::Unary(operator) => self.unary(operator, form, want),
            B::Binary(operator) => self.binary(operator, form, arguments, want),
            B::Compare(comparison) => self.compare(comparison, form, arguments),
            B::Maths(name, arity) => self.maths(name, arity.into(), form, arguments, want),
            B::Type(ty) if self.program.is_own_type(ty) => self.literal_of(ty, form),
            B::Type(ty) => self.conversion(ty, form),
            B::Simd(which) => self.simd_form(which, form, arguments, want),
            B::The => self.the(form),
            B::Cast => self.cast(form),
            B::BitCast => self.bit_cast(form),
            B::FromInt => self.enum_from_integer(form),
            B::Zero | B::SizeOf | B::AlignOf | B::MinOf | B::MaxOf => {
                self.about_type(builtin, form)
            }

            B::Tuple => self.tuple_literal(arguments, form.span, want),
            B::EachField => self.each_field(form),
            B::EachVariant => self.each_variant(form),
            B::TypeCase => self.type_case(form, want),
            B::TypeName => self.type_name(form),
            B::VariantName => self.variant_name(form),
            B::CompileError => Err(self.compile_error(form, arguments)),

            B::Embed => {
                let bytes = self.embedded(form)?;
                self.node(ExprKind::Str(bytes), Type::STRING, form.span)
            }
            B::OffsetOf => self.offset_of(form),
            B::Errno => self.parts(form, "errno").and_then(|[]| self.errno(form.span)),
            B::Len => self.len(form),
            B::At => self.at(form, arguments),
            B::Slice => self.slice(form, arguments, want),
            B::SliceFrom => self.slice_from(form),
            B::Bytes => self.bytes(form),
            B::Addr => self.addr(form),
            B::Deref => self.deref(form),
            B::PtrAdd => self.pointer_add(form),
            B::New => self.new_form(form, want),
            B::Alloc => self.alloc(form),
            B::Free => self.free(form),
            B::Collection(operation) => {
                let [collection] = self.parts(form, &format!("({operation} vec-or-map)"))?;
                let node = self.infer(collection, Want::Any)?;
                self.collection_call(operation, node, form)
            }

            B::Print { stderr, newline } => self.print(form, arguments, stderr, newline),
            B::Str => self.concatenation(form, arguments),
            B::Printf { .. } | B::Format | B::FormatTo => self.formatted(builtin, form, arguments),
            B::Signal | B::Error => self.signal(form, builtin == B::Error),
            B::Assert => self.assert(form, arguments),
            B::HandlerBind => self.handler_bind(form, arguments, want),
            B::HandlerCase | B::RestartCase => {
                self.catch(form, arguments, builtin == B::RestartCase, want)
            }
            B::InvokeRestart => self.invoke_restart(form, arguments),
            B::WithArena => self.with_arena(form, arguments, want),
            B::Quasiquote => self.quasiquote(form),
            B::Intrinsic(intrinsic) => self.intrinsic(intrinsic, form),

            B::Unquote => Err(self.error(
                form.span,
                "`~` is outside any quasi-quote",
                "put a ` before the enclosing form",
            )),
            B::Ptr | B::Array | B::FnType | B::ClosureType | B::CallbackType | B::TypeOf => {
                Err(self.error(
                    form.span,
                    format!("`{form}` is a type, not a value"),
                    format!("its zero value is (zero {form})"),
                ))
            }
            B::Bool(_) | B::Nil | B::Float(_) | B::Some | B::None => self.value_call(form),
        }
    }

    /// `(-> x (f a) g)` as `(g (f x a))`.
    pub(super) fn threaded(&mut self, form: &'a Form<'a>, first: bool) -> Checked<&'a Form<'a>> {
        if let Some(&known) = self.expanded.get(&std::ptr::from_ref(form)) {
            return known;
        }
        let Some([_, start, steps @ ..]) = form.list() else {
            return Err(self.malformed(form, "(-> value (f argument) g)"));
        };
        let threaded = steps.iter().fold(*start, |value, step| {
            let mut items =
                step.list().filter(|items| !items.is_empty()).map_or(vec![*step], <[_]>::to_vec);
            items.insert(if first { 1 } else { items.len() }, value);
            Form { span: step.span, kind: Kind::List(self.arena.alloc_slice_copy(&items)) }
        });
        let threaded = &*self.arena.alloc(threaded);
        self.expanded.insert(form, Ok(threaded));
        Ok(threaded)
    }
}
