//! A program in several files, and the edits that a person might make to it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::slots::{EXTRA, MAIN, PINNED, SAVED_ONLY, SCRATCH, SLOTS, TUNINGS};

/// Module 0 is the main file.
const MODULES: usize = 4;

#[derive(Clone, PartialEq)]
struct Item {
    choice: usize,
    module: usize,
    /// Where it comes in its file.
    rank: u32,
    /// How many lines of comment are above it.
    padding: usize,
    /// Part of its text, so that a save declares it again after it has been evaluated.
    revision: u32,
}

#[derive(Clone)]
pub struct Model {
    items: Vec<Item>,
    paths: [String; MODULES],
    /// Which of two files, with the same names in them, is imported as `tuning`.
    tuning: usize,
    main_padding: usize,
    /// Whether constants in two files need each other, which is an error.
    has_knot: bool,
    /// Each save has its own, so the test can tell when it has been applied.
    pub stamp: u32,
}

/// The slot that defines `name`.
fn slot_of(name: &str) -> usize {
    let found = SLOTS.iter().position(|(names, _)| names.split(' ').any(|own| own == name));
    found.unwrap_or_else(|| panic!("no slot defines {name}"))
}

impl Model {
    pub fn new(random: &mut Rng) -> Self {
        let item = |_| Item { choice: 0, module: 0, rank: random.u32(..), padding: 0, revision: 0 };
        let mut model = Self {
            items: SLOTS.iter().map(item).collect(),
            paths: ["main", "a", "b", "c"].map(|stem| format!("{stem}.flan")),
            tuning: 0,
            main_padding: 0,
            has_knot: false,
            stamp: 0,
        };
        (0..3 * SLOTS.len()).for_each(|_| model.move_item(random));
        model
    }

