//! What `flan heap` and `flan profile` have found, as replies and as text that every client can show.

mod flame_graph;
mod heap;
mod profile;

pub use heap::reply as heap_reply;
pub use profile::reply as profile_reply;

/// A table shows so many rows. A reply's lists have them all.
const ROWS: usize = 20;

/// Columns of figures, set to the right, and then one of names. Rows beyond [`ROWS`] are only counted.
fn table(headings: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>) -> String {
    let hidden = rows.len().saturating_sub(ROWS);
    let headings = Vec::from_iter(headings.iter().map(|&it| it.to_owned()));
    let rows = Vec::from_iter([headings].into_iter().chain(rows.take(ROWS)));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let mut text = String::new();
    for (name, figures) in rows.iter().filter_map(|row| row.split_last()) {
        for (column, figure) in figures.iter().enumerate() {
            text += &format!("{figure:>0$}  ", width(column));
        }
        text += &format!("{name}\n");
    }
    if hidden > 0 { format!("{text}and {hidden} more\n") } else { text }
}

fn counted(count: u64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", flan_runtime::migrate::grouped(count as usize))
}
