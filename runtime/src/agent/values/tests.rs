//! Running tests, and keeping the values that a failed `assert` compared.

use parking_lot::Mutex;

use super::{Sighting, TestResult, Thunks, summary_of_element};
use crate::abi::{Element, Site};
use crate::agent::activity::Abandoned;
use crate::agent::change::Setback;
use crate::agent::registry::registry;
use crate::agent::{Agent, stack};
use crate::census::Mark;
use crate::guard::Cause;

const VALUE_BYTES: usize = 1000;

/// The last comparison that an `assert` found false. Its failure may be reported on another thread.
static COMPARED: Mutex<(Site, Vec<String>)> = Mutex::new((Site(0), Vec::new()));

impl Agent {
    /// It fails only if the whole run is to end.
    pub(super) fn run_test(
        &self,
        thunks: Thunks<'_>,
        index: usize,
        globals: &[(String, usize)],
    ) -> Result<(), Setback> {
        let mark = Mark::now();
        let failure = match self.run_expression(thunks, index) {
            Ok(_) => None,
            Err(
                why @ Abandoned {
                    cause: Cause::Interrupted | Cause::Unwound | Cause::Transfer(_),
                    ..
                },
            ) => return Err(Setback::Abandoned(why)),
            Err(why) if self.leaving.get().is_some() => return Err(Setback::Abandoned(why)),
            Err(Abandoned { problem, .. }) => Some(*problem),
        };
        let storage =
            |(key, size): &(String, usize)| registry().address(key).map(|at| at..at + size);
        // One that has failed had no chance to free what it held.
        let roots = failure.is_none().then(|| Vec::from_iter(globals.iter().filter_map(storage)));
        let leaks = roots.map(|roots| mark.leaked_since(roots)).unwrap_or_default();
        self.report_seen(thunks.id, Sighting::Tested(TestResult { index, failure, leaks }));
        Ok(())
    }
}

/// A line for each value that the `assert` at `site` has just compared, each after a line break.
pub fn compared_values(site: Site) -> String {
    let compared = COMPARED.lock();
    match &compared.1[..] {
        _ if compared.0 != site => String::new(),
        [left, right] => format!("\n   left: {left}\n  right: {right}"),
        values => {
            (1..).zip(values).map(|(nth, value)| format!("\n  value {nth}: {value}")).collect()
        }
    }
}

/// Comes for each operand in turn, just before the `assert` fails.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_compared(site: Site, index: usize, value: usize, element: Element) {
    stack::reserve();
    let value = summary_of_element(value, element, VALUE_BYTES);
    let mut compared = COMPARED.lock();
    compared.0 = site;
    compared.1.truncate(index);
    compared.1.push(value);
}
