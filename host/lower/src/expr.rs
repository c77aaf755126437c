//! Lowers one expression, by handing it to the file that knows its kind.

use flan_check::tree::{Callee, ExprKind, Node, Update};
use flan_check::{Field, Shape, Type};
use flan_plugin_api::ir::{self, SymbolKind, Value};

use flan_syntax::{Name, Position};

use crate::control::Exit;
use crate::emit::{Address, Lowerer, Operand};
use crate::operands::is_pure;
use crate::places::Place;
use crate::regions::Pun;
use crate::scalars::{scalar_type, tag_scalar};
use crate::ssa::{Flow, Values};
use crate::storage::CHECK_ALLOCATOR;
use crate::{Key, runtime};

/// An Array literal of more constants than this is copied from read-only data.
const MAX_STORED_ELEMENTS: usize = 8;
/// `new` builds a larger value than this in its allocation, not on the stack.
const MAX_STACKED_BYTES: u32 = 4096;

impl<'a> Lowerer<'_, 'a> {
    /// The value of a node that is one scalar.
    #[inline]
    pub fn scalar(&mut self, node: Node<'a>) -> Flow<Value> {
        self.note_node(node);
        match node.kind {
            ExprKind::Bits(bits) => {
                Ok(self.constant(scalar_type(node.ty).expect("bits are a scalar"), bits))
            }
            ExprKind::Local(local) if let Some(variable) = self.variables_of(local) => {
                Ok(self.current.ssa.get(variable))
            }
            ExprKind::Binary(operator, operands) => match self.smooth_piece(node) {
                Some(pace) => {
                    let lower = |lowerer: &mut Self, _| lowerer.value(node);
                    Ok(self.smooth_value(pace, node.ty, None, lower)?.scalars()[0])
                }
                None => self.binary_chain(operator, operands, node),
            },
            _ => Ok(self.value(node)?.scalars()[0]),
        }
    }

    /// A value that nothing else can change.
    #[inline]
    pub fn value(&mut self, node: Node<'a>) -> Flow<Operand> {
        self.lower(node, None)
    }

    /// A value for use at once: if it is in a place, it is not copied.
    pub fn borrowed(&mut self, node: Node<'a>) -> Flow<Operand> {
        if !node.is_place() {
            return self.value(node);
        }
        self.note_node(node);
        if let Some(value) = self.folded(node) {
            return Ok(value);
        }
        let place = self.place(node)?;
        let value = self.read(&place, node.ty);
        Ok(self.after_load(value, node))
    }

    /// Evaluates a node into memory that it does not read.
    pub fn value_into(&mut self, node: Node<'a>, to: Address) -> Flow<()> {
        let value = self.lower(node, Some(to))?;
        if let Operand::Scalars(_) = value {
            self.store_value(to, node.ty, &value);
        }
        Ok(())
    }

    pub fn discard(&mut self, node: Node<'a>) -> Flow<()> {
        self.releasing(|lowerer| lowerer.borrowed(node).map(drop))
    }

    /// The value that a child gives to a parent of type `ty`.
    #[inline]
    pub fn value_for(
        &mut self,
        child: Node<'a>,
        ty: Type,
        destination: Option<Address>,
    ) -> Flow<Operand> {
        if ty == Type::UNIT {
            self.discard(child).map(|()| Operand::unit())
        } else {
            self.lower(child, destination)
        }
    }

    /// Where to build a value that lives in memory.
    pub fn destination(&mut self, given: Option<Address>, ty: Type) -> Address {
        given.unwrap_or_else(|| self.shared_stack(ty.size(), ty.align()))
    }

    /// A value in memory of its own, if it lives in memory.
    pub fn owned(&mut self, value: Operand, ty: Type, destination: Option<Address>) -> Operand {
        let Operand::Memory(from) = value else { return value };
        let to = self.destination(destination, ty);
        self.copy(to, from, ty.size());
        Operand::Memory(to)
    }

    /// A value that lives in memory is built at `destination`, if there is one.
    fn lower(&mut self, node: Node<'a>, destination: Option<Address>) -> Flow<Operand> {
        self.note_node(node);
        let (ty, position) = (node.ty, node.position);
        if let Some(pace) = self.smooth_piece(node) {
            return self.smooth_value(pace, ty, destination, |it, to| it.lower(node, to));
        }
        let unit = |()| Operand::unit();
        Ok(match node.kind {
            ExprKind::Bits(_) | ExprKind::Binary(..) => self.scalar(node)?.into(),
            ExprKind::Zero => self.zero(ty, destination),
            ExprKind::Str(text) => {
                let pointer = self.lasting_bytes(&[text, b"\0"].concat());
                if ty == Type::STRING {
                    Operand::pair(pointer, self.word(text.len() as u64))
                } else {
                    pointer.into()
                }
            }
            ExprKind::Aggregate { fields, .. } if ty.is_simd() => self.simd_literal(ty, fields)?,
            ExprKind::Aggregate { tag, fields } => {
                let parts = fields.iter().map(|&(field, value)| (value, field.offset));
                self.literal(ty, parts, |lowerer| lowerer.aggregate(ty, tag, fields, destination))?
            }
            ExprKind::Array(items) => {
                let parts = items
                    .iter()
                    .enumerate()
                    .map(|(index, &item)| (item, index as u32 * item.ty.size()));
                self.literal(ty, parts, |lowerer| lowerer.array(ty, items, destination))?
            }

            ExprKind::Local(_)
            | ExprKind::Global(_)
            | ExprKind::CGlobal(_)
            | ExprKind::Field(..)
            | ExprKind::Deref(_)
            | ExprKind::Index(..) => {
                let value = self.borrowed(node)?;
                self.owned(value, ty, destination)
            }
            ExprKind::Address(of) => self.address(of)?.into(),
            ExprKind::Implicit(conversion) => self.implicit(node, conversion)?,
            ExprKind::PointerAdd(pointer, count) => {
                let (base, count) = self.scalar_pair(pointer, count)?;
                // `(Ptr ())` steps by bytes, as C compilers let `void *` do.
                let pointee = ty.pointee().expect("it is a pointer");
                let size =
                    if pointee == Type::UNIT && !self.in_prelude() { 1 } else { pointee.size() };
                self.element(base, count, size).into()
            }
            ExprKind::Len(sequence) => {
                let place = self.place_for_len(sequence)?;
                self.check_storage(&place, sequence.ty, position);
                self.len(&place, sequence.ty).into()
            }
            ExprKind::Slice { of, from, to } => self.slice(node, of, from, to)?,

            ExprKind::View { pointer, len } => {
                let (pointer, len) = self.scalar_pair(pointer, len)?;
                let zero = self.word(0u64);
                self.check_bounds(ir::Condition::LT, [len, zero], zero, position);
                Operand::pair(pointer, len)
            }
            ExprKind::New(value) => self.allocate(value, node)?.into(),
            ExprKind::Alloc(count) => {
                let count = self.scalar(count)?;
                Operand::pair(
                    self.allocate_zeroed(count, ty.element().expect("it is a slice"), node),
                    count,
                )
            }
            ExprKind::Free(handle) if handle.ty.is_callback() || handle.ty.known().is_some() => {
                self.free_handle(handle, position).map(unit)?
            }
            ExprKind::Free(storage) => self.free(storage, position).map(unit)?,

            ExprKind::Unary(operator, operand) => self.unary(operator, operand)?.into(),
            ExprKind::Compare(comparison, operands) => {
                self.comparison(comparison, operands)?.into()
            }
            ExprKind::Convert(operand) => self.convert(operand, ty)?.into(),
            ExprKind::Lanewise(operation, operands) => {
                self.lanewise(operation, operands, ty)?.into()
            }
            ExprKind::Reinterpret(operand) => self.reinterpret(operand, ty, destination)?,
            ExprKind::Hash(key) => {
                let value = self.borrowed(key)?;
                self.check_contents(&value, key.ty, position);
                self.fingerprint(value, key.ty).into()
            }

            ExprKind::Call(callee, arguments) => {
                if let Callee::C { .. } = callee {
                    self.note_pun(Pun::To(ty));
                    arguments.iter().for_each(|argument| self.note_shared(argument.ty));
                }
                let in_memory = self.scratch.scalars(ty).is_none();
                let result = in_memory.then(|| self.destination(destination, ty));
                self.releasing(|lowerer| lowerer.call_node(node, callee, arguments, result))?
            }
            ExprKind::Function(instance) => self.function_value(instance, ty),
            ExprKind::CFunction(name) => {
                self.note_shared(ty);
                let symbol = self.symbol(Key::External(name, SymbolKind::FUNCTION));
                self.symbol_address(symbol).into()
            }
            ExprKind::Lambda(function) => self.lambda(function, node),
            ExprKind::FnToClosure(function) => {
                let (pointer, code) =
                    (self.scalar(function)?, self.symbol(Key::FnClosure(function.ty)));
                Operand::pair(self.symbol_address(code), self.bitcast(pointer, ir::Type::PTR))
            }
            ExprKind::Callback(callback) => self.callback(callback, node),
            ExprKind::Captured { index, .. } => self.captured(index).into(),
            ExprKind::Coroutine(function, arguments) => {
                self.releasing(|lowerer| lowerer.coroutine(function, arguments, position))?
            }
            ExprKind::Yield => {
                self.stray_yield(position);
                Operand::unit()
            }
            ExprKind::Resumption(&step) => self.resumption(step, node, destination)?,

            ExprKind::Block(statements) => self.block(statements, ty, destination)?,
            ExprKind::Let(local, value) => self.initialise(local, value).map(unit)?,
            ExprKind::Alias(local, pointer) => {
                let address = self.scalar(pointer)?;
                self.alias(local, address);
                Operand::unit()
            }
            ExprKind::Defer(action) => {
                self.defer(action);
                Operand::unit()
            }
            ExprKind::Set(place, value) => self.set(place, value).map(unit)?,
            ExprKind::Combine(operator, place, value) => {
                let path = self.path(place)?;
                let right =
                    self.with_path_waiting((place, &path), [value], |it| it.scalar(value))?;
                let target = self.follow(&path);
                let left = self.read(&target, place.ty).scalars()[0];
                let result = self.arithmetic(operator, left, right, place.ty, position);
                self.assign(place, &target, &result.into());
                Operand::unit()
            }
            ExprKind::Update(update) => self.update(update).map(unit)?,
            ExprKind::If(arms, otherwise) => self.conditional(arms, otherwise, ty, destination)?,
            ExprKind::And(_) | ExprKind::Or(_) => self.truth(node)?.into(),
            ExprKind::Match(subject, arms) => self.match_node(subject, arms, ty, destination)?,
            ExprKind::Loop(repeated) => self.loop_node(repeated, position).map(unit)?,
            ExprKind::Break(id) => return Err(self.exit(Exit::Break(id))),
            ExprKind::Continue(id) => return Err(self.exit(Exit::Continue(id))),
            ExprKind::Return(value) => return Err(self.return_node(value)),

            ExprKind::Signal(condition) => self.signal(condition).map(unit)?,
            ExprKind::Error(condition) => return Err(self.error(condition, position)),
            ExprKind::Require { test, condition } => {
                self.require(test, condition, position).map(unit)?
            }
            ExprKind::RequireBounds { test, index, len } => {
                let (holds, index, len) =
                    (self.scalar(test)?, self.scalar(index)?, self.scalar(len)?);
                let outside = self.not(holds);
                self.fail_if(outside, runtime::flan_bounds_error, position, [index, len]);
                Operand::unit()
            }
            ExprKind::Rarely { test, symbol, arguments } => {
                self.rare_call(test, symbol, arguments, position).map(unit)?
            }
            ExprKind::HandlerBind(handlers, body) => {
                self.handler_bind(handlers, body, destination)?
            }
            ExprKind::Catch(body, clauses) => {
                self.catch(body, clauses, ty, position, destination)?
            }
            ExprKind::InvokeRestart(name, arguments) => {
                return Err(self.invoke_restart(name, arguments, position));
            }
            ExprKind::WithArena(arena, body) => self.with_arena(arena, body, destination)?,

            ExprKind::Write(write) => self.write_node(write, position)?,
            ExprKind::Quote(template, holes) => self.quote(template, holes, ty, destination)?,
            ExprKind::FrameBoundary => {
                if self.is_live() {
                    self.mark(position);
                    self.call_runtime(runtime::flan_dev_frame_boundary, []);
                }
                Operand::unit()
            }
            ExprKind::Reentry(step) => self.reentry(step, ty, destination)?,
            ExprKind::Site => self.site(position).into(),
            ExprKind::Element(element) => self.element_word(element).into(),
            ExprKind::IsLive => {
                let is_live = self.is_live();
                self.constant(ir::Type::I8, is_live.into()).into()
            }
        })
    }

    fn rare_call(
        &mut self,
        test: Node<'a>,
        symbol: Name,
        arguments: &[Node<'a>],
        position: Position,
    ) -> Flow<()> {
        // The prelude's collections make the check that indexing does.
        if let (CHECK_ALLOCATOR, [.., allocator]) = (symbol.text(), arguments) {
            let allocator = self.scalar(allocator)?;
            self.check_allocator(allocator, position);
            return Ok(());
        }
        let (condition, callee) =
            (self.scalar(test)?, self.symbol(Key::External(symbol, SymbolKind::FUNCTION)));
        let arguments = arguments.iter().map(|argument| self.scalar(argument));
        let arguments = arguments.collect::<Flow<Values>>()?;
        self.call_rarely(condition, callee, &arguments, position);
        Ok(())
    }

    pub fn zero(&mut self, ty: Type, destination: Option<Address>) -> Operand {
        if let Some(scalars) = self.scratch.scalars(ty) {
            return Operand::Scalars(scalars.iter().map(|(_, ty)| self.constant(ty, 0)).collect());
        }
        let to = self.destination(destination, ty);
        self.clear(to, ty.size());
        Operand::Memory(to)
    }

    /// Evaluates a part of a literal that is in memory.
    fn part_into(
        &mut self,
        part: Node<'a>,
        to: Address,
        later: impl Iterator<Item = Node<'a>>,
    ) -> Flow<()> {
        self.value_into(part, to)?;
        self.hold_across(part, &Operand::Memory(to), later);
        Ok(())
    }

    fn aggregate(
        &mut self,
        ty: Type,
        tag: Option<u64>,
        fields: &[(&Field, Node<'a>)],
        destination: Option<Address>,
    ) -> Flow<Operand> {
        let after = |done: usize| fields[done..].iter().map(|&(_, value)| value);
        let tag = tag.map(|tag| (tag, self.constant(tag_scalar(ty), tag)));
        let Some(whole) = self.scratch.scalars(ty) else {
            let to = self.destination(destination, ty);
            // Only an enum with payloads lives in memory, and its tags are its variants' indices.
            let declared = tag.map_or(ty.fields(), |(tag, _)| &ty.variants()[tag as usize].fields);
            if fields.len() < declared.len()
                || matches!(ty.shape(), Shape::Union(_))
                || ty.has_bit_fields()
            {
                self.clear(to, ty.size());
            }
            if let Some((_, tag)) = tag {
                self.store(to, tag);
            }
            for (done, (field, value)) in (1..).zip(fields) {
                match Place::Memory(to).field(field) {
                    Place::Bits(bits) => {
                        self.scalar(value).map(|value| self.write_bits(bits, value))?
                    }
                    _ => self.part_into(value, to.plus(field.offset), after(done))?,
                }
            }
            return Ok(Operand::Memory(to));
        };
        let mut values = [None; ir::MAX_RESULTS];
        values[0] = tag.map(|(_, tag)| tag);
        for (done, (field, node)) in (1..).zip(fields) {
            let value = self.value(node)?;
            self.hold_across(node, &value, after(done));
            let scalars = self.scratch.scalars(field.ty).expect("a part of scalars is scalars");
            for ((within, _), &scalar) in scalars.iter().zip(value.scalars()) {
                let (index, carrier) = whole.at(field.offset + within);
                values[index] = Some(self.bitcast(scalar, carrier));
            }
        }
        let filled = whole
            .iter()
            .zip(values)
            .map(|((_, ty), value)| value.unwrap_or_else(|| self.constant(ty, 0)));
        Ok(Operand::Scalars(filled.collect()))
    }

    fn array(
        &mut self,
        ty: Type,
        items: &[Node<'a>],
        destination: Option<Address>,
    ) -> Flow<Operand> {
        let (to, size) =
            (self.destination(destination, ty), ty.element().expect("it is an Array").size());
        let bits =
            |item: &Node<'_>| if let ExprKind::Bits(bits) = item.kind { Some(bits) } else { None };
        if items.len() > MAX_STORED_ELEMENTS && items.iter().all(|item| bits(item).is_some()) {
            let bytes = items
                .iter()
                .filter_map(bits)
                .flat_map(|bits| bits.to_le_bytes().into_iter().take(size as usize));
            let from = self.bytes(&bytes.collect::<Vec<_>>());
            self.copy(to, from.into(), ty.size());
        } else {
            let last_write = items.iter().rposition(|item| !is_pure(item)).unwrap_or(0);
            for (item, index) in items.iter().zip(0..) {
                let later = &items[index as usize + 1..=last_write.max(index as usize)];
                self.part_into(item, to.plus(index * size), later.iter().rev().copied())?;
            }
        }
        Ok(Operand::Memory(to))
    }

    fn reinterpret(
        &mut self,
        operand: Node<'a>,
        ty: Type,
        destination: Option<Address>,
    ) -> Flow<Operand> {
        // A string and its bytes are one view.
        if ![operand.ty, ty].iter().all(|ty| ty.element() == Some(Type::U8)) {
            self.note_pun(Pun::From(operand.ty));
            self.note_pun(Pun::To(ty));
        }
        let value = self.borrowed(operand)?;
        if let (Some(from), Some(to)) = (self.scratch.scalars(operand.ty), self.scratch.scalars(ty))
        {
            let extent = |(offset, ty): (u32, ir::Type)| (offset, ty.bytes());
            if from.iter().map(extent).eq(to.iter().map(extent)) {
                let place = self.place_of(value.clone(), operand.ty);
                let result = self.read(&place, ty);
                return Ok(self.after_cast(&value, operand.ty, result, ty));
            }
        }
        // Padding reads as zero, so that every backend gives the same bytes.
        let memory = self.stack(ty.size(), ty.align().max(8));
        self.clear(memory, ty.size());
        self.store_value(memory, operand.ty, &value);
        let value = self.read(&Place::Memory(memory), ty);
        Ok(self.owned(value, ty, destination))
    }

    fn set(&mut self, place: Node<'a>, value: Node<'a>) -> Flow<()> {
        let path = self.path(place)?;
        let is_clearing =
            matches!(value.kind, ExprKind::Zero) && self.scratch.scalars(place.ty).is_none();
        let evaluate = |it: &mut Self| (!is_clearing).then(|| it.borrowed(value)).transpose();
        let value = self.with_path_waiting((place, &path), [value], evaluate)?;
        match (self.follow(&path), value) {
            (target, Some(value)) => self.assign(place, &target, &value),
            (Place::Memory(address), None) => self.clear(address, place.ty.size()),
            _ => unreachable!("what is not scalars is in memory"),
        }
        Ok(())
    }

    fn update(&mut self, &Update { place, setup, current, value }: &Update<'a>) -> Flow<()> {
        let path = self.path(place)?;
        let later = setup.iter().copied().chain([value]);
        let value = self.with_path_waiting((place, &path), later, |lowerer| {
            setup.iter().try_for_each(|statement| lowerer.discard(statement))?;
            let before = lowerer.follow(&path);
            let before = lowerer.read(&before, place.ty);
            lowerer.bind(current, before);
            lowerer.value(value)
        })?;
        // The function may have moved the place, by growing a Vec.
        let after = self.follow(&path);
        self.assign(place, &after, &value);
        Ok(())
    }

    fn allocate(&mut self, value: Node<'a>, node: Node<'a>) -> Flow<Value> {
        // A migration can tell the end of elements from the start of the next block, but not so a
        // single value's.
        let is_elements =
            self.is_live() && value.ty.is_aggregate() && matches!(value.ty.shape(), Shape::Plain);
        if (is_elements || value.ty.size() > MAX_STACKED_BYTES) && !value.is_place() {
            let one = self.word(1u64);
            let pointer = self.allocate_zeroed(one, value.ty, node);
            if !matches!(value.kind, ExprKind::Zero) {
                self.value_into(value, pointer.into())?;
            }
            return Ok(pointer);
        }
        let contents = self.borrowed(value)?;
        self.mark(node.position);
        let arguments = [self.site(node.position), self.element_word(value.ty)];
        let allocate = match (self.is_live(), self.checks_memory()) {
            (true, _) => runtime::flan_dev_allocate,
            (false, true) => runtime::flan_checked_allocate,
            (false, false) => runtime::flan_allocate,
        };
        let pointer = self.call_runtime(allocate, arguments);
        self.store_value(pointer.into(), value.ty, &contents);
        Ok(pointer)
    }

    fn allocate_zeroed(&mut self, count: Value, element: Type, node: Node<'a>) -> Value {
        self.mark(node.position);
        let arguments = [self.site(node.position), count, self.element_word(element)];
        let allocate = if self.is_live() {
            runtime::flan_dev_allocate_zeroed
        } else {
            runtime::flan_allocate_zeroed
        };
        self.call_runtime(allocate, arguments)
    }

    fn free(&mut self, storage: Node<'a>, position: Position) -> Flow<()> {
        let pointer = match *self.value(storage)?.scalars() {
            // An empty view owns nothing, and may hold the address of another allocation.
            [pointer, len] => {
                let (is_empty, nil) = (self.compare_with(ir::Condition::EQ, len, 0), self.null());
                self.select(is_empty, nil, pointer)
            }
            ref pointer => pointer[0],
        };
        self.mark(position);
        if self.checks_memory() {
            let site = self.site(position);
            self.call_runtime(runtime::flan_checked_free, [site, pointer]);
        } else {
            let free = if self.is_live() { runtime::flan_dev_free } else { runtime::flan_free };
            self.call_runtime(free, [pointer]);
        }
        Ok(())
    }

    fn quote(
        &mut self,
        template: &[u8],
        holes: &[Node<'a>],
        ty: Type,
        destination: Option<Address>,
    ) -> Flow<Operand> {
        let mut words = Vec::new();
        for hole in self.arguments(holes, false)? {
            words.extend(hole.scalars());
        }
        let form = self.temporary(ty);
        let arguments = [form.base, self.lasting_bytes(template), self.table(&words)];
        self.call_runtime(runtime::flan_quote, arguments);
        let value = self.read(&Place::Memory(form), ty);
        Ok(self.owned(value, ty, destination))
    }
}
