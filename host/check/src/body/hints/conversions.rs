//! What to do about a value of the wrong type.

use flan_syntax::{Edit, Form, Hint, Kind, Name, Span};

use crate::advice::{BindingForm, Path, entry_hint, field_read, head, shown};
use crate::body::Reason;
use crate::body::branches::BRANCH_DECIDES;
use crate::body::operators::OPERAND_DECIDES;
use crate::checker::Checker;
use crate::tree::{ExprKind, LocalId, Node};
use crate::{Known, Type, TypeKind};

const NEVER_CONVERTS: &str = "numbers never convert by themselves";
const TAKE_OUT: &str = "take the value out with `if-let`, `unwrap` or `unwrap-or`";

/// Advice that ends by showing `form` between two texts, with the fix that writes them.
fn wrapped(advice: &str, form: Option<&Path<'_>>, before: &str, after: &str) -> Hint {
    let result = format!("{before}{}{after}", form.map_or("...".into(), |it| shown(it.form())));
    let edits = form.map(|form| {
        vec![
            Edit::Before(form.position(), before.into()),
            Edit::After(form.position(), after.into()),
        ]
    });
    Hint::from(format!("{advice} {result}")).with_fix(format!("Write {result}"), edits)
}

fn called(advice: &str, form: Option<&Path<'_>>, head: &str) -> Hint {
    wrapped(advice, form, &format!("({head} "), ")")
}

fn is_option_of(option: Type, of: Type) -> bool {
    option.known() == Some(Known::Option) && option.kind().parts().eq([of])
}

/// The type in which to combine two numbers, so that neither is cut short.
fn common_type(a: Type, b: Type) -> Type {
    let (Some(first), Some(second)) = (a.integer(), b.integer()) else {
        return if a.is_float() && (!b.is_float() || a.size() > b.size()) { a } else { b };
    };
    let holds_both = |ty: &Type| {
        let ends = [first.min(), first.max(), second.min(), second.max()];
        ty.integer().is_some_and(|integer| ends.into_iter().all(|end| integer.holds(end)))
    };
    [a, b, Type::I16, Type::I32].into_iter().find(holds_both).unwrap_or(Type::I64)
}

/// For a division of integers where a float is wanted. Around the whole, a conversion would come after
/// the fraction is lost.
fn dividing_hint(form: &Path<'_>, wanted: Type) -> Option<Hint> {
    let is_division = head(form.form()) == "/" && wanted.is_float();
    let [_, operands @ ..] = form.form().list().filter(|_| is_division)? else { return None };
    let typed = operands.iter().filter(|it| !matches!(it.kind, Kind::Int(_)));
    let edits = typed.flat_map(|it| Edit::call(&wanted.to_string(), it.span.position));
    let hint =
        format!("{NEVER_CONVERTS}: to keep the fraction, write ({wanted} ...) around each operand");
    Some(Hint::from(hint).with_fix(format!("Divide as {wanted}"), Some(edits.collect())))
}

