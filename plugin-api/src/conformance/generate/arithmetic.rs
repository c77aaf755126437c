//! Every pure opcode at every width, on edge values, as parameters and as constants.

use super::edges::{conversion_edges, edges};
use super::{Case, TYPES, Writer, case, constant, emit};
use crate::conformance::interpret::divides;
use crate::ir::{Condition, Opcode, Type};

pub(super) fn add_cases(cases: &mut Vec<Case>) {
    for ty in TYPES {
        for &opcode in Opcode::ALL {
            if opcode.combines(ty) {
                cases.push(case(format!("{opcode}/{ty}"), move |out| binary(out, opcode, ty)));
            }
            for to in TYPES.into_iter().filter(|&to| opcode.converts(ty, to)) {
                let name = format!("{opcode}/{ty}/{to}");
                cases.push(case(name, move |out| unary(out, opcode, ty, to)));
            }
        }
        for &condition in Condition::ALL.iter().filter(|condition| condition.applies_to(ty)) {
            let name = format!("compare/{condition}/{ty}");
            cases.push(case(name, move |out| compare(out, condition, ty)));
        }
        cases.push(case(format!("select/{ty}"), move |out| select(out, ty)));
    }
}

fn call_with_pairs(out: &mut Writer, function: &str, values: &[u64]) {
    for &left in values {
        values.iter().for_each(|&right| out.call(function, &[left, right]));
    }
}

fn binary(out: &mut Writer, opcode: Opcode, ty: Type) {
    let values = edges(ty);
    emit!(out, "function c @variables(%a: {ty}, %b: {ty}) -> {ty} {{");
    emit!(out, "%r = {opcode} %a, %b  return %r }}");
    call_with_pairs(out, "variables", &values);

    let mut two_results = |parameter: &str, [a, b, c, d]: [&str; 4], arguments: &[&[u64]]| {
        let name = out.fresh("constant");
        emit!(out, "function c @{name}({parameter}) -> {ty}, {ty} {{");
        emit!(out, "%r = {opcode} {a}, {b}  %s = {opcode} {c}, {d}  return %r, %s }}");
        arguments.iter().for_each(|arguments| out.call(&name, arguments));
    };
    let (parameter, each): (_, Vec<_>) = (format!("%x: {ty}"), values.chunks(1).collect());
    let divides = divides(opcode);
    for (index, &bits) in values.iter().enumerate() {
        let fixed = constant(ty, bits);
        // Zero is never a divisor; its place goes to the case of one operand used twice.
        let right = if divides && bits == 0 { "%x" } else { &fixed };
        two_results(&parameter, ["%x", right, &fixed, "%x"], &each);
        if (1..6).contains(&index) {
            let other = constant(ty, values[index + 1]);
            two_results("", [&fixed, &other, &other, &fixed], &[&[]]);
        }
    }
    if !divides {
        two_results(&parameter, ["%x"; 4], &each);
    }
}

fn unary(out: &mut Writer, opcode: Opcode, from: Type, to: Type) {
    out.exact_nans = matches!(opcode, Opcode::FNEG | Opcode::FABS | Opcode::BITCAST);
    emit!(out, "function c @variable(%a: {from}) -> {to} {{ %r: {to} = {opcode} %a  return %r }}");
    conversion_edges(from).iter().for_each(|&bits| out.call("variable", &[bits]));
    for pair in edges(from).chunks_exact(2) {
        let (name, [a, b]) = (out.fresh("constant"), [0, 1].map(|n| constant(from, pair[n])));
        emit!(out, "function c @{name}() -> {to}, {to} {{");
        emit!(out, "%r: {to} = {opcode} {a}  %s: {to} = {opcode} {b}  return %r, %s }}");
        out.call(&name, &[]);
    }
}

/// A backend may fuse a comparison with its user, so each kind of user gets one. Each adds a
/// decimal digit to the result.
fn compare(out: &mut Writer, condition: Condition, ty: Type) {
    let values = edges(ty);
    emit!(out, "local function c @mark(%at: ptr) {{ store [%at], i32 100  return }}");
    let function = |out: &mut Writer, parameters: &str, left: &str, right: &str| {
        let name = out.fresh("compare");
        let (test, reversed) = (format!("{left}, {right}"), format!("{right}, {left}"));
        emit!(
            out,
            "function c @{name}({parameters}) -> i32 {{
                slot $called size 4 align 4
                store [$called], i32 0
                %value = compare {condition} {test}
                %ones: i32 = zext %value
                %select = compare {condition} {reversed}
                %tens = select %select, i32 10, i32 0
                %sum = add %ones, %tens
                %call = compare {condition} {test}
                call_if %call, @mark($called)
                %hundreds: i32 = load [$called]
                %total = add %sum, %hundreds
                %branch = compare {condition} {test}
                branch %branch, yes, no
            no: return %total
            yes: %more = add %total, i32 1000  return %more
            }}"
        );
        name
    };
    let name = function(out, &format!("%a: {ty}, %b: {ty}"), "%a", "%b");
    call_with_pairs(out, &name, &values);
    for &bits in values.iter().take(11) {
        let name = function(out, &format!("%x: {ty}"), "%x", &constant(ty, bits));
        values.iter().for_each(|&bits| out.call(&name, &[bits]));
    }
    let name = function(out, "", &constant(ty, values[2]), &constant(ty, values[3]));
    out.call(&name, &[]);
}

fn select(out: &mut Writer, ty: Type) {
    out.exact_nans = true;
    let values = edges(ty);
    for (index, &bits) in values.iter().enumerate() {
        let (name, fixed) = (out.fresh("select"), constant(ty, bits));
        emit!(out, "function c @{name}(%c: i8, %a: {ty}, %b: {ty}) -> {ty}, {ty} {{");
        emit!(out, "%r = select %c, %a, %b  %s = select %c, {fixed}, %a  return %r, %s }}");
        let other = values[(index + 1) % values.len()];
        [0, 1].into_iter().for_each(|truth| out.call(&name, &[truth, other, bits]));
    }
    // The shapes of `min` and `max`, whose machine instructions treat NaN and -0.0 their own way.
    for condition in Condition::ALL.iter().filter(|condition| condition.applies_to(ty)) {
        let name = format!("select_{condition}");
        emit!(out, "function c @{name}(%a: {ty}, %b: {ty}) -> {ty}, {ty} {{");
        emit!(out, "%c = compare {condition} %a, %b  %r = select %c, %a, %b");
        emit!(out, "%d = compare {condition} %a, %b  %s = select %d, %b, %a  return %r, %s }}");
        call_with_pairs(out, &name, &values[..8]);
    }
}
