//! Restates each C fact in `std:sdl2` as a static assertion, which gcc checks against SDL's own.

use std::fs;

use flan_syntax::{Bump, FileId, Form, Position, Reader, Source, outline};
use flan_tests::{Output, Run, Sandbox, binaries};

/// The module's own types, which SDL never sees.
const NOT_SDL: [&str; 3] = ["SdlError", "Pacer", "Event"];
/// These are only ever read from inside an event, so their last fields may be left out.
const PREFIXES: [&str; 2] = ["MouseWheelEvent", "MouseButtonEvent"];

/// Flan has no `const`, so SDL's is defined away.
const PRELUDE: &str = "#include <stddef.h>
#include <SDL2/SDL_stdinc.h>
#undef SDL_platform_h_
#define SDL_GetPlatform platform_without_const
#define const
#include <SDL2/SDL.h>
#define SAME(a, b) __builtin_types_compatible_p(__typeof__(a), __typeof__(b))
#define FIELD(type, name) ((type *)0)->name
#define SDL_RawEvent SDL_Event
#define SDL_BUTTON_UNKNOWN 0
#define window_id windowID
";

fn c_type(form: &Form) -> String {
    match (form.to_string().as_str(), form.list()) {
        ("()", _) => "void".into(),
        ("(Ptr u8)", _) => "char *".into(),
        ("f32", _) => "float".into(),
        ("bool", _) => "Uint8".into(),
        (_, Some([head, count, element])) if head.is_symbol("Array") => {
            format!("__typeof__({}[{count}])", c_type(element))
        }
        (_, Some([_, target])) => format!("{} *", c_type(target)),
        (name, _) => match name.split_at(1) {
            ("u", bits) => format!("Uint{bits}"),
            ("i", bits) => format!("Sint{bits}"),
            _ => format!("SDL_{name}"),
        },
    }
}

fn c_name(name: &Form) -> String {
    name.to_string().replace('-', "_")
}

fn pairs<'a>(vector: &Form<'a>) -> impl Iterator<Item = (String, String)> + use<'a> {
    let items = vector.vector().expect("fields and parameters are in a vector");
    items.chunks(2).map(|pair| (c_name(&pair[0]), c_type(&pair[1])))
}

fn fact(condition: String) -> String {
    format!("_Static_assert({condition}, \"{condition}\");\n")
}

fn aggregate(keyword: &str, name: &str, fields: &Form) -> String {
    let members: String = pairs(fields).map(|(field, kind)| format!("{kind} {field}; ")).collect();
    let (ours, theirs) = (format!("{keyword} flan_{name}"), format!("SDL_{name}"));
    let relation = if PREFIXES.contains(&name) { "<=" } else { "==" };
    let mut text = format!("{ours} {{ {members}}};\n");
    text += &fact(format!("sizeof({ours}) {relation} sizeof({theirs})"));
    text += &fact(format!("_Alignof({ours}) == _Alignof({theirs})"));
    for (field, kind) in pairs(fields).filter(|(field, _)| field != "padding") {
        text += &fact(format!("offsetof({ours}, {field}) == offsetof({theirs}, {field})"));
        text += &fact(format!("SAME({kind}, FIELD({theirs}, {field}))"));
    }
    text
}

fn assertions(definition: &Form) -> String {
    let [head, name, rest @ ..] = definition.list().expect("it is a definition") else {
        panic!("{definition} has no name");
    };
    let type_name = name.to_string();
    let rest = match rest {
        [doc, rest @ ..] if doc.string().is_some_and(|text| text.contains(&b' ')) => rest,
        _ => rest,
    };
    match (head.to_string().trim_end_matches('-'), rest) {
        ("link" | "defn", _) => String::new(),
        _ if NOT_SDL.contains(&type_name.as_str()) => String::new(),
        // An opaque type: what points to it shows that SDL has it.
        ("defstruct", [_, _]) | ("defconst", [_]) => String::new(),
        ("defstruct", [.., fields]) => aggregate("struct", &type_name, fields),
        ("defunion", [fields]) => aggregate("union", &type_name, fields),
        ("defconst", [_, value]) => fact(format!("SDL_{} == {value}", c_name(name).to_uppercase())),
        ("defenum", variants) => {
            let prefix = match type_name.as_str() {
                "Key" => "SCANCODE_",
                "Button" => "BUTTON_",
                _ => "",
            };
            let variant = |variant: &[Form]| {
                let name = variant[0].to_string().replace("Digit", "").to_uppercase();
                fact(format!("SDL_{prefix}{name} == {}", variant[1]))
            };
            variants.iter().filter_map(Form::list).map(variant).collect()
        }
        ("defextern", [symbol, parameters, result]) => {
            let types = Vec::from_iter(pairs(parameters).map(|(_, kind)| kind)).join(", ");
            let types = if types.is_empty() { "void" } else { &types };
            let symbol = symbol.to_string().replace('"', "");
            fact(format!("SAME({symbol}, {} ({types}))", c_type(result)))
        }
        _ => panic!("nothing checks {definition}"),
    }
}

fn judge(module: &str) -> Output {
    let source = Source::new(String::new(), module.into(), Position::new(FileId(1), 1, 1));
    let (arena, mut c) = (Bump::new(), PRELUDE.to_owned());
    for extent in outline(&source, &mut Vec::new()) {
        c += &assertions(&Reader::new(&source, extent, &arena).whole().expect("the module reads"));
    }
    let sandbox = Sandbox::new();
    let mut gcc = binaries::tool("gcc", "gcc");
    let output = gcc
        .args(["-fsyntax-only", "-DSDL_DISABLE_IMMINTRIN_H"])
        .arg(sandbox.write("facts.c", c))
        .run();
    assert!(!output.stderr.contains("No such file"), "install the package `libsdl2-dev`");
    output
}

#[test]
fn the_module_agrees_with_the_headers() {
    let path = binaries::repository().join("runtime/flan/std/sdl2.flan");
    judge(&fs::read_to_string(path).expect("it is in the checkout")).success();
}

#[test]
fn a_wrong_binding_would_be_caught() {
    let wrong = [
        "(defconst init-video u32 0x10)",
        "(defenum Key (Left 79))",
        "(defstruct FPoint [y f32 x f32])",
        "(defstruct Rect [x f32 y i32 w i32 h i32])",
        "(defextern delay \"SDL_Delay\" [milliseconds u64] ())",
    ];
    for definition in wrong {
        assert!(judge(definition).failure(1).contains("static assertion failed"), "{definition}");
    }
}
