//! Migration where the types alone do not tell: casts, and addresses that C keeps in memory.

use crate::project::Project;

crate::scenarios! {
    ONCE: [user_data_follows_a_type_that_is_renamed_and_edited],
}

fn user_data_follows_a_type_that_is_renamed_and_edited(project: &Project) {
    let source = |name: &str, fields: &str| {
        format!(
            "(defstruct {name} [{fields}]) (defvar user (Ptr ()))
             (defn main [] () (set user (cast (Ptr ()) (new ({name} {{:x 2}})))))"
        )
    };
    let (daemon, mut client) = project.start(&source("Dot", "x i64"));
    project.write("main.flan", source("Point", "y i64 x i64"));
    daemon.wait_for_terminal("Point: renamed from Dot, added y; 1 value");
    assert_eq!(client.value("(deref (cast (Ptr Point) user))"), "(Point {:y 0 :x 2})");
}
