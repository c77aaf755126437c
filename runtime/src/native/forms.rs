//! What macros call: quasi-quote, fresh symbols, questions to the compiler, and `macro-error`.

use alloc::vec::Vec;
use core::fmt::Write;

use super::failure::{Incident, Reason};
use super::late_bound::LateBound;
use super::memory::{Slice, borrow, duplicate};
use super::text::Text;
use super::thread;
use crate::abi::{self, Form, Site, Step};

/// Gives the answer to a macro's question, if there is one.
type Answerer = fn(question: &Form) -> Option<Form>;

/// There is none outside the compiler.
static ANSWERER: LateBound<Answerer> = LateBound::new();

/// Sends every question that a macro asks in this process to `answerer`.
pub fn answer_macros_with(answerer: Answerer) {
    ANSWERER.set(Some(answerer));
}

/// What `type-fields` and its like call.
#[unsafe(no_mangle)]
pub extern "C" fn flan_macro_ask(question: &Form, answer: &mut Form) -> bool {
    ANSWERER.get().and_then(|answerer| answerer(question)).map(|found| *answer = found).is_some()
}

fn fresh_name(stem: &[u8]) -> Slice<u8> {
    let gensyms = &thread::current().gensyms;
    let (seed, count) = gensyms.get();
    gensyms.set((seed, count + 1));
    let mut name = Text::unlimited();
    let stem = stem.strip_suffix(b"#").unwrap_or(stem);
    let _ = name.write(stem).and_then(|()| write!(name, "__{seed}_{count}"));
    duplicate(Site(0), &name)
}

/// The texts of strings and symbols, one after another.
fn joined(parts: &[Form]) -> Slice<u8> {
    // SAFETY: the payload of each is a text's address and length.
    let text =
        |part: &Form| unsafe { borrow(part.payload[0] as *const u8, part.payload[1] as usize) };
    duplicate(Site(0), &parts.iter().flat_map(text).copied().collect::<Vec<u8>>())
}

entry! {
    /// The name of a `gensym`.
    unsafe fn flan_gensym() -> Slice<u8> {
        fresh_name(b"g")
    }
}

entry! {
    /// Makes a form from a template, and a slice of forms for each of its holes.
    unsafe fn flan_quote(out: *mut Form, template: *const u8, holes: *const Slice<Form>) {
        // SAFETY: a template starts with its length.
        let template = unsafe { borrow(template, template.cast::<usize>().read_unaligned()) };
        // Each open collection is followed by its forms so far.
        let mut forms = Vec::<Form>::with_capacity(24);
        let mut open = Vec::new();
        let mut fresh = Vec::<(&[u8], Slice<u8>)>::new();
        let mut next_hole = holes;
        for step in abi::steps(template) {
            match step {
                Step::Atom(form) => forms.push(form),
                Step::Gensym(form, stem) => {
                    let index = fresh.iter().position(|known| known.0 == stem).unwrap_or_else(|| {
                        fresh.push((stem, fresh_name(stem)));
                        fresh.len() - 1
                    });
                    forms.push(Form { payload: fresh[index].1.to_words(), ..form });
                }
                Step::Open(form) => {
                    open.push(forms.len());
                    forms.push(form);
                }
                Step::Close => {
                    let index = open.pop().unwrap_or(0);
                    let parts = &forms[index + 1..];
                    forms[index].payload = match forms[index].tag {
                        abi::tag::STRING => joined(parts).to_words(),
                        _ => duplicate(Site(0), parts).to_words(),
                    };
                    forms.truncate(index + 1);
                }
                // SAFETY: compiled code gives a slice for each hole of the template.
                Step::Hole => unsafe {
                    forms.extend_from_slice(&*next_hole);
                    next_hole = next_hole.add(1);
                },
            }
        }
        // SAFETY: compiled code gives room for a form.
        unsafe { out.write(forms.first().copied().unwrap_or_default()) }
    }
}

entry! {
    /// `macro-error`.
    unsafe fn flan_macro_error(site: Site, form: &Form, message: Slice<u8>) -> ! {
        Incident::here(Reason::Macro { form, message: &message }, site).fail()
    }
}
