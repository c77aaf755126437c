//! The header's macros, and which of them it is safe to expand outside the header.

use std::path::PathBuf;

use clang_sys::CXCursor_MacroDefinition;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Why;
use crate::clang::Unit;

pub struct Macro {
    pub name: String,
    /// Nothing if it is not written like a function.
    pub parameters: Option<Vec<String>>,
    pub body: Vec<String>,
    pub file: PathBuf,
    pub line: u32,
    pub column: u32,
}

/// The last definition of each name, in the order of the first.
#[derive(Default)]
pub struct Macros {
    pub all: Vec<Macro>,
    by_name: FxHashMap<String, usize>,
}

pub fn collect(unit: &Unit<'_>) -> Macros {
    let mut macros = Macros::default();
    for cursor in unit.top_level().into_iter().filter(|it| it.kind() == CXCursor_MacroDefinition) {
        let location = cursor.location();
        let Some(file) = location.file else { continue };
        let mut tokens = cursor.tokens().into_iter().skip(1);
        let parameters = cursor.is_function_like_macro().then(|| {
            let inside = tokens.by_ref().skip(1).take_while(|token| token != ")");
            inside.filter(|token| token != ",").collect()
        });
        let (line, column) = (location.line, location.column);
        let found = Macro {
            name: cursor.name(),
            parameters,
            body: tokens.collect(),
            file: file.path(),
            line,
            column,
        };
        match macros.by_name.get(&found.name) {
            Some(&earlier) => macros.all[earlier] = found,
            None => {
                macros.by_name.insert(found.name.clone(), macros.all.len());
                macros.all.push(found);
            }
        }
    }
    macros
}

impl Macro {
    pub fn is_empty(&self) -> bool {
        self.body.is_empty()
    }

    /// The names in a body such as `st_mtim.tv_sec`.
    pub fn field_path(&self) -> Option<Vec<&str>> {
        let steps = Vec::from_iter(self.body.split(|token| token == "."));
        (self.parameters.is_none() && steps.iter().all(|step| step.len() == 1))
            .then(|| steps.iter().map(|step| step[0].as_str()).collect())
    }

    fn is_balanced(&self) -> bool {
        let mut open = Vec::new();
        self.body.iter().all(|token| match token.as_str() {
            "(" | "[" | "{" => {
                open.push(token.as_str());
                true
            }
            ")" => open.pop() == Some("("),
            "]" => open.pop() == Some("["),
            "}" => open.pop() == Some("{"),
            _ => true,
        }) && open.is_empty()
    }
}

impl Macros {
    fn get(&self, name: &str) -> Option<&Macro> {
        self.by_name.get(name).map(|&index| &self.all[index])
    }

    /// What is left when a macro that is one name, and any such that it names, have been expanded.
    pub fn final_name<'m>(&'m self, start: &'m Macro) -> Option<&'m str> {
        let (mut seen, mut current) = (vec![&start.name], start);
        loop {
            let ([name], None) = (&current.body[..], &current.parameters) else { return None };
            match self.get(name).filter(|next| next.parameters.is_none() && !seen.contains(&name)) {
                Some(next) => current = next,
                None => return Some(name),
            }
            seen.push(name);
        }
    }

    /// A macro, and those that it names, directly or not.
    pub fn reached_from<'m>(&'m self, start: &'m Macro) -> Vec<&'m Macro> {
        let (mut seen, mut reached, mut done) = (FxHashSet::default(), vec![start], 0);
        while let Some(&next) = reached.get(done) {
            let named = next.body.iter().filter_map(|token| self.get(token));
            reached.extend(named.filter(|named| seen.insert(&named.name)));
            done += 1;
        }
        reached
    }

    /// Why a use of it would derail the parser, or would mean something else at each use.
    pub fn obstacle(&self, start: &Macro) -> Option<Why> {
        if start.parameters.iter().flatten().any(|parameter| parameter == "...") {
            return Some("it is a macro with any number of arguments".into());
        }
        for next in self.reached_from(start) {
            if !next.is_balanced() {
                return Some("it is a macro whose brackets do not match".into());
            }
            for token in &next.body {
                match token.as_str() {
                    "__LINE__"
                    | "__FILE__"
                    | "__COUNTER__"
                    | "__DATE__"
                    | "__TIME__"
                    | "__func__"
                    | "__FUNCTION__"
                    | "__PRETTY_FUNCTION__" => {
                        return Some(format!("it is a macro that uses {token}"));
                    }
                    "#" | "##" | "typeof" | "__typeof" | "__typeof__" | "__auto_type"
                    | "_Generic" | "return" | "goto"
                        if start.parameters.is_some() =>
                    {
                        return Some(format!(
                            "it is a macro that uses `{token}`, as no function can"
                        ));
                    }
                    _ => {}
                }
            }
        }
        None
    }
}
