use flan_backend_x86::X86;
use flan_plugin_api::conformance;

#[test]
fn conforms() {
    conformance::assert_conforms(&X86);
}
