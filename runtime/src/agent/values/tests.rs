//! Running tests, and keeping the values that a failed `assert` compared.

use parking_lot::Mutex;

use super::difference::{Difference, first_difference};
use super::summary::Value;
use super::{Sighting, TestResult, Thunks};
use crate::abi::{Element, Site, TypeView};
use crate::agent::activity::Abandoned;
use crate::agent::change::Setback;
use crate::agent::registry::registry;
use crate::agent::{Agent, stack};
use crate::census::Mark;
use crate::guard::Cause;
use crate::storage::Kind;

const VALUE_BYTES: usize = 1000;

/// The last comparison that an `assert` found false. Its failure may be reported on another thread.
static COMPARED: Mutex<Compared> =
    Mutex::new(Compared { site: Site(0), first: 0, values: Vec::new(), difference: None });

struct Compared {
    site: Site,
    /// The address of the first operand, which lasts until the last has been shown.
    first: usize,
    values: Vec<String>,
    /// That of the first two, if either is summarised.
    difference: Option<Difference>,
}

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
            Err(why @ Abandoned { cause: Cause::Interrupted, .. }) => {
                self.report_seen(thunks.id, Sighting::Halted((*why.problem).clone()));
                return Err(Setback::Abandoned(why));
            }
            Err(why @ Abandoned { cause: Cause::Unwound | Cause::Transfer(_), .. }) => {
                return Err(Setback::Abandoned(why));
            }
            Err(why) if self.leaving.get().is_some() => return Err(Setback::Abandoned(why)),
            Err(Abandoned { problem, .. }) => Some(*problem),
        };
        let storage =
            |(key, size): &(String, usize)| registry().address_by_text(key).map(|at| at..at + size);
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
    match &compared.values[..] {
        _ if compared.site != site => String::new(),
        [left, right] => {
            let sides = |left, right| format!("\n   left: {left}\n  right: {right}");
            let part = compared.difference.as_ref().map(|Difference { path, sides: [a, b] }| {
                let place = if path.is_empty() { "in length".into() } else { format!("at {path}") };
                format!("\n  they first differ {place}:{}", sides(a, b))
            });
            sides(left, right) + &part.unwrap_or_default()
        }
        values => {
            (1..).zip(values).map(|(nth, value)| format!("\n  value {nth}: {value}")).collect()
        }
    }
}

/// Comes for each operand in turn, just before the `assert` fails.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_compared(site: Site, index: usize, value: usize, element: Element) {
    stack::reserve();
    let descriptor = Kind::in_element(element).ty().encode();
    let at = |address| Value { address, ty: TypeView::new(&descriptor) };
    let mut compared = COMPARED.lock();
    compared.site = site;
    compared.values.truncate(index);
    compared.values.push(at(value).followed(VALUE_BYTES));
    if index == 0 {
        compared.first = value;
    }
    let pair = [at(compared.first), at(value)];
    let is_wanted = index == 1 && pair.iter().any(|it| !it.fits(VALUE_BYTES));
    compared.difference = is_wanted.then(|| first_difference(pair)).flatten();
}
