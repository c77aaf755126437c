//! Printing and formatting: a runtime call for each piece.

use flan_check::tree::{Piece, Sink, Write};
use flan_check::{Type, TypeKind};
use flan_plugin_api::ir::{self, Condition, Opcode, Value};
use flan_runtime::abi::collections::VEC_SIZE;
use flan_runtime::abi::{self, Spec, Style};
use flan_syntax::Position;
use smallvec::SmallVec;

use crate::emit::{Lowerer, Operand};
use crate::places::Place;
use crate::runtime;
use crate::ssa::Flow;

impl<'a> Lowerer<'_, 'a> {
    pub fn write_node(&mut self, write: &Write<'a>, position: Position) -> Flow<Operand> {
        let buffer = if let Sink::Buffer(buffer) = write.sink { Some(buffer) } else { None };
        let nodes: SmallVec<[_; 8]> =
            buffer.into_iter().chain(write.arguments.iter().copied()).collect();
        let operands = self.arguments(&nodes, false)?;
        let values = &operands[usize::from(buffer.is_some())..];
        let sink = match write.sink {
            Sink::Stdout => self.constant(ir::Type::PTR, abi::STDOUT),
            Sink::Stderr => self.constant(ir::Type::PTR, abi::STDERR),
            Sink::Buffer(_) => operands[0].scalars()[0],
            Sink::NewString => {
                let buffer = self.stack(VEC_SIZE, 8);
                self.clear(buffer, VEC_SIZE);
                buffer.base
            }
        };
        self.mark(position);
        for (value, argument) in
            values.iter().zip(write.arguments).filter(|(_, node)| node.ty.known().is_some())
        {
            let place = self.place_of(value.clone(), argument.ty);
            self.check_storage(&place, argument.ty, position);
        }
        for (value, argument) in values.iter().zip(write.arguments) {
            self.check_contents(value, argument.ty, position);
        }
        if let Sink::Buffer(_) = write.sink {
            self.check_buffer(sink, position);
        }
        let allocates = matches!(write.sink, Sink::Buffer(_) | Sink::NewString);
        if allocates && (self.is_live() || self.checks_memory()) {
            self.note_site(position);
        }
        // A stream keeps the parts until one write ends them, and padding takes several writes.
        let unfinished = match write.sink {
            Sink::Stdout => self.constant(ir::Type::PTR, abi::STDOUT + abi::UNFINISHED),
            Sink::Stderr => self.constant(ir::Type::PTR, abi::STDERR + abi::UNFINISHED),
            Sink::Buffer(_) | Sink::NewString => sink,
        };
        let ends_padded = matches!(write.pieces.last(),
            Some(Piece::Value { spec, width, .. }) if spec.width > 0 || width.is_some());
        let end = (ends_padded && unfinished != sink).then_some(Piece::Text(b""));
        let mut pieces = write.pieces.iter().copied().chain(end).peekable();
        while let Some(piece) = pieces.next() {
            let sink = if pieces.peek().is_some() { unfinished } else { sink };
            match piece {
                Piece::Text(text) => {
                    let arguments =
                        [sink, self.bytes(text), self.word(text.len() as u64), self.word(0u64)];
                    self.call_runtime(runtime::flan_write_string, arguments);
                }
                Piece::Value { argument, spec, width, precision } => {
                    let [width, precision] =
                        [width, precision].map(|index| Some(values[index?].scalars()[0]));
                    let packed = self.packed_spec(spec, width, precision);
                    self.write_value(
                        sink,
                        &values[argument],
                        write.arguments[argument].ty,
                        spec.style,
                        packed,
                    );
                }
            }
        }
        Ok(match write.sink {
            Sink::NewString => self.read(&Place::Memory(sink.into()), Type::STRING),
            _ => Operand::unit(),
        })
    }

    fn packed_spec(&mut self, spec: Spec, width: Option<Value>, precision: Option<Value>) -> Value {
        let mut packed = self.word(spec.pack());
        let one_more =
            [Spec { width: 1, ..spec }, Spec { precision: spec.precision.map(|_| 1), ..spec }];
        for (count, one_more) in [width, precision].into_iter().zip(one_more) {
            let Some(mut count) = count else { continue };
            for (relation, limit) in [(Condition::LT, 0), (Condition::GT, u16::MAX)] {
                let limit = self.word(limit);
                let is_beyond = self.compare(relation, count, limit);
                count = self.select(is_beyond, limit, count);
            }
            let field = self.binary_with(Opcode::MUL, count, one_more.pack() - spec.pack());
            packed = self.binary(Opcode::OR, packed, field);
        }
        packed
    }

    fn write_value(&mut self, sink: Value, value: &Operand, ty: Type, style: Style, spec: Value) {
        match (ty.kind(), value.scalars()) {
            (TypeKind::Int(integer), &[number]) => {
                let signed = integer.signed && matches!(style, Style::Display | Style::Debug);
                let number = self.resize(number, ir::Type::I64, signed);
                let write = if signed { runtime::flan_write_int } else { runtime::flan_write_uint };
                self.call_runtime(write, [sink, number, spec]);
            }
            (TypeKind::Float(32), &[number]) => {
                self.call_runtime(runtime::flan_write_f32, [sink, number, spec])
            }
            (TypeKind::Float(_), &[number]) => {
                self.call_runtime(runtime::flan_write_f64, [sink, number, spec])
            }
            (TypeKind::String, &[pointer, len]) => {
                self.call_runtime(runtime::flan_write_string, [sink, pointer, len, spec])
            }
            _ => {
                let arguments = [sink, self.spill(value, ty), self.descriptor(ty), spec];
                self.call_runtime(runtime::flan_write_value, arguments);
            }
        }
    }
}
