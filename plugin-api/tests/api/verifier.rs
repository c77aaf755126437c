use flan_plugin_api::ir::{self, BlockId, Builder, Convention, Op, Opcode, SymbolId, Type, Value};

use crate::sample_modules;

#[track_caller]
fn refuses(text: &str, expected: &str) {
    let error = ir::verify(&ir::parse(text).unwrap()).expect_err(text).to_string();
    assert!(error.contains(expected), "{text}\ngave: {error}");
}

#[test]
fn an_error_names_the_function_and_the_instruction() {
    refuses(
        "function @f(%x: i8) { %y = add %x, i16 1  return }",
        "in `f`: at %2: %1 has type i16, where i8 is needed",
    );
}

#[test]
fn each_rule_of_a_body_is_checked() {
    for (body, expected) in [
        ("return  a: return", "no earlier block leads to b1"),
        ("return  a: jump a", "no earlier block leads to b1"),
        ("branch %c, a, b  a: %v = not %c  jump b  b: %w = not %v  return", "does not dominate"),
        ("branch %c, a, b  a: jump b  b: jump a", "b0 enters the loop at b1 through b2"),
        ("jump a  a: jump b  b: branch %c, a, d  d: jump b", "overlap without nesting"),
        ("jump a(%p)  a(%x: i8): return", "has type ptr, where i8 is needed"),
        ("jump a(%p)  a(%x: ptr by_value 8): return", "only a parameter of a C function"),
        ("branch i32 1, a, a  a: return", "where i8 is needed"),
        ("return %c", "the function returns []"),
        ("%x = add %p, %p  return", "`add` cannot have type ptr"),
        ("%x = fadd %c, %c  return", "`fadd` cannot have type i8"),
        ("%x: i8 = zext %c  return", "`zext` cannot take i8 to i8"),
        ("%x: f64 = bitcast %p  return", "`bitcast` cannot take ptr to f64"),
        ("%x = compare lt %p, %p  return", "`lt` cannot compare ptr"),
        ("%x = compare ult f32 0, f32 1  return", "`ult` cannot compare f32"),
        ("%x = select %c, %c, %p  return", "where i8 is needed"),
        ("%x = element %p, i32 1, 4  return", "where i64 is needed"),
        ("%x = element %p, i64 1, 2147483648  return", "not below 2^31"),
        ("store [i64 0], %c  return", "where ptr is needed"),
        ("switch %p, a  a: return", "a switch needs an integer"),
        ("switch %c, a, 2 -> a, 2 -> a  a: return", "repeated or out of order"),
        ("switch %c, a, -1 -> a, 2 -> a  a: return", "repeated or out of order"),
        ("switch %c, a(%c)  a(%x: i8): return", "a switch's target has parameters"),
        ("call c @g(%c)  return", "must be widened"),
        ("call variadic @g()  return", "only a C call can be variadic"),
        ("%a: i8, %b: i8, %d: i8 = call c @g()  return", "at most 2 results"),
        ("call @f(%c)  return", "`f` takes [i8, ptr]"),
        ("%x: i8 = call @f(%c, %p)  return", "`f` gives []"),
        ("call c @f()  return", "`f` has the private convention"),
        ("call_if %c, @f()  return", "`f` has the private convention"),
        ("call @d()  return", "`d` is called, but is data"),
        ("fail_if %c, @g(f64 0)  return", "cannot take a float"),
        ("fail_if %c, @g(%p, %p, %p, %p, %p, %p, %p)  return", "over six arguments"),
        ("%v = by_value %p, 12  call c @g(%v)  return", "multiple of 8"),
        ("%v = by_value %p, 8  call @g(%v)  return", "only a C call can take"),
        ("%v = by_value %p, 8  call c @g()  return", "must take each `by_value` once"),
        ("%v = by_value %p, 8  call c @g(%v)  call c @g(%v)  return", "only be passed to the next"),
        ("%v = by_value %p, 8  jump a  a: call c @g(%v)  return", "no call follows"),
        ("slot $s size 1 align 64  return", "power of two up to 32"),
        ("%v = by_value %p, 8 align 64  call c @g(%v)  return", "mode that does not exist"),
        (
            "%v = by_value %p, 8  %w = by_value %p, 32 align 32  call c @g(%v, %w)  return",
            "needs 24 bytes before it",
        ),
        ("%x = smin %c, %c  return", "`smin` cannot have type i8"),
        ("%x = fmin i32x4 0, i32x4 0  return", "`fmin` cannot have type i32x4"),
        ("%x = add i32x4 0, i32x8 0  return", "where i32x4 is needed"),
        ("%x: i32x8 = zext i32x4 0  return", "`zext` cannot take i32x4 to i32x8"),
        ("%x: i32x4 = zext %c  return", "`zext` cannot take i8 to i32x4"),
        ("%x: i32x8 = bitcast f32x4 0  return", "`bitcast` cannot take f32x4 to i32x8"),
        ("%x: i32x4 = splat %c  return", "`splat` cannot take i8 to i32x4"),
        ("%x: i8 = compare eq i8x16 0, i8x16 0  return", "`compare` cannot have type i8"),
        ("%x = select i8x16 0, f32x4 0, f32x4 0  return", "where i32x4 is needed"),
        ("%x: i8x16 = vector %c, %c  return", "`vector` cannot have type i8x16"),
        ("%x = extract i64x2 0, 2  return", "i64x2 has no lane 2"),
        ("%x = extract %c, 0  return", "i8 has no lane 0"),
        ("%x = insert i64x2 0, 1, %c  return", "where i64 is needed"),
        ("%x = shuffle i64x2 0, i64x2 0, [0, 4]  return", "do not have the lanes [0, 4]"),
        ("%x: f64x2 = shuffle i64x2 0, i64x2 0, [0, 1]  return", "cannot have type f64x2"),
        ("%x = reduce sub i64x2 0  return", "`sub` cannot reduce i64x2"),
        ("%x = reduce jump i64x2 0  return", "`jump` cannot reduce i64x2"),
        ("%x: i64x2 = load volatile [%p]  return", "cannot be volatile"),
        ("store volatile [%p], i64x2 0  return", "cannot be volatile"),
        ("call_if %c, @g(i64x2 0)  return", "cannot take a float or a vector"),
        ("%x: i64x2, %y: i64 = call c @g()  return", "only be a function's one result"),
        (
            "%x: f64 = constant 0  call c @g(%x, %x, %x, %x, %x, %x, %x, %x, f32x4 0)  return",
            "no register left for a f32x4",
        ),
    ] {
        let function = format!("function @f(%c: i8, %p: ptr) {{ {body} }}");
        refuses(&format!("import function @g  import data @d  {function}"), expected);
    }
}

