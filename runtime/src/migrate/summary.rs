//! Says what a migration has done to a type: `Entity: added hits, renamed gold to coins; 1,204
//! values`.

use super::link::{FieldFate, FieldLinks, Link, Parts, VariantLink};
use super::types::Pair;

/// What has changed in a struct or enum itself, apart from the types that it holds.
pub fn edits(link: &Link) -> Vec<String> {
    let Pair { old, new } = link.types;
    let mut edits = Vec::new();
    let Some(label) = old.label().filter(|_| link.is_succession && old != new) else {
        return edits;
    };
    match &link.parts {
        Parts::Fields(record) => field_edits(record, "", &mut edits),
        Parts::Variants([old_tag, new_tag], cases) => {
            let variants = new.variants();
            let mut is_added = vec![true; variants.len()];
            cases.iter().flat_map(|case| &case.new).for_each(|(place, _)| is_added[*place] = false);
            let added = variants.iter().zip(is_added).filter(|&(_, is_added)| is_added);
            edits.extend(added.map(|(variant, _)| format!("added {}", variant.name)));
            for case in cases {
                let Some((place, record)) = &case.new else {
                    edits.push(format!("removed {}", case.old.name));
                    continue;
                };
                let name = &variants[*place].name;
                if *name != case.old.name {
                    edits.push(format!("renamed {} to {name}", case.old.name));
                }
                field_edits(record, &format!("{name}."), &mut edits);
            }
            let is_renumbered = |case: &VariantLink| {
                case.new.as_ref().is_some_and(|(place, _)| variants[*place].tag != case.old.tag)
            };
            if old_tag != new_tag {
                edits.push("changed the type of its tag".into());
            } else if edits.is_empty() && cases.iter().any(is_renumbered) {
                edits.push("renumbered its variants".into());
            }
        }
        _ => {}
    }
    if new.label() != Some(label) {
        edits.insert(0, format!("renamed from {label}"));
    }
    edits
}

fn field_edits(record: &FieldLinks, owner: &str, edits: &mut Vec<String>) {
    edits.extend(record.added().map(|field| format!("added {owner}{}", field.name)));
    let mut places = Vec::new();
    for (old, fate) in record.old.iter().zip(&record.fates) {
        let name = &old.name;
        match fate {
            FieldFate::Deleted | FieldFate::Homeless => {
                edits.push(format!("removed {owner}{name}"))
            }
            FieldFate::Reset(_) => edits.push(format!("reset {owner}{name} to its default")),
            FieldFate::Kept { place, .. } if old.is_nested() || record.new[*place].is_nested() => {
                edits.push(format!("moved {owner}{name} to {}", record.new[*place].name))
            }
            FieldFate::Kept { place, link, .. } => {
                places.push(*place);
                let new = &record.new[*place];
                if new.name != *name {
                    edits.push(format!("renamed {owner}{name} to {}", new.name));
                } else if !link.is_succession {
                    let (was, now) = (&link.types.old.name, &link.types.new.name);
                    edits.push(format!("changed {owner}{name} from {was} to {now}"));
                }
            }
        }
    }
    if !places.is_sorted() {
        edits.push(match owner.strip_suffix('.') {
            Some(variant) => format!("reordered the fields of {variant}"),
            None => "reordered its fields".into(),
        });
    }
}

pub fn line(link: &Link, values: usize) -> String {
    let plural = if values == 1 { "" } else { "s" };
    format!(
        "{}: {}; {} value{plural}",
        link.types.new.name,
        edits(link).join(", "),
        grouped(values)
    )
}

/// A number with commas between its thousands.
pub fn grouped(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
