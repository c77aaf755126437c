//! The entry of each built-in, read from the manual's tables.
//!
//! A table holds entries if its first heading is `built-in`. A row's first cell has code spans: a list
//! is a usage of its head, and anything else is names. After a usage, names are used like it:
//!
//! ```text
//! | `(min a b …)`, and `max` | the least or the greatest of numbers |
//! ```

use std::collections::BTreeMap;
use std::sync::LazyLock;

macro_rules! pages {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../docs/", $name)))),*] };
}

/// The pages that have such tables.
const PAGES: &[(&str, &str)] = pages!("language.md" "prelude.md" "generics.md" "coroutines.md" "simd.md" "headers.md" "tests.md" "values.md");

pub struct Builtin {
    pub name: &'static str,
    rows: Vec<Row>,
}

struct Row {
    /// The name alone, if it heads no list.
    forms: Vec<String>,
    text: String,
    /// The page, with the anchor of the heading above.
    section: String,
}

pub struct Usage<'b> {
    pub form: &'b str,
    pub text: &'b str,
}

static ENTRIES: LazyLock<BTreeMap<&str, Builtin>> = LazyLock::new(|| {
    let mut entries = BTreeMap::new();
    for &(page, text) in PAGES {
        let (mut section, mut headings) = (page.to_owned(), Vec::new());
        for line in text.lines() {
            let cells = Vec::from_iter(line.split_terminator('|').skip(1).map(str::trim));
            match (line.split_once(' '), &cells[..]) {
                (Some(("##" | "###", title)), _) => section = format!("{page}#{}", anchor(title)),
                (Some(("|", _)), ["built-in", ..]) => headings = cells,
                (Some(("|", _)), [names, ..]) if !headings.is_empty() => {
                    for (name, forms) in forms_by_name(names) {
                        let row =
                            Row { forms, text: prose(&headings, &cells), section: section.clone() };
                        entries
                            .entry(name)
                            .or_insert(Builtin { name, rows: Vec::new() })
                            .rows
                            .push(row);
                    }
                }
                _ if line.starts_with('|') => {}
                _ => headings.clear(),
            }
        }
    }
    entries
});

pub fn builtin(name: &str) -> Option<&'static Builtin> {
    // `defn-` is the private `defn`.
    ENTRIES
        .get(name)
        .or_else(|| ENTRIES.get(name.strip_suffix('-').filter(|it| it.starts_with("def"))?))
}

/// All of them, by name.
pub fn builtins() -> impl Iterator<Item = &'static Builtin> {
    ENTRIES.values()
}

impl Builtin {
    pub fn usages(&self) -> impl Iterator<Item = Usage<'_>> {
        let rows = self.rows.iter();
        rows.flat_map(|row| row.forms.iter().map(|form| Usage { form, text: &row.text }))
    }

    /// Every usage, on one line.
    pub fn summary(&self) -> String {
        Vec::from_iter(self.usages().map(|usage| usage.form)).join(" ")
    }

    /// What it does. If that depends on the usage, there is a line for each.
    pub fn description(&self) -> String {
        match &self.rows[..] {
            [only] => only.text.clone(),
            rows => {
                let line = |row: &Row| format!("`{}`: {}", row.forms.join("`, `"), row.text);
                Vec::from_iter(rows.iter().map(line)).join("\n")
            }
        }
    }

    pub fn markdown(&self) -> String {
        let block = |row: &Row| format!("```flan\n{}\n```\n{}\n\n", row.forms.join("\n"), row.text);
        let mut sections = Vec::from_iter(self.rows.iter().map(|row| row.section.as_str()));
        sections.dedup();
        let blocks = String::from_iter(self.rows.iter().map(block));
        format!("{blocks}Built in. The manual has more, at {}.", sections.join(" and "))
    }
}

/// A heading as links name it.
fn anchor(title: &str) -> String {
    let kept = title.chars().filter(|&it| it.is_alphanumeric() || it == ' ' || it == '-');
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}

fn forms_by_name(cell: &'static str) -> BTreeMap<&'static str, Vec<String>> {
    let (mut forms, mut arguments) = (BTreeMap::<_, Vec<_>>::new(), None);
    // A span between two backquotes is the reader's shorthand for what follows it.
    let cell = cell.rsplit("``").next().unwrap_or(cell);
    for span in cell.split('`').skip(1).step_by(2) {
        if let Some(list) = span.strip_prefix('(') {
            let (head, rest) = list.split_at(list.find([' ', ')']).unwrap_or(list.len()));
            forms.entry(head).or_default().push(span.to_owned());
            arguments = Some(rest);
        } else if !span.starts_with(['[', '~']) {
            for name in span.split(' ') {
                let form = arguments.map_or(name.into(), |rest| format!("({name}{rest}"));
                forms.entry(name).or_default().push(form);
            }
        }
    }
    forms.remove("");
    forms
}

/// The rest of a row as sentences. Further cells come under their headings.
fn prose(headings: &[&str], cells: &[&str]) -> String {
    let further = headings.iter().zip(cells).skip(2).filter(|(_, cell)| !cell.is_empty());
    let further = further.map(|(heading, cell)| format!("{heading}: {cell}"));
    let sentence = |text: String| match text.split_at_checked(1) {
        // A word of one letter is a name, such as `e`, unless it is the article.
        Some((first, rest)) if !rest.starts_with(' ') || first == "a" => {
            format!("{}{rest}.", first.to_uppercase())
        }
        _ => text + ".",
    };
    Vec::from_iter([without_links(cells[1])].into_iter().chain(further).map(sentence)).join(" ")
}

/// `[words](target)` as `words`.
fn without_links(mut text: &str) -> String {
    let mut plain = String::new();
    while let Some((before, target)) = text.split_once("](") {
        let (outside, words) = before.rsplit_once('[').unwrap_or(("", before));
        plain.extend([outside, words]);
        text = target.split_once(')').map_or("", |(_, rest)| rest);
    }
    plain + text
}
