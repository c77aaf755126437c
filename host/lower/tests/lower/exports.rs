//! The C function behind an export, read from its IR.

use flan_lower::{Inlinees, Lowering, Scratch, Target};
use flan_plugin_api::CConvention;
use flan_plugin_api::ir::Convention;
use flan_syntax::Bump;

use crate::declared;

#[test]
fn aarch64_passes_the_address_for_a_large_result_in_its_own_register() {
    let (program, defined) =
        declared(r#"(defexport three "three" [n i64] (Tuple i64 i64 i64) (tuple n n n))"#);
    let (lowering, arena) = (Lowering::new(&program, Target::Program, true), Bump::new());
    let lowering = lowering.with_c_convention(CConvention::AAPCS64);
    let body = program.check(program.definition(defined[0]), &[], &arena).body.expect("it checks");
    lowering
        .lower(defined[0].into(), &body, &Inlinees::new(&arena), &mut Scratch::default())
        .unwrap();
    let exports = lowering.program_exports();
    assert_eq!(
        lowering.symbols.body(exports[0]).unwrap().lowered().convention,
        Convention::C_INDIRECT
    );
}