    /// A slot's form, with each `@name` written as its module must, and the modules that it names.
    fn form(&self, slot: usize) -> (String, BTreeSet<usize>) {
        let (item, mut imports) = (&self.items[slot], BTreeSet::new());
        let mut pieces = SLOTS[slot].1[item.choice].split('@');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let end = piece.find(|next: char| !next.is_alphanumeric() && next != '-');
            let module = self.items[slot_of(&piece[..end.unwrap_or(piece.len())])].module;
            if module != item.module {
                imports.insert(module);
                text += &format!("m{module}/");
            }
            text += piece;
        }
        if item.revision > 0 && text.pop().is_some() {
            text += &format!(" ; revision {}\n)", item.revision);
        }
        (text, imports)
    }

    fn slots_in(&self, module: usize) -> impl Iterator<Item = usize> {
        (0..SLOTS.len()).filter(move |&slot| self.items[slot].module == module)
    }

    fn imports(&self, module: usize) -> BTreeSet<usize> {
        self.slots_in(module).flat_map(|slot| self.form(slot).1).collect()
    }

    fn reached(&self, from: usize) -> BTreeSet<usize> {
        let (mut reached, mut waiting) = (BTreeSet::new(), vec![from]);
        while let Some(module) = waiting.pop() {
            waiting.extend(self.imports(module).into_iter().filter(|&next| reached.insert(next)));
        }
        reached
    }

    fn file(&self, module: usize) -> String {
        let up = if self.paths[module].contains('/') { "../" } else { "" };
        let import = |alias: &str, path: &str| format!("(import {alias} \"{up}{path}\")");
        let mut forms = Vec::new();
        for slot in self.slots_in(module) {
            let Item { rank, padding, .. } = self.items[slot];
            forms.push((rank, "; a comment\n".repeat(padding) + &self.form(slot).0));
        }
        if forms.iter().any(|(_, text)| text.contains("tuning/")) {
            forms.push((u32::MAX / 3, import("tuning", TUNINGS[self.tuning].0)));
        }
        for other in self.imports(module) {
            let rank = u32::MAX / MODULES as u32 * other as u32;
            forms.push((rank, import(&format!("m{other}"), &self.paths[other])));
        }
        if module == 0 {
            forms.push((u32::MAX / 2, "\n".repeat(self.main_padding) + MAIN));
            forms
                .extend(self.has_knot.then(|| (u32::MAX, "(defconst knot i64 stamp/knot)".into())));
        }
        forms.sort();
        forms.into_iter().map(|(_, text)| text + "\n").collect()
    }

    pub fn files(&self) -> BTreeMap<String, String> {
        let modules = (0..MODULES).map(|module| (self.paths[module].clone(), self.file(module)));
        let extra = ("extra.flan".into(), EXTRA[self.items[slot_of("optional")].choice].into());
        let knot = if self.has_knot {
            r#"(import top "main.flan") (defconst knot i64 top/knot)"#
        } else {
            ""
        };
        let stamp = ("stamp.flan".into(), format!("(defn number [] i64 {}) {knot}", self.stamp));
        modules
            .chain(TUNINGS.map(|(path, text)| (path.into(), text.into())))
            .chain([stamp, extra])
            .collect()
    }

    /// The line of the main file that `text` is on.
    pub fn line_of(&self, text: &str) -> usize {
        1 + self.file(0).lines().position(|line| line.contains(text)).expect("it is there")
    }

    /// Makes a few edits of any kind. `applied` is the program that is running.
    pub fn edit(&mut self, random: &mut Rng, applied: &Self) {
        for _ in 0..random.usize(1..4) {
            let slot = random.usize(..SLOTS.len());
            match random.u32(..100) {
                0..55 => self.choose(slot, random),
                55..72 => self.move_item(random),
                72..82 => self.items[slot].rank = random.u32(..),
                82..88 => self.items[slot].padding = random.usize(..4),
                88..93 => self.main_padding = random.usize(..10),
                93..95 => self.items[slot_of("optional")].choice ^= 1,
                95..99 => self.tuning = 1 - self.tuning,
                _ => {
                    let (module, folder) = (random.usize(1..MODULES), random.choice(["", "lib/"]));
                    self.paths[module] =
                        format!("{}m{module}-{}.flan", folder.unwrap(), self.stamp);
                }
            }
        }
        self.has_knot = random.u32(..6) == 0;
        // A value cannot go straight from one of its types to the other.
        let (scratch, was) = (slot_of("scratch"), applied.items[slot_of("scratch")].choice);
        if self.items[scratch].choice != was && SCRATCH[was].contains("defvar") {
            self.items[scratch].choice = 0;
        }
    }

    /// Edits some forms of one file, as from an editor. Returns its path and those forms, if sending
    /// them is all that it takes.
    pub fn edit_forms(&mut self, random: &mut Rng) -> Option<(String, String)> {
        let (before, module) = (self.clone(), self.items[random.usize(..SLOTS.len())].module);
        let (count, mut code) = (random.usize(1..4), String::new());
        let slots = before.slots_in(module).filter(|&slot| !SAVED_ONLY.contains(&SLOTS[slot].0));
        for slot in random.choose_multiple(slots, count) {
            self.choose(slot, random);
            self.items[slot].revision += 1;
            code += &(self.form(slot).0 + "\n");
        }
        let needs = |model: &Self| (model.imports(module), model.file(module).contains("tuning/"));
        let is_loaded = module == 0 || before.reached(0).contains(&module);
        (is_loaded && needs(self) == needs(&before)).then(|| (self.paths[module].clone(), code))
    }

    fn choose(&mut self, slot: usize, random: &mut Rng) {
        self.items[slot].choice = random.usize(..SLOTS[slot].1.len());
    }

    /// The files may well come to import each other.
    fn move_item(&mut self, random: &mut Rng) {
        let slot = random.usize(..SLOTS.len());
        if !PINNED.contains(&SLOTS[slot].0) {
            self.items[slot].module = random.usize(..MODULES);
        }
    }
}
