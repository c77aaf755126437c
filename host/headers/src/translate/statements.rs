//! Translates statements. Each gives Flan forms whose values are dropped.
//!
//! Flan jumps only out of loops and to their next turn. So a block that can be entered in the middle,
//! by `switch` or `goto`, becomes a loop that runs once, with a local that says where to start.

use clang_sys::*;

use super::seeking::is_label;
use super::{Code, Translator};
use crate::Why;
use crate::clang::{Cursor, Number};
use crate::module::Definition;
use crate::names::definition_name;
use crate::types::Type;

/// The forms that make each jump that is possible here, innermost last.
#[derive(Default)]
pub struct Jumps {
    breaks: Vec<String>,
    continues: Vec<String>,
    /// With the name of the label.
    gotos: Vec<(String, String)>,
}

/// A block, cut before each statement that has a label.
#[derive(Default)]
struct Sections<'u> {
    statements: Vec<Vec<Cursor<'u>>>,
    /// Each `case`, `default` or named label, with the index of its section.
    labels: Vec<(Cursor<'u>, usize)>,
}

impl<'u> Sections<'u> {
    fn new(statements: Vec<Cursor<'u>>) -> Self {
        let mut sections = Self { statements: vec![Vec::new()], labels: Vec::new() };
        for mut statement in statements {
            if is_label(statement) {
                sections.statements.push(Vec::new());
            }
            let index = sections.statements.len() - 1;
            while is_label(statement) {
                sections.labels.push((statement, index));
                statement = *statement.children().last().expect("a label is on a statement");
            }
            sections.statements[index].push(statement);
        }
        sections
    }
}

fn lines(forms: impl IntoIterator<Item = String>) -> String {
    forms.into_iter().filter(|form| !form.is_empty()).collect::<Vec<_>>().join("\n  ")
}

