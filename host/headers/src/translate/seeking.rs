//! Translates a `goto` into a block.
//!
//! It sets a local to the label's number, and starts the function's body again. While that local is
//! not zero, every statement is skipped that does not hold the label, and so is every test on the way
//! to it. The label sets it back.

use clang_sys::*;

use super::Translator;
use crate::clang::Cursor;
use crate::types::Type;

#[derive(Default)]
pub struct Seeking {
    /// The names of the labels that are reached in this way. They are numbered from 1.
    labels: Vec<String>,
    /// The local.
    target: String,
    /// The label of the loop around the body.
    body: String,
}

pub fn is_label(statement: Cursor<'_>) -> bool {
    matches!(statement.kind(), CXCursor_CaseStmt | CXCursor_DefaultStmt | CXCursor_LabelStmt)
}

/// Lists the labels that some `goto` finds in none of the blocks around it.
fn find_sought(statement: Cursor<'_>, around: &mut Vec<String>, sought: &mut Vec<String>) {
    let (children, outer) = (statement.children(), around.len());
    match (statement.kind(), &children[..]) {
        (CXCursor_GotoStmt, [label]) if !around.contains(&label.name()) => {
            sought.extend(Some(label.name()).filter(|name| !sought.contains(name)));
        }
        (CXCursor_CompoundStmt, _) => {
            for &child in &children {
                let chain = std::iter::successors(Some(child), |label| label.children().pop());
                around.extend(chain.take_while(|&it| is_label(it)).map(Cursor::name));
            }
        }
        _ => {}
    }
    children.into_iter().for_each(|child| find_sought(child, around, sought));
    around.truncate(outer);
}

impl<'u> Translator<'_, 'u> {
    pub(super) fn prepare_seeking(&mut self, body: Cursor<'u>) {
        find_sought(body, &mut Vec::new(), &mut self.seeking.labels);
        if !self.seeking.labels.is_empty() {
            self.seeking.target = self.local("sought", Type::I64).text;
            self.seeking.body = self.fresh("body");
        }
    }

    /// The function's forms, so that they can be started again.
    pub(super) fn restartable(&self, forms: String) -> String {
        match &self.seeking {
            Seeking { labels, .. } if labels.is_empty() => forms,
            Seeking { body, .. } => format!("(while :{body} true\n  {forms}\n  (break :{body}))"),
        }
    }

    fn label_number(&self, label: &str) -> Option<usize> {
        Some(self.seeking.labels.iter().position(|name| name == label)? + 1)
    }

    pub(super) fn seek(&self, label: &str) -> Option<String> {
        let Seeking { target, body, .. } = &self.seeking;
        Some(format!("(do (set {target} {}) (continue :{body}))", self.label_number(label)?))
    }

    /// The forms that a label stands for.
    pub(super) fn arrive(&self, label: Cursor<'u>) -> String {
        let target = &self.seeking.target;
        self.label_number(&label.name()).map_or(String::new(), |number| {
            format!("(when (= {target} {number}) (set {target} 0))")
        })
    }

    /// A test of whether a label in `statement` is being sought, if one ever is.
    pub(super) fn leads_into(&self, statement: Cursor<'u>) -> Option<String> {
        let tests = self.seeking.labels.iter().zip(1..).filter(|(name, _)| {
            statement.holds(&|it| it.kind() == CXCursor_LabelStmt && it.name() == **name)
        });
        let tests = tests.map(|(_, number)| format!("(= {} {number})", self.seeking.target));
        tests.reduce(|one, other| format!("(or {one} {other})"))
    }

    pub(super) fn is_not_seeking(&self) -> String {
        format!("(= {} 0)", self.seeking.target)
    }

    /// The test that leads into `branch`. `whole` is the statement that has them.
    pub(super) fn test_before(
        &self,
        test: String,
        branch: Cursor<'u>,
        whole: Cursor<'u>,
    ) -> String {
        if self.leads_into(whole).is_none() {
            return test;
        }
        let sought = self.leads_into(branch).unwrap_or_else(|| "false".into());
        format!("(if {} {test} {sought})", self.is_not_seeking())
    }

    /// The forms of a statement that comes before a label that may be sought.
    pub(super) fn skippable(&self, statement: Cursor<'u>, forms: String) -> String {
        match (self.leads_into(statement), self.is_not_seeking()) {
            _ if forms.is_empty() => forms,
            (Some(sought), usual) => format!("(when (or {usual} {sought})\n  {forms})"),
            (None, usual) => format!("(when {usual}\n  {forms})"),
        }
    }
}
