//! The entries for types.

use gimli::write::{AttributeValue, UnitEntryId};

use super::Unit;
use crate::debug::{Kind, Member, Type};

impl Unit<'_> {
    /// Every entry is made before any is filled in, since types refer to each other in cycles.
    pub(super) fn types(&mut self) {
        let (root, types) = (self.dwarf.unit.root(), &self.info.types);
        for ty in types {
            let tag = match ty.kind {
                Kind::BOOL | Kind::SIGNED | Kind::UNSIGNED | Kind::FLOAT => gimli::DW_TAG_base_type,
                Kind::POINTER => gimli::DW_TAG_pointer_type,
                Kind::ARRAY => gimli::DW_TAG_array_type,
                Kind::ENUMERATION => gimli::DW_TAG_enumeration_type,
                Kind::UNION => gimli::DW_TAG_union_type,
                _ => gimli::DW_TAG_structure_type,
            };
            let entry = self.add_named(root, tag, &ty.name);
            self.types.push(entry);
        }
        for (index, ty) in types.iter().enumerate() {
            self.fill(self.types[index], ty);
        }
    }

    fn fill(&mut self, entry: UnitEntryId, ty: &Type) {
        self.set_number(entry, gimli::DW_AT_byte_size, ty.size);
        let element = ty.element.into_option();
        let encoding = match ty.kind {
            Kind::BOOL => gimli::DW_ATE_boolean,
            Kind::SIGNED => gimli::DW_ATE_signed,
            Kind::UNSIGNED => gimli::DW_ATE_unsigned,
            Kind::FLOAT => gimli::DW_ATE_float,
            Kind::POINTER => return element.into_iter().for_each(|to| self.set_type(entry, to)),
            Kind::ARRAY => {
                self.set_type(entry, element.expect("an array has elements"));
                let range = self.dwarf.unit.add(entry, gimli::DW_TAG_subrange_type);
                return self.set_number(range, gimli::DW_AT_count, ty.count);
            }
            Kind::ENUMERATION => {
                return ty.members.iter().for_each(|member| self.enumerator(entry, member));
            }
            _ => return ty.members.iter().for_each(|member| self.member(entry, member)),
        };
        self.set(entry, gimli::DW_AT_encoding, AttributeValue::Encoding(encoding));
    }

    fn enumerator(&mut self, parent: UnitEntryId, member: &Member) {
        let entry = self.add_named(parent, gimli::DW_TAG_enumerator, &member.name);
        self.set(entry, gimli::DW_AT_const_value, AttributeValue::Sdata(member.value));
    }

    fn member(&mut self, parent: UnitEntryId, member: &Member) {
        let entry = self.add_named(parent, gimli::DW_TAG_member, &member.name);
        self.set_type(entry, member.ty);
        match member.bits() {
            Some((offset, width)) => {
                self.set_number(entry, gimli::DW_AT_data_bit_offset, offset);
                self.set_number(entry, gimli::DW_AT_bit_size, width);
            }
            None => self.set_number(entry, gimli::DW_AT_data_member_location, member.offset),
        }
    }
}
