#[test]
fn conforms() {
    flan_plugin_api::conformance::assert_conforms(&flan_backend_starter::Starter);
}
