use flan_plugin_api::ir::{self, Data, Literal, Module, SymbolKind, Type, Visibility};

use crate::sample_modules;

#[test]
fn printing_and_parsing_round_trip() {
    for module in sample_modules() {
        let text = module.to_string();
        let again = ir::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_eq!(again.to_string(), text);
        for (before, after) in module.functions.iter().zip(&again.functions) {
            let mut renamed = after.clone();
            renamed.map_symbols(|id| {
                let position = module.symbols.iter().position(|it| it == again.symbol(id));
                ir::SymbolId(position.unwrap() as u32)
            });
            assert_eq!(*before, renamed);
        }
    }
}

#[test]
fn shorthand_prints_in_full() {
    let module = ir::parse(
        "local function noinline @f(%x: i8) -> i8 {
            slot $s size 4 align 2
            store volatile [$s - 2], f32 0.1
            switch %x, out, -1 -> out
        cold out:
            %y = add %x, i8 255
            return %y
        }",
    );
    let expected = "
local function noinline @f(%0: i8) -> i8 {
    slot $0 size 4 align 2
    %1: ptr = slot_address $0
    %2: f32 = constant 0.1
    store volatile [%1 - 2], %2
    switch %0, b1, 255 -> b1
cold b1:
    %5: i8 = constant -1
    %6: i8 = add %0, %5
    return %6
}
";
    assert_eq!(module.unwrap().to_string(), expected);
}

#[test]
fn any_name_and_any_bytes_survive() {
    let mut random = fastrand::Rng::with_seed(1);
    let alphabet: Vec<char> =
        "ab0\"\\'@%$;:,(){}[]= \t\n\r\x01\x7fé→\u{a0}\u{2028}".chars().collect();
    for _ in 0..2000 {
        let name: String =
            (0..random.usize(1..6)).map(|_| random.choice(&alphabet).unwrap()).collect();
        let mut module = Module::default();
        let symbol = module.declare(&name, SymbolKind::DATA, Visibility::HIDDEN);
        let bytes = (0..random.usize(..70)).map(|_| random.u8(..)).collect();
        module.data.push(Data { symbol, size: 70, align: 1, bytes, ..Data::default() });
        assert_eq!(ir::parse(&module.to_string()).as_ref(), Ok(&module), "{name:?}");
    }
}

#[test]
fn any_constant_survives() {
    let mut random = fastrand::Rng::with_seed(1);
    for &ty in &Type::ALL[1..] {
        let nans_and_zeros = [u64::MAX, 0x7FF0_0000_7F80_0001, 1 << 63 | 1 << 31, 1 << 63];
        for bits in (0..2000).map(|_| random.u64(..)).chain(nans_and_zeros) {
            let literal = Literal { ty, bits: ty.truncate(bits) };
            assert_eq!(Literal::parse(ty, &literal.to_string()), Some(literal));
        }
    }
}

#[test]
fn errors_name_the_cause_and_the_place() {
    for (text, expected) in [
        ("fn @f", "1:1: expected `function` or `data`, found `fn`"),
        ("function @é() {\n  return", "2:9: expected a block's label, but the text ends"),
        ("function @é() { jump b }", "1:22: `b` is not a block of this function"),
        ("function @f() { jump b  b(%x: i8): return }", "1:22: `b` takes 1, not 0"),
        ("function @f() { call @g() return }", "1:22: `@g` is not imported or defined"),
        ("function @f() { return %x }", "1:24: `%x` is not defined yet"),
        ("function @f(%x: i8, %x: i8) { return }", "1:21: `%x` is defined twice"),
        ("function @f() { return i8 256 }", "1:27: expected a constant that fits i8, found `256`"),
        ("function @f() { %x = load [ptr 0] }", "1:17: `%x` needs a type"),
        ("function @f() { neg i8 1 }", "1:17: `neg` defines a value, which needs a name"),
        ("function @f() { %x = return }", "1:22: `return` defines no value"),
        ("function @f() { }", "1:17: expected an instruction, found `}`"),
        ("import data @x import data @x", "1:28: `@x` is declared twice"),
        ("import data @\"x", "1:13: expected a symbol such as `@name`, found `@\"x`"),
    ] {
        assert_eq!(ir::parse(text).unwrap_err().to_string(), expected, "{text}");
    }
}

#[test]
fn damaged_text_never_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for module in sample_modules().iter().filter(|module| !module.functions.is_empty()) {
        let text = module.to_string();
        let words: Vec<&str> = text.split_inclusive([' ', '\n', '(', '"']).collect();
        for _ in 0..150 {
            let mut damaged = words.clone();
            damaged[random.usize(..words.len())] = words[random.usize(..words.len())];
            let parsed = ir::parse(&damaged.concat());
            refused += usize::from(!parsed.is_ok_and(|module| ir::verify(&module).is_ok()));
        }
    }
    assert!(refused > 1000);
}
