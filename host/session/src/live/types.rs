//! Which types the running program has been told of. It is told of each once.

use flan_check::Type;
use flan_lower::type_table;
use flan_runtime::storage::TypeTable;

use super::Live;
use super::installed::Update;

impl Live {
    /// Describes what the program does not know yet of the types that a change names.
    pub(super) fn describe_types(&self, update: &mut Update) -> TypeTable {
        let variables = update.variables.iter().map(|(_, variable)| variable.ty);
        let named: Vec<Type> = update.named_types.iter().copied().chain(variables).collect();
        let is_known = |id| self.installed.types.contains_key(&id);
        let (table, described) = type_table(named, &self.fingerprints, &is_known);
        update.described_types = described;
        table
    }
}