#[test]
fn each_rule_of_a_module_is_checked() {
    let data = "data @d size 32 align 8 bytes \"0123456789abcdef\"";
    refuses(&format!("{data} address 4 = @d"), "not at a multiple of 8");
    refuses(&format!("{data} address 8 = @d address 0 = @d"), "out of order");
    refuses(&format!("{data} address 16 = @d"), "outside the 16 bytes given");
    refuses("data @d size 1 align 1 bytes \"ab\"", "do not fit");
    refuses("data @d size 1 align 3", "not a power of two");
    refuses("local import data @d", "local `d` is undefined");
    refuses("import data @\"a\\x00\"", "holds a NUL");
    refuses("import data @flan.abi.x86", "kept for markers");

    let valid = ir::parse("data @a size 0 align 1  import data @b").unwrap();
    let error_after = |change: fn(&mut ir::Module)| {
        let mut module = valid.clone();
        change(&mut module);
        ir::verify(&module).unwrap_err().message
    };
    assert_eq!(error_after(|it| it.symbols[1].name = "a".into()), "two symbols are named `a`");
    assert_eq!(error_after(|it| it.data.push(it.data[0].clone())), "`a` is defined twice");
    assert_eq!(error_after(|it| it.data[0].symbol = SymbolId(2)), "there is no symbol 2");
}

