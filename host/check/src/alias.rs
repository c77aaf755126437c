//! `deftype`. An alias is replaced wherever it is written, so no type ever mentions one.

use flan_syntax::{Form, Name, Span, Spelling};

use crate::checker::{Checked, Checker};
use crate::layout::MAX_WEIGHT;
use crate::program::Dependency;
use crate::{Declaration, DefKind, Definition, Type, TypeKind};

const USAGE: &str = "(deftype Name Type), or (deftype (Name $t) Type)";

impl<'a> Checker<'a> {
    /// `parts` follow the name and the documentation.
    pub(crate) fn alias_declaration(
        &mut self,
        form: &'a Form<'a>,
        parts: &'a [Form<'a>],
    ) -> Checked<Declaration> {
        let name = &form.list().expect("a definition is a list")[1];
        for parameter in name.list().map_or(&[][..], |items| &items[1..]) {
            let is_new = |name: &Name| self.variables.iter().all(|(known, _)| known != name);
            let variable = parameter.symbol().filter(|it| it.spelling() == Spelling::Variable);
            let Some(variable) = variable.filter(is_new) else {
                let hint = format!("write {USAGE}");
                return Err(self.error(parameter.span, "expected a new type variable", hint));
            };
            self.variables.push((variable, Type::new(TypeKind::Variable(variable))));
        }
        let [ty] = parts else { return Err(self.malformed(form, USAGE)) };
        let parameters = self.variables.iter().map(|&(name, _)| name).collect();
        Ok(Declaration::Alias { parameters, ty: self.parameter_type(ty)? })
    }

    /// An alias's variables, and the type that it stands for.
    pub(crate) fn alias_target(
        &mut self,
        alias: &Definition,
        span: Span,
    ) -> Checked<(&'a [Name], Type)> {
        let Declaration::Alias { parameters, ty } = self.declaration(alias.id, span)? else {
            unreachable!("it is an alias")
        };
        self.depend_on_names(*ty);
        Ok((parameters, *ty))
    }

    /// Code that uses an alias counts on the layouts behind it, as if it had written their names.
    fn depend_on_names(&mut self, ty: Type) {
        if let TypeKind::Nominal(nominal, _) = ty.kind()
            && let Some(found) = self.program.get(nominal.definition)
        {
            self.depend((found.module, found.name), Dependency::Interface);
        }
        ty.kind().parts().for_each(|part| self.depend_on_names(part));
    }

    /// The type that `form`, an alias with these arguments, stands for.
    pub(crate) fn aliased_type(
        &mut self,
        form: &Form<'_>,
        alias: &Definition,
        arguments: &'a [Form<'a>],
    ) -> Checked<Type> {
        let (parameters, ty) = self.alias_target(alias, form.span)?;
        if arguments.len() != parameters.len() {
            let (name, expected, found) = (alias.name, parameters.len(), arguments.len());
            let message = format!("`{name}` takes {expected} type argument(s), not {found}");
            return Err(self.error(form.span, message, format!("it stands for {ty}")));
        }
        let arguments = arguments.iter().map(|argument| self.stored_type(argument));
        let ty = ty.instantiate(parameters, &arguments.collect::<Checked<Vec<_>>>()?);
        // Aliases of aliases can double a type's size at each step, before it is ever laid out.
        if ty.weight() > MAX_WEIGHT {
            let message = format!("this type has more than {MAX_WEIGHT} parts, written out");
            return Err(self.error(form.span, message, "make some of it a struct"));
        }
        Ok(ty)
    }

    /// The definition of the struct, enum or union that an alias stands for. Any other is itself.
    pub(crate) fn unaliased(
        &mut self,
        found: &'a Definition,
        span: Span,
    ) -> Checked<Option<&'a Definition>> {
        if found.kind != DefKind::Alias {
            return Ok(Some(found));
        }
        let TypeKind::Nominal(nominal, _) = self.alias_target(found, span)?.1.kind() else {
            return Ok(None);
        };
        Ok(self.program.get(nominal.definition))
    }
}
