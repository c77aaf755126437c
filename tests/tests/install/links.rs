//! The links of the installed manual.

use std::fs;
use std::path::Path;

/// The lines of a page that are not in a block of code.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).flat_map(str::lines).map(str::to_owned).collect()
}

/// The headings of a page, as links name them.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |line: &String| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        let kept = title.chars().filter(|&it| it.is_alphanumeric() || " -_".contains(it));
        Some(String::from_iter(kept).replace(' ', "-"))
    };
    prose(page).iter().filter_map(anchor).collect()
}

/// Each link must lead to a file within `manual`, and to a heading that is there.
pub fn assert_none_is_dead(manual: &Path) {
    let files = walkdir::WalkDir::new(manual).into_iter().map(|entry| entry.unwrap().into_path());
    let (mut count, mut dead) = (0, Vec::new());
    for page in files.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        for line in prose(&page) {
            let targets = line.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
            for target in targets.filter(|target| !target.contains("://") && !target.contains(' '))
            {
                let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
                let path = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
                let is_inside = |path: &Path| path.starts_with(manual.canonicalize().unwrap());
                let is_alive = path.canonicalize().is_ok_and(|path| is_inside(&path))
                    && (anchor.is_empty() || anchors(&path).iter().any(|it| it == anchor));
                dead.extend((!is_alive).then(|| format!("{}: {target}", page.display())));
                count += 1;
            }
        }
    }
    assert!(dead.is_empty() && count > 100, "of {count} links, these are dead: {dead:#?}");
}
