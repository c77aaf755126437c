//! Reads a module's items. Function bodies are read in `parse_body`.

use rustc_hash::FxHashMap;

use super::lexer::{Lexer, ParseError, Parsed, Token, unquote};
use super::parse_body::BodyParser;
use crate::ir::{
    Convention, Data, Inlining, MarkerUse, Module, Relocation, SymbolId, SymbolKind, Visibility,
};

/// Reads the text that a [`Module`] prints as. The result still has to be verified.
pub fn parse(text: &str) -> Result<Module, ParseError> {
    let mut parser = Parser {
        lexer: Lexer::new(text),
        module: Module::default(),
        ids: FxHashMap::default(),
        undeclared: Vec::new(),
    };
    while !parser.lexer.peek().text.is_empty() {
        parser.item()?;
    }
    match parser.undeclared.iter().flatten().next() {
        Some(&token) => {
            Err(parser.lexer.error(token, format!("`{}` is not imported or defined", token.text)))
        }
        None => Ok(parser.module),
    }
}

pub(super) struct Parser<'a> {
    pub(super) lexer: Lexer<'a>,
    module: Module,
    ids: FxHashMap<String, SymbolId>,
    /// For each symbol that has no item yet, its first use.
    undeclared: Vec<Option<Token<'a>>>,
}

impl Parser<'_> {
    fn item(&mut self) -> Parsed {
        if self.lexer.accept("marker") {
            let choices = "`none`, `define` or `require`";
            self.module.marker = self.lexer.expect_with(choices, MarkerUse::from_name)?;
            return Ok(());
        }
        let visibility = self.lexer.accept_with(Visibility::from_name);
        let visibility = visibility.unwrap_or(Visibility::DEFAULT);
        let import = self.lexer.accept("import");
        let kind = self.lexer.expect_with("`function` or `data`", SymbolKind::from_name)?;
        if import {
            self.declare(kind, visibility)?;
        } else if kind == SymbolKind::DATA {
            let symbol = self.declare(kind, visibility)?;
            self.data(symbol)?;
        } else {
            let convention = self.lexer.accept_with(Convention::from_name).unwrap_or_default();
            let inlining =
                if self.lexer.accept("noinline") { Inlining::NEVER } else { Inlining::AUTO };
            let cold = self.lexer.accept("cold");
            let symbol = self.declare(kind, visibility)?;
            let mut function = BodyParser::new(self).function(symbol, convention, cold)?;
            function.inlining = inlining;
            self.module.functions.push(function);
        }
        Ok(())
    }

    /// Reads `@name`, which may be declared later.
    pub(super) fn symbol(&mut self) -> Parsed<SymbolId> {
        let token = self.lexer.peek();
        let name = self.lexer.expect_with("a symbol such as `@name`", |text| {
            match text.strip_prefix('@')? {
                "" => None,
                quoted if quoted.starts_with('"') => String::from_utf8(unquote(quoted)?).ok(),
                bare => Some(bare.to_owned()),
            }
        })?;
        Ok(*self.ids.entry(name).or_insert_with_key(|name| {
            self.undeclared.push(Some(token));
            self.module.declare(name, SymbolKind::FUNCTION, Visibility::DEFAULT)
        }))
    }

    fn declare(&mut self, kind: SymbolKind, visibility: Visibility) -> Parsed<SymbolId> {
        let token = self.lexer.peek();
        let id = self.symbol()?;
        if self.undeclared[id.index()].take().is_none() {
            return Err(self.lexer.error(token, format!("`{}` is declared twice", token.text)));
        }
        let symbol = &mut self.module.symbols[id.index()];
        (symbol.kind, symbol.visibility) = (kind, visibility);
        Ok(id)
    }

    fn data(&mut self, symbol: SymbolId) -> Parsed {
        let size = self.lexer.named_number("size")?;
        let align = self.lexer.named_number("align")?;
        let writable = self.lexer.accept("writable");
        let mut data = Data { symbol, size, align, writable, ..Data::default() };
        while self.lexer.accept("bytes") {
            data.bytes.extend(self.lexer.expect_with("a string with valid escapes", unquote)?);
        }
        while self.lexer.accept("address") {
            let offset = self.lexer.number()?;
            self.lexer.expect("=")?;
            let symbol = self.symbol()?;
            data.relocations.push(Relocation { offset, symbol, addend: self.lexer.offset()? });
        }
        self.module.data.push(data);
        Ok(())
    }
}
