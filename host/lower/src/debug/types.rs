//! Flan's types in a debugger's terms. `describe` says why these are not made from descriptors.

use flan_check::{Field, Shape, Type, TypeKind};
use flan_plugin_api::debug::{self, Kind, Member};

use crate::numbering::Numbering;

/// What needs an entry. An enum with payloads needs several.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Described {
    Whole(Type),
    Tag(Type),
    /// The fields of the variant with this index.
    Payload(Type, usize),
}

#[derive(Default)]
pub(super) struct DebugTypes(Numbering<Described>);

impl DebugTypes {
    pub fn index(&mut self, ty: Type) -> u32 {
        self.0.number(Described::Whole(ty))
    }

    /// Describes every type that has an index, and those that they lead to.
    pub fn finish(mut self) -> Vec<debug::Type> {
        let mut types = Vec::new();
        while let Some(&entry) = self.0.items().get(types.len()) {
            types.push(match entry {
                Described::Whole(ty) => self.whole(ty),
                Described::Tag(ty) => debug::Type { name: "".into(), ..enumeration(ty) },
                Described::Payload(ty, index) => {
                    let fields = self.record(Kind::STRUCT, ty, &ty.variants()[index].fields);
                    debug::Type { name: "".into(), ..fields }
                }
            });
        }
        types
    }

    fn whole(&mut self, ty: Type) -> debug::Type {
        let address = Type::UNIT.pointer();
        match ty.kind() {
            TypeKind::Bool => named(Kind::BOOL, ty),
            TypeKind::Int(integer) if integer.signed => named(Kind::SIGNED, ty),
            TypeKind::Int(_) => named(Kind::UNSIGNED, ty),
            TypeKind::Float(_) => named(Kind::FLOAT, ty),
            TypeKind::Fn(..) => named(Kind::POINTER, ty),
            TypeKind::Callback(..) => {
                let members = vec![self.field("handle", Type::U64, 0)].into();
                debug::Type { members, ..named(Kind::STRUCT, ty) }
            }
            TypeKind::Ptr(to) => {
                let element = (to != Type::UNIT).then(|| self.index(to)).into();
                debug::Type { kind: Kind::POINTER, size: 8, element, ..debug::Type::default() }
            }
            TypeKind::Array(count, element) => {
                let (size, element) = (ty.size(), Some(self.index(element)).into());
                debug::Type { kind: Kind::ARRAY, size, element, count, ..debug::Type::default() }
            }
            TypeKind::String => self.pair(ty, [("ptr", Type::U8.pointer()), ("len", Type::I64)]),
            TypeKind::Slice(of) => self.pair(ty, [("ptr", of.pointer()), ("len", Type::I64)]),
            TypeKind::Closure(..) => self.pair(ty, [("code", address), ("environment", address)]),
            TypeKind::Nominal(..) => match ty.shape() {
                Shape::Enum(_) if ty.is_plain_enum() => enumeration(ty),
                Shape::Enum(_) => self.variants(ty),
                Shape::Union(fields) => self.record(Kind::UNION, ty, fields),
                _ => self.record(Kind::STRUCT, ty, ty.fields()),
            },
            TypeKind::Unit
            | TypeKind::Never
            | TypeKind::Error
            | TypeKind::Variable(_)
            | TypeKind::Size(_)
            | TypeKind::ArrayOf(..) => named(Kind::STRUCT, Type::UNIT),
        }
    }

    fn field(&mut self, name: &str, ty: Type, offset: u32) -> Member {
        Member { name: name.into(), ty: self.index(ty), offset, value: 0 }
    }

    fn record(&mut self, kind: Kind, ty: Type, fields: &[Field]) -> debug::Type {
        let members = fields.iter().map(|it| {
            // A debugger takes C's names, and `t.0` is not one.
            let name = format!("{}{}", if ty.is_tuple() { "_" } else { "" }, it.name);
            let member = self.field(&name, it.ty, it.offset);
            it.bits
                .into_iter()
                .fold(member, |member, bits| member.with_bits(bits.start, bits.width))
        });
        debug::Type { members: members.collect(), ..named(kind, ty) }
    }

    /// A struct of two words.
    fn pair(&mut self, ty: Type, words: [(&str, Type); 2]) -> debug::Type {
        let members =
            words.into_iter().zip([0, 8]).map(|((name, ty), at)| self.field(name, ty, at));
        debug::Type { members: members.collect(), ..named(Kind::STRUCT, ty) }
    }

    /// The tag, then the fields of each variant that has any. DWARF's own variant parts would hide
    /// those that are not in use, but gdb then gets the size of an enclosing struct wrong.
    fn variants(&mut self, ty: Type) -> debug::Type {
        let variants = ty.variants().iter().enumerate().filter(|(_, it)| !it.fields.is_empty());
        let parts = variants.map(|(index, it)| (it.name.text(), Described::Payload(ty, index)));
        let members = [("tag", Described::Tag(ty))].into_iter().chain(parts).map(|(name, part)| {
            Member { name: name.into(), ty: self.0.number(part), ..Member::default() }
        });
        debug::Type { members: members.collect(), ..named(Kind::STRUCT, ty) }
    }
}

fn named(kind: Kind, ty: Type) -> debug::Type {
    debug::Type { kind, name: ty.to_string().into(), size: ty.size(), ..debug::Type::default() }
}

fn enumeration(ty: Type) -> debug::Type {
    let members = ty.variants().iter().map(|variant| Member {
        name: variant.name.text().into(),
        value: ty.number_of(variant) as i64,
        ..Member::default()
    });
    debug::Type {
        size: ty.tag_type().size(),
        members: members.collect(),
        ..named(Kind::ENUMERATION, ty)
    }
}