#[test]
fn damaged_bits_never_panic_and_what_passes_can_be_printed() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for function in sample_modules().iter().flat_map(|module| &module.functions) {
        for _ in 0..400 {
            let mut function = function.clone();
            let number = random.choice([random.clone().u32(..12), u32::MAX]).unwrap();
            let (inst, block) =
                (random.usize(..function.insts.len()), random.usize(..function.blocks.len()));
            match (random.u8(..12), function.edges.last_mut(), function.operands.last_mut()) {
                (0, ..) => function.insts[inst].opcode = Opcode(random.u8(..120)),
                (1, ..) => function.insts[inst].ty = Type(random.u8(..9)),
                (2, ..) => function.insts[inst].mode = number as u8,
                (3, ..) => function.insts[inst].a = number,
                (4, ..) => function.insts[inst].b = number,
                (5, ..) => function.insts[inst].c = number,
                (6, ..) => function.blocks[block].end = number,
                (7, ..) => function.blocks[block].parameter_count = number,
                (8, Some(edge), _) => edge.target = BlockId(number),
                (9, Some(edge), _) => edge.arguments = number,
                (10, _, Some(operand)) => *operand = Value(number),
                _ => function.blocks[block].start = number,
            }
            match ir::verify_function(&function) {
                Ok(()) => assert!(function.to_string().ends_with("}\n")),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 10_000);
}

/// A function whose block `n` branches to `successors[n]`, or returns if that is `None`. One block
/// defines a value, and another uses it.
fn graph(successors: &[Option<[usize; 2]>], defines: usize, uses: usize) -> ir::Function {
    let mut builder = Builder::default();
    let mut defined = None;
    for (block, targets) in successors.iter().enumerate() {
        builder.start_block(false);
        let condition = builder.constant(Type::I8, 1);
        if block == defines {
            defined = Some(condition);
        }
        if block == uses {
            builder.push(Type::I8, Op::Unary(Opcode::NOT, defined.unwrap()));
        }
        let edges = targets.map(|targets| {
            targets.map(|target| {
                let edge = builder.edge();
                builder.connect(edge, BlockId(target as u32), &[]);
                edge
            })
        });
        builder.effect(match edges {
            Some([if_true, if_false]) => Op::Branch { condition, if_true, if_false },
            None => Op::Return(&[]),
        });
    }
    builder.finish(SymbolId(0), Convention::PRIVATE, &[])
}

#[test]
fn dominance_agrees_with_its_definition() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut answers = [0, 0];
    for _ in 0..3000 {
        let count = random.usize(2..40);
        let mut target = |block: usize| match random.u8(..24) {
            0 => random.usize(1..=block.max(1)),
            _ => (block + random.usize(1..4)).min(count - 1),
        };
        let mut successors: Vec<_> = (0..count - 1).map(|it| Some([it + 1, target(it)])).collect();
        successors.push(None);
        if ir::verify_function(&graph(&successors, 0, 0)).is_err() {
            continue;
        }
        let uses = random.usize(..count);
        let defines = random.usize(..=uses);
        // A block dominates another if that cannot be reached without it.
        let (mut reached, mut pending) = (vec![false; count], vec![0]);
        while let Some(block) = pending.pop() {
            if block != defines && !std::mem::replace(&mut reached[block], true) {
                pending.extend(successors[block].into_iter().flatten());
            }
        }
        let accepted = ir::verify_function(&graph(&successors, defines, uses)).is_ok();
        assert_eq!(accepted, !reached[uses], "{defines} over {uses} in {successors:?}");
        answers[usize::from(accepted)] += 1;
    }
    assert!(answers[0] > 200 && answers[1] > 200, "{answers:?}");
}

/// Climbing the dominator tree one step at a time would take hours on these.
#[test]
fn a_million_blocks_are_verified() {
    let last: usize = 1_000_000;
    let shared_exit = |block: usize| Some([block + 1, last]);
    let nested_loops = |block: usize| Some([block + 1, (last - block).min(block + 1)]);
    for shape in [&shared_exit as &dyn Fn(usize) -> _, &nested_loops] {
        let successors: Vec<_> = (0..last).map(shape).chain([None]).collect();
        assert_eq!(ir::verify_function(&graph(&successors, 0, last)), Ok(()));
    }
}

#[test]
fn each_c_convention_has_its_own_limits() {
    use flan_plugin_api::CConvention;
    use flan_plugin_api::ir::{parse, verify_for};
    let [system_v, aapcs64, win64] =
        [CConvention::SYSTEM_V, CConvention::AAPCS64, CConvention::WIN64];
    for (function, allowing) in [
        ("c @f(%x: f32) -> f32, f32, f32 { return %x, %x, %x }", &[aapcs64][..]),
        ("c @f(%x: i64) -> i64, i64, i64 { return %x, %x, %x }", &[]),
        ("c @f(%x: i64) -> i64, i64 { return %x, %x }", &[system_v, aapcs64]),
        ("c @f(%x: f32x4) { return }", &[system_v, aapcs64]),
        ("c @f(%x: f32x8) { return }", &[system_v]),
        ("c @f(%x: ptr by_value 24) { return }", &[system_v]),
        ("c @f() -> f32x4 { return f32x4 0 }", &[system_v, aapcs64, win64]),
        ("c_indirect @f(%to: ptr) { call c_indirect @f(%to) return }", &[aapcs64]),
        ("c_indirect @f(%to: i64) { return }", &[]),
    ] {
        let module = parse(&format!("function {function}")).unwrap();
        assert_eq!(parse(&module.to_string()).unwrap(), module);
        let allowed = CConvention::ALL.iter().filter(|&&it| verify_for(&module, it).is_ok());
        assert!(allowed.eq(allowing), "{function}");
    }
}
