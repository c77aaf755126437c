//! What the compiler encodes, the runtime reads back.

use flan_runtime::abi::{Align, Descriptor, Site, Spec, Style};
use flan_syntax::{FileId, Position};

use crate::migrate::model::Schema;

#[test]
fn descriptors_survive_encoding() {
    for seed in 0..200 {
        let schema = Schema::random(&mut fastrand::Rng::with_seed(seed));
        for (_, ty) in &schema.globals {
            let descriptor = schema.describe(ty);
            assert_eq!(Descriptor::decode(&descriptor.encode()), descriptor);
        }
    }
}

#[test]
fn specs_survive_packing() {
    let spec = Spec {
        fill: char::MAX,
        align: Some(Align::Right),
        plus: true,
        alternate: false,
        zero: true,
        width: u16::MAX,
        precision: Some(0),
        style: Style::UpperExp,
    };
    assert_eq!(Spec::unpack(spec.pack()), spec);
    assert_eq!((Spec::default().fill, Spec::default().pack()), (' ', 0));
}

#[test]
fn a_site_is_the_compilers_position() {
    for (file, line, column) in [(1, 2, 3), (u16::MAX, (1 << 26) - 1, (1 << 22) - 1)] {
        let site = Site(Position::new(FileId(file), line, column).0);
        assert_eq!((site.file(), site.line(), site.column()), (file, line, column));
    }
}

#[test]
fn a_huge_column_does_not_spill_into_the_line() {
    let site = Site(Position::new(FileId(7), 12, u32::MAX).0);
    assert_eq!((site.file(), site.line(), site.column()), (7, 12, (1 << 22) - 1));
}