impl<'u> Translator<'_, 'u> {
    pub(super) fn function_body(&mut self, block: Cursor<'u>) -> Result<String, Why> {
        let ends_in_return =
            block.children().last().is_some_and(|it| it.kind() == CXCursor_ReturnStmt)
                && !block.holds(&|it| it.kind() == CXCursor_LabelStmt);
        let last = match &self.result {
            _ if ends_in_return => String::new(),
            Type::Unit => "()".into(),
            result => format!("(zero {result})"),
        };
        self.prepare_seeking(block);
        let forms = self.statement(block)?;
        Ok(lines([self.restartable(forms), last]))
    }

    pub(super) fn statements(&mut self, statements: &[Cursor<'u>]) -> Result<String, Why> {
        let last_sought = statements.iter().rposition(|&it| self.leads_into(it).is_some());
        let forms = statements.iter().enumerate().map(|(index, &statement)| {
            let forms = self.statement(statement)?;
            let is_passed = last_sought.is_some_and(|last| index < last);
            Ok(if is_passed { self.skippable(statement, forms) } else { forms })
        });
        Ok(lines(forms.collect::<Result<Vec<_>, Why>>()?))
    }

    fn statement(&mut self, statement: Cursor<'u>) -> Result<String, Why> {
        if statement.is_expression() {
            return self.effect(statement);
        }
        let children = statement.children();
        Ok(match (statement.kind(), &children[..]) {
            (CXCursor_NullStmt, _) => String::new(),
            (CXCursor_CompoundStmt, _)
                if children.iter().any(|it| it.kind() == CXCursor_LabelStmt) =>
            {
                self.entered(Sections::new(children), None)?
            }
            (CXCursor_CompoundStmt, _) => self.statements(&children)?,
            (CXCursor_DeclStmt, _) => {
                let variables = children.iter().filter(|it| it.kind() == CXCursor_VarDecl);
                lines(variables.map(|&it| self.declare(it)).collect::<Result<Vec<_>, _>>()?)
            }
            (CXCursor_IfStmt, &[test, yes]) => {
                let (test, forms) = (self.condition(test)?, self.statement(yes)?);
                format!("(when {}\n  {forms})", self.test_before(test, yes, statement))
            }
            (CXCursor_IfStmt, &[test, yes, no]) => {
                let test = self.condition(test)?;
                let test = self.test_before(test, yes, statement);
                let (yes, no) = (self.statement(yes)?, self.statement(no)?);
                format!("(if {test}\n  (do {yes} ())\n  (do {no} ()))")
            }
            (CXCursor_WhileStmt, &[test, body]) => {
                let test = self.condition(test)?;
                self.repeat(&test, body, String::new(), None)?
            }
            (CXCursor_DoStmt, &[body, test]) => {
                self.repeat("true", body, String::new(), Some(test))?
            }
            (CXCursor_ForStmt, &[ref head @ .., body]) => self.for_loop(head, body)?,
            (CXCursor_SwitchStmt, &[subject, body]) => {
                let inside =
                    if body.kind() == CXCursor_CompoundStmt { body.children() } else { vec![body] };
                let subject = self.value(subject)?;
                self.entered(Sections::new(inside), Some(subject))?
            }
            (CXCursor_BreakStmt, _) => {
                self.jumps.breaks.last().ok_or("it has a stray `break`")?.clone()
            }
            (CXCursor_ContinueStmt, _) => {
                self.jumps.continues.last().ok_or("it has a stray `continue`")?.clone()
            }
            (CXCursor_GotoStmt, &[label]) => {
                let found = self.jumps.gotos.iter().find(|(name, _)| *name == label.name());
                let jump = found.map(|(_, jump)| jump.clone()).or_else(|| self.seek(&label.name()));
                jump.ok_or_else(|| self.unsupported(statement))?
            }
            (CXCursor_LabelStmt, &[.., inner]) => {
                lines([self.arrive(statement), self.statement(inner)?])
            }
            (CXCursor_ReturnStmt, []) if self.result == Type::Unit => "(return)".into(),
            (CXCursor_ReturnStmt, &[value]) if self.result == Type::Unit => {
                lines([self.effect(value)?, "(return)".into()])
            }
            (CXCursor_ReturnStmt, &[value]) => {
                format!("(return {})", self.value_as(value, &self.result.clone())?)
            }
            // A statement with an attribute, such as `fallthrough`.
            (CXCursor_UnexposedStmt, &[inner]) if inner.kind() == CXCursor_NullStmt => {
                String::new()
            }
            _ => return Err(self.unsupported(statement)),
        })
    }

    fn declare(&mut self, variable: Cursor<'u>) -> Result<String, Why> {
        if variable.is_external() {
            return Ok(String::new());
        }
        let has_attribute = |child: Cursor<'_>| {
            child.kind() == CXCursor_UnexposedAttr && self.text(child).contains("cleanup")
        };
        if variable.is_thread_local() || variable.children().into_iter().any(has_attribute) {
            return Err(self.unsupported(variable));
        }
        let ty = self.types.of(variable.c_type())?;
        if variable.is_static() {
            // It is named first, since its own initialiser may take its address.
            let name =
                self.types.take(&format!("{}-{}", definition_name(self.name), variable.name()));
            self.variables.insert(variable, Code { text: name.clone(), ty });
            let known = self.uses.len();
            let rest = self.global(variable)?;
            self.helpers.push((
                name,
                Definition { head: "defvar-", rest, uses: self.uses[known..].into() },
            ));
            return Ok(String::new());
        }
        let local =
            match variable.children().into_iter().find(|it| it.kind() == CXCursor_AlignedAttr) {
                Some(attribute) => self.aligned_local(variable, attribute, ty)?,
                None => self.local(&variable.name(), ty),
            };
        self.variables.insert(variable, local.clone());
        let Some(value) = variable.initialiser() else { return Ok(String::new()) };
        Ok(format!("(set {local} {})", self.initialiser(value, variable.c_type())?))
    }

    /// A place for a local that asks for more alignment than its type has, inside a larger one.
    fn aligned_local(
        &mut self,
        variable: Cursor<'u>,
        attribute: Cursor<'u>,
        ty: Type,
    ) -> Result<Code, Why> {
        let argument = self.source[attribute.extent().start..].split(['(', ')']).nth(1);
        let align = argument.and_then(|it| it.parse::<u64>().ok()).zip(variable.c_type().size());
        let (align, size) = align.ok_or_else(|| self.unsupported(variable))?;
        let align = align.max(variable.c_type().align().unwrap_or(1));
        let room = self.local(&variable.name(), Type::Array(size + align, Type::U8.into()));
        let address = format!("(* {align} (+ 1 (/ (cast u64 (addr {room})) {align})))");
        Ok(Code { text: format!("(deref (cast (Ptr {ty}) {address}))"), ty })
    }

    /// libclang lists only the parts that are there, so the text around each tells which it is.
    fn for_loop(&mut self, head: &[Cursor<'u>], body: Cursor<'u>) -> Result<String, Why> {
        let (mut start, mut test, mut step) = (String::new(), "true".to_owned(), String::new());
        for &part in head {
            let extent = part.extent();
            if self.source[..extent.start].trim_end().ends_with('(') {
                start = self.statement(part)?;
                if self.leads_into(body).is_some() {
                    start = self.skippable(part, start);
                }
            } else if self.source[extent.end..].trim_start().starts_with(';') {
                test = self.condition(part)?;
            } else {
                step = self.effect(part)?;
            }
        }
        Ok(lines([start, self.repeat(&test, body, step, None)?]))
    }

    /// A loop that tests `before` each turn, and after it runs `step` and tests `after`.
    fn repeat(
        &mut self,
        before: &str,
        body: Cursor<'u>,
        step: String,
        after: Option<Cursor<'u>>,
    ) -> Result<String, Why> {
        let (label, turn) = (self.fresh("loop"), self.fresh("turn"));
        self.jumps.breaks.push(format!("(break :{label})"));
        self.jumps.continues.push(format!("(break :{turn})"));
        let mut forms = self.statement(body)?;
        self.jumps.breaks.pop();
        self.jumps.continues.pop();
        if body.holds(&|inner| inner.kind() == CXCursor_ContinueStmt) {
            forms =
                format!("(while :{turn} true\n  {})", lines([forms, format!("(break :{turn})")]));
        }
        let exit = after.map(|test| self.condition(test)).transpose()?;
        let exit = exit.map_or(String::new(), |test| format!("(unless {test} (break :{label}))"));
        let before = self.test_before(before.into(), body, body);
        Ok(format!("(while :{label} {before}\n  {})", lines([forms, step, exit])))
    }

    /// A block with labels. With a subject, it is the body of a `switch`.
    fn entered(&mut self, sections: Sections<'u>, subject: Option<Code>) -> Result<String, Why> {
        let (label, start) = (self.fresh("block"), self.local("start", Type::I64));
        let (gotos, breaks) = (self.jumps.gotos.len(), self.jumps.breaks.len());
        let (mut arms, mut otherwise) = (Vec::new(), sections.statements.len());
        for &(cursor, index) in &sections.labels {
            match (cursor.kind(), &cursor.children()[..], &subject) {
                (CXCursor_LabelStmt, ..) => {
                    let jump = format!("(do (set {start} {index}) (continue :{label}))");
                    self.jumps.gotos.push((cursor.name(), jump));
                }
                (CXCursor_DefaultStmt, _, Some(_)) => otherwise = index,
                (CXCursor_CaseStmt, [key, _], Some(_))
                    if let Some(Number::Integer(key)) = key.number() =>
                {
                    arms.push(format!("{key} {index}"));
                }
                _ => return Err(self.unsupported(cursor)),
            }
        }
        let mut first = match subject {
            Some(subject) => {
                self.jumps.breaks.push(format!("(break :{label})"));
                format!("(match {subject} {} _ {otherwise})", arms.join(" "))
            }
            None => "0".into(),
        };
        let mut forms = Vec::new();
        for (index, statements) in sections.statements.iter().enumerate() {
            let labels = sections
                .labels
                .iter()
                .filter(|&&(it, at)| at == index && it.kind() == CXCursor_LabelStmt);
            let labels = Vec::from_iter(labels.map(|&(label, _)| label));
            let ways_in = labels.iter().chain(statements).filter_map(|&it| self.leads_into(it));
            first = ways_in.fold(first, |other, sought| format!("(if {sought} {index} {other})"));
            let arrivals = lines(labels.into_iter().map(|label| self.arrive(label)));
            let section = lines([arrivals, self.statements(statements)?]);
            forms.extend(
                (!section.is_empty()).then(|| format!("(when (<= {start} {index})\n  {section})")),
            );
        }
        self.jumps.gotos.truncate(gotos);
        self.jumps.breaks.truncate(breaks);
        forms.push(format!("(break :{label})"));
        Ok(format!("(set {start} {first})\n  (while :{label} true\n  {})", lines(forms)))
    }
}
