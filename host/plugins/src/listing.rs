//! What `flan backends` shows.

use std::collections::BTreeMap;
use std::path::PathBuf;

use flan_plugin_api::marker;
use serde::Serialize;

use crate::search::suggested_name;
use crate::{Plugin, Reason};

/// One plugin that was found. A refused one has only a name, a path and the reason.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Listing {
    pub name: String,
    pub version: Option<String>,
    pub api_version: Option<String>,
    pub marker: Option<String>,
    pub convention_version: Option<u32>,
    pub capabilities: Vec<&'static str>,
    pub targets: Vec<&'static str>,
    /// The key and the help of each option for `-B`.
    pub options: BTreeMap<&'static str, &'static str>,
    /// `None` for a backend that is built into the executable.
    pub path: Option<String>,
    /// What the backend itself loads, such as a version of LLVM.
    pub uses: Option<String>,
    /// Why a plugin that did load cannot compile here.
    pub unavailable: Option<String>,
    /// Why it was refused.
    pub refused: Option<String>,
}

impl Listing {
    pub(crate) fn new(path: Option<PathBuf>, plugin: Result<Plugin, Reason>) -> Self {
        let found = Self {
            name: path.as_deref().and_then(suggested_name).unwrap_or("?").into(),
            path: path.map(|path| path.display().to_string()),
            ..Self::default()
        };
        let plugin = match plugin {
            Ok(plugin) => plugin,
            Err(reason) => return Self { refused: Some(reason.to_string()), ..found },
        };
        let (description, prepared) = (plugin.description(), plugin.prepare());
        Self {
            name: description.name.into(),
            version: Some(description.version.into()),
            api_version: Some(plugin.api_version()),
            marker: Some(marker::symbol_name(description.name)),
            convention_version: Some(description.convention_version),
            capabilities: description.capabilities.names().collect(),
            targets: plugin.targets().iter().map(|target| target.name()).collect(),
            options: plugin.settings().into_iter().map(|it| (it.key(), it.help())).collect(),
            unavailable: prepared.as_ref().err().map(ToString::to_string),
            uses: prepared.ok().flatten(),
            ..found
        }
    }

    fn cells(&self) -> [String; 6] {
        let capabilities = Some(self.capabilities.join(",")).filter(|names| !names.is_empty());
        let cell = |text: &Option<String>| text.as_deref().unwrap_or("-").to_owned();
        [
            self.name.clone(),
            cell(&self.version),
            cell(&self.api_version),
            cell(&self.marker),
            cell(&capabilities),
            self.path.as_deref().unwrap_or("built in").into(),
        ]
    }
}

/// A table with a row for each plugin, and any remark on a line below it.
pub fn render(listings: &[Listing]) -> String {
    let titles = ["NAME", "VERSION", "API", "MARKER", "CAPABILITIES", "PATH"].map(String::from);
    let rows: Vec<_> = listings.iter().map(Listing::cells).collect();
    let widths: [usize; 6] = std::array::from_fn(|column| {
        rows.iter().chain([&titles]).map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; 6]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    let mut text = line(&titles);
    for (listing, row) in listings.iter().zip(&rows) {
        text += &line(row);
        let Listing { uses, unavailable, refused, .. } = listing;
        for (label, remark) in [("uses", uses), ("unavailable", unavailable), ("refused", refused)]
        {
            if let Some(remark) = remark {
                text += &format!("  {label}: {remark}\n");
            }
        }
        text.extend(listing.options.iter().map(|(key, help)| format!("  -B {key}=: {help}\n")));
    }
    text
}