impl<'a> Checker<'a> {
    /// The expression at `span`, if a conversion could be put around it. In a generic, that would be
    /// right only for the types that it has this time.
    fn convertible(&self, span: Span) -> Option<Path<'a>> {
        self.written(span).filter(|_| self.variables.is_empty())?.expression()
    }

    #[cold]
    pub(in crate::body) fn mismatch_hint(
        &mut self,
        node: Node<'a>,
        expected: Type,
        reason: Reason,
        span: Span,
    ) -> Hint {
        let found = node.ty;
        // A placeholder has its string's position.
        let is_placeholder =
            |path: &Path<'_>| path.form().string().is_some() && found != Type::STRING;
        let path = self.convertible(span).filter(|path| !is_placeholder(path));
        let form = path.as_ref();
        let untyped = Type::UNIT.pointer();
        let may_be_swapped = reason.is_of_call() && !(found.is_number() && expected.is_number());
        if let Some(hint) = form.filter(|_| may_be_swapped).and_then(|it| self.swapping_hint(it)) {
            return hint;
        }
        match (found.kind(), expected.kind()) {
            _ if found.is_number() && expected.is_number() => {
                self.number_hint(found, expected, reason, form)
            }
            (TypeKind::Unit, TypeKind::Bool) if form.is_some_and(|it| head(it.form()) == "/=") => {
                let edit = Edit::Respell(Name::new("/="), "!=".into());
                Hint::from("`/=` divides a place; inequality is `!=`")
                    .with_fix("Write `!=`", Some(vec![edit]))
            }
            (TypeKind::Unit, _) => {
                "this gives no value, as with `when`, a loop, or a `cond` without `:else`".into()
            }
            _ if is_option_of(found, expected) => self.unwrapping(form.map(Path::form)),
            (_, TypeKind::Bool)
                if let Some(hint) = form.and_then(|it| self.default_hint(found, it)) =>
            {
                hint
            }
            (TypeKind::Int(_), TypeKind::Bool)
                if let Some(form) = form
                    && let Kind::Int(value) = form.form().kind =>
            {
                let truth = (value != 0.into()).to_string();
                Hint::from("a test is a `bool`, whose values are `true` and `false`").with_fix(
                    format!("Write `{truth}`"),
                    Some(vec![Edit::replace(form.position(), truth)]),
                )
            }
            (TypeKind::Int(_) | TypeKind::Float(_), TypeKind::Bool) => {
                wrapped("compare it:", form, "(!= ", " 0)")
            }
            (TypeKind::Ptr(to), TypeKind::Bool) if to != Type::BOOL => {
                wrapped("compare it:", form, "(!= ", " nil)")
            }
            (_, TypeKind::Bool) if found.known() == Some(Known::Option) => {
                called("bind its value with `if-let` or `when-let`, or test it with", form, "some?")
            }
            (_, TypeKind::Bool) if found.element().is_some() => {
                "only a `bool` is a test, and a sequence is never nil; ask `empty?` about it".into()
            }
            (_, TypeKind::Ptr(to))
                if to.known() == Some(Known::Map)
                    && let Some(call) = form.and_then(Path::parent).filter(|it| !it.is_step())
                    && let Some([get, whole, key]) = call.form().list()
                    && let Some(field) = key.keyword().filter(|_| get.is_symbol("get")) =>
            {
                field_read(call.form(), whole, field)
            }
            (TypeKind::String, TypeKind::Ptr(to)) if to == Type::U8 => called(
                "only a literal ends in NUL: point to the bare bytes with `ptr-of`, or make a C \
                 string with",
                form,
                "to-c",
            ),
            (TypeKind::Ptr(to), TypeKind::String) if to == Type::U8 => {
                called("view a C string with", form, "from-c")
            }
            (TypeKind::Slice(element), TypeKind::Ptr(to)) if element == to => {
                called("point to its first element with", form, "ptr-of")
            }
            (TypeKind::String, TypeKind::Slice(element)) if element == Type::U8 => {
                called("view its bytes with", form, "bytes")
            }
            (_, TypeKind::String) if found.element() == Some(Type::U8) => {
                called("view the bytes as text with", form, "string")
            }
            (TypeKind::Int(_) | TypeKind::Float(_) | TypeKind::Bool, TypeKind::String)
                if reason.1 != OPERAND_DECIDES =>
            {
                called("make a new string of it with", form, "str")
            }
            (TypeKind::Fn(..) | TypeKind::Closure(..), TypeKind::Callback(..)) => {
                let is_written_fn = form.is_some_and(|it| head(it.form()) == "fn");
                let edit = Edit::Respell(Name::new("fn"), "callback".into());
                Hint::from("write `callback` in place of `fn`, or call the function in a (callback [...] ...)")
                    .with_fix("Write `callback`", is_written_fn.then(|| vec![edit]))
            }
            (TypeKind::Callback(..), TypeKind::Fn(..)) => {
                "a Fn has no room for the locals that a `callback` copies: keep it as a Callback"
                    .into()
            }
            (TypeKind::Closure(..), TypeKind::Fn(..)) => {
                "a function that uses locals can only be passed as a Closure".into()
            }
            (_, TypeKind::Ptr(to))
                if found.without_pointer().element().is_some()
                    && to.known() == Some(Known::Map) =>
            {
                "that is for a Map; an element of a sequence is (at sequence index)".into()
            }
            (_, TypeKind::Ptr(to))
                if to.known() == Some(Known::Vec)
                    && found.without_pointer().element().is_some()
                    && found.without_pointer().known().is_none() =>
            {
                self.growth_hint(node)
            }
            (TypeKind::String, TypeKind::Int(_))
                if let Some(form) = form
                    && let Some(&[byte]) = form.form().string()
                    && byte.is_ascii_graphic() =>
            {
                let character = format!("\\{}", char::from(byte));
                Hint::from(format!("a character is written {character}")).with_fix(
                    format!("Write {character}"),
                    Some(vec![Edit::replace(form.position(), character)]),
                )
            }
            (_, TypeKind::Slice(_)) if found.without_pointer().known() == Some(Known::Map) => {
                "look into a Map with `has?`, `get`, `keys` or `values`".into()
            }
            (_, TypeKind::Ptr(to)) if to == found => self.pointer_hint(node, reason, form),
            _ if found.pointee() == Some(expected) => {
                called("read through the pointer with", form, "deref")
            }
            (TypeKind::Ptr(_), TypeKind::Ptr(_)) if expected == untyped => {
                called("drop its type with", form, "cast (Ptr ())")
            }
            (TypeKind::Ptr(_), TypeKind::Ptr(_))
                if found == untyped && !expected.has_variables() =>
            {
                format!(
                    "a variable that starts as `nil` and is never set needs (the {expected} nil); \
                     an address from C needs (cast {expected} ...)"
                )
                .into()
            }
            _ if is_option_of(expected, found) => called("wrap it:", form, "Some"),
            (TypeKind::Ptr(_), _)
                if expected.known() == Some(Known::Option)
                    && !expected.has_variables()
                    && form.is_some_and(|it| it.form().is_symbol("nil")) =>
            {
                let edits = form.map(|form| vec![Edit::replace(form.position(), "None")]);
                Hint::from("the Option that holds nothing is `None`")
                    .with_fix("Write `None`", edits)
            }
            _ => format!("give a value of type {expected} here").into(),
        }
    }

    /// For the Option in `(or option default)`.
    fn default_hint(&mut self, option: Type, form: &Path<'a>) -> Option<Hint> {
        let whole = form.parent().filter(|_| form.place() == ("or", 1))?;
        let [or, _, default] = whole.form().list()? else { return None };
        let default = self.probe_value(default)?.ty;
        let edits = vec![Edit::replace(or.span.position, "unwrap-or")];
        let hint = Hint::from("`or` is for bools; give an Option a default with `unwrap-or`");
        (option.known() == Some(Known::Option) && default != Type::BOOL && default != option)
            .then(|| hint.with_fix("Write `unwrap-or`", Some(edits)))
    }

    /// Converts whichever side loses nothing by it.
    fn number_hint(
        &self,
        found: Type,
        expected: Type,
        reason: Reason,
        form: Option<&Path<'a>>,
    ) -> Hint {
        let (wide, advice) = (common_type(found, expected), format!("{NEVER_CONVERTS}: write"));
        if let Some(hint) =
            form.and_then(|it| dividing_hint(it, expected)).filter(|_| !found.is_float())
        {
            return hint;
        }
        // No type holds both a u64 and an i64, but a length is never negative.
        let is_length = |path: &Path<'_>| head(path.form()) == "len";
        if expected == Type::U64 && form.is_some_and(is_length) {
            return called(&advice, form, "u64");
        }
        let other = self.written(reason.0.into()).zip(form).and_then(|(it, form)| it.beside(form));
        let is_operand = [OPERAND_DECIDES, BRANCH_DECIDES].contains(&reason.1);
        if found == Type::U64 && is_operand && other.as_ref().is_some_and(is_length) {
            return called(&advice, other.as_ref(), "u64");
        }
        let advice = match [found, expected].contains(&Type::U64) && wide == Type::I64 {
            true => format!("{NEVER_CONVERTS}; if the u64 is under 2^63, write"),
            false => advice,
        };
        if wide == expected {
            return called(&advice, form, &expected.to_string());
        }
        // `(let [speed 2.0] ...)` is an f64 only for want of a context.
        let literal =
            |path: &Path<'_>| self.first_value(self.body.innermost_named(path.form().symbol()?)?);
        if let Some(first) = form
            .and_then(literal)
            .filter(|it| expected == Type::F32 && matches!(it.form().kind, Kind::Float(_)))
        {
            return called(
                &format!("{NEVER_CONVERTS}: start the variable as"),
                Some(&first),
                "f32",
            );
        }
        let is_array =
            other.as_ref().and_then(Path::parent).is_some_and(|it| it.form().vector().is_some());
        if is_operand || is_array {
            let dividing = other.as_ref().and_then(|it| dividing_hint(it, wide));
            if let Some(hint) = dividing.filter(|_| !expected.is_float()) {
                return hint;
            }
            let mut hint = called(&advice, other.as_ref(), &wide.to_string());
            if let Some(form) = form.filter(|_| wide != found) {
                hint.text += &format!(" and ({wide} {})", shown(form.form()));
                let own = Edit::call(&wide.to_string(), form.position());
                hint.fixes.iter_mut().for_each(|fix| fix.edits.extend(own.clone()));
            }
            return hint;
        }
        let loss = if expected.integer().is_some() && found.is_float() {
            "the fraction"
        } else {
            "precision or range"
        };
        let narrowing = format!("if losing {loss} is meant, write");
        // `(let [total 0] (+= total 1.5))` wants a float from the start.
        let place = other.filter(|it| matches!(it.place(), ("set" | "+=" | "-=" | "*=" | "/=", 1)));
        let local = place.and_then(|it| self.body.innermost_named(it.form().symbol()?));
        match local.and_then(|local| self.first_value(local)).filter(|_| found.is_float()) {
            Some(first) if matches!(first.form().kind, Kind::Int(_) | Kind::Float(_)) => called(
                &format!("{NEVER_CONVERTS}: start the variable as"),
                Some(&first),
                &found.to_string(),
            ),
            _ => called(&format!("{NEVER_CONVERTS}; {narrowing}"), form, &expected.to_string()),
        }
    }

    /// The form that a `let` gives to `local`.
    fn first_value(&self, local: LocalId) -> Option<Path<'a>> {
        match BindingForm::of(&self.written(self.body.bound_at(local)?)?) {
            BindingForm::Let { value, .. } => self.written(value.span),
            _ => None,
        }
    }

    fn growth_hint(&self, node: Node<'a>) -> Hint {
        let place = if let ExprKind::Address(place) = node.kind { place } else { node };
        let first = match (place.kind, place.ty.kind()) {
            (ExprKind::Local(local), TypeKind::Array(..)) => self.first_value(local),
            _ => None,
        };
        called("only a Vec can grow: start from (zero (Vec Type)), or", first.as_ref(), "vec")
    }

    /// For a value where a pointer to it is expected.
    fn pointer_hint(&mut self, node: Node<'a>, reason: Reason, form: Option<&Path<'a>>) -> Hint {
        let span = node.position.into();
        let is_writable =
            form.is_some() && self.probe(|it| it.require_writable(node, span)).is_some();
        let is_local = matches!(node.root().kind, ExprKind::Local(_));
        match node.root().kind {
            _ if is_writable && (reason.is_of_call() || !is_local) => {
                called("point to it with", form, "addr")
            }
            _ if !reason.is_of_call() => called("point to a copy that lasts with", form, "new"),
            ExprKind::Local(_) if form.is_some() => called("point to it with", form, "addr"),
            _ => "name it with `let`, and point to that with (addr ...)".into(),
        }
    }

    /// For a field that is sought in an enum.
    #[cold]
    pub(in crate::body) fn enum_field_hint(&self, whole: Node<'a>, name: Name) -> Hint {
        let ty = whole.ty;
        let has_it = |variant: &&crate::Variant| variant.fields.iter().any(|it| it.name == name);
        match ty.variants().iter().find(has_it).map(|variant| variant.name) {
            _ if ty.known() == Some(Known::Option) => {
                // The `o` of `o.x` is no form of its own.
                let path = self.convertible(whole.position.into());
                let path = path.filter(|it| it.place().0.starts_with('.') && it.place().1 == 1);
                self.unwrapping(path.map(|it| it.form()))
            }
            Some(variant) => format!(
                "only `{variant}` has it: write (when-let [({variant} {{:{name} {name}}}) ...] ...) \
                 or a `match`, with (addr {name}) to change it"
            )
            .into(),
            None => "take an enum apart with `match`".into(),
        }
    }

    fn unwrapping<'f>(&self, options: impl IntoIterator<Item = &'f Form<'f>>) -> Hint {
        let edits = options.into_iter().flat_map(|it| Edit::call("unwrap", it.span.position));
        let edits = Some(Vec::from_iter(edits)).filter(|edits| !edits.is_empty());
        Hint::from(TAKE_OUT).with_fix("Write `unwrap`, which signals an error for None", edits)
    }

    /// For an operator whose operands have the type `ty`, which it does not take.
    #[cold]
    pub(in crate::body) fn operand_hint(&mut self, ty: Type, form: &Form<'_>) -> Hint {
        let call = self.convertible(form.span).filter(|it| it.position() == form.span.position);
        let operands = call.as_ref().and_then(|it| it.form().list()).map_or(&[][..], |it| &it[1..]);
        // The other operands were blamed for not being like this one.
        let is_about_operand = |note: &flan_syntax::Note| note.message == OPERAND_DECIDES;
        self.errors.retain(|error| {
            !(error.notes.iter().any(is_about_operand)
                && operands.iter().any(|operand| operand.span.position == error.position))
        });
        let is_assignment = matches!(head(form), "+=" | "-=" | "*=" | "/=" | "%=");
        let mut wrong =
            Vec::from_iter(operands.iter().filter(|_| !is_assignment || ty.pointee().is_some()));
        wrong.retain(|operand| self.probe_value(operand).is_some_and(|node| node.ty == ty));
        let each_in = |head: &str| {
            let edits = wrong.iter().flat_map(|operand| Edit::call(head, operand.span.position));
            Some(Vec::from_iter(edits)).filter(|edits| !edits.is_empty())
        };
        match ty.kind() {
            TypeKind::String => {
                let joining = call.filter(|it| head(it.form()) == "+");
                let edits = joining.map(|_| vec![Edit::Respell(Name::new("+"), "str".into())]);
                Hint::from("join strings with (str a b)").with_fix("Write `str`", edits)
            }
            TypeKind::Ptr(to) => {
                Hint::from("read through a pointer with `deref`, or step it with `ptr-add`")
                    .with_fix("Write `deref`", each_in("deref").filter(|_| to.is_number()))
            }
            TypeKind::Bool => {
                "combine bools with `and`, `or` and `not`, or convert with (i64 ...)".into()
            }
            TypeKind::Int(_) => {
                Hint::from("convert it with (f64 ...)").with_fix("Write `f64`", each_in("f64"))
            }
            _ if ty.known() == Some(Known::Option) => {
                let place = operands.first().filter(|_| is_assignment);
                place.and_then(entry_hint).unwrap_or_else(|| self.unwrapping(wrong))
            }
            _ if ty.is_float() || ty.is_plain_enum() => {
                Hint::from("convert it with (i64 ...)").with_fix("Write `i64`", each_in("i64"))
            }
            _ if self.program.is_own_type(ty) => {
                "give the type an operator with `defmethod`, as in (defmethod + [a V b V] V ...); \
                 + - * / and < can have methods"
                    .into()
            }
            _ if ty.element().is_some() => {
                "go through a sequence with `reduce`, `sum` or `each`".into()
            }
            _ => "write a function for this type".into(),
        }
    }
}
