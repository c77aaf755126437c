//! Definitions and modules as Markdown.

use flan_check::{DefKind, Definition, ModuleId, Program, Role};
use flan_syntax::{Bump, Reader, Source};

/// The longest value of a constant that its header shows.
const LONGEST_VALUE: usize = 60;

/// A definition without its body.
pub fn header(program: &Program, definition: &Definition) -> String {
    let mut summary = program.summary(definition).replace("] never", "] <does not return>");
    if let Some(symbol) = definition.export {
        return format!("(defexport {} \"{symbol}\" {summary})", definition.name);
    }
    let head = match definition.kind {
        DefKind::Function => match definition.role {
            Role::Plain => "defn",
            Role::Generic { .. } => "defgeneric",
            Role::Test => return format!("(deftest {})", definition.written_name()),
            Role::Method { generic, .. } => return format!("(defmethod {generic} {summary})"),
        },
        DefKind::Macro => "defmacro",
        DefKind::Variable if definition.per_thread => "defthreadvar",
        DefKind::Variable => "defvar",
        DefKind::Constant => {
            summary.extend(short_value(definition).map(|value| format!(" {value}")));
            "defconst"
        }
        DefKind::Struct => "defstruct",
        DefKind::Union => "defunion",
        DefKind::Enum => "defenum",
        DefKind::Extern => "defextern",
        DefKind::Missing => "defmissing",
        DefKind::Alias => return format!("(deftype {} {summary})", written_name(definition)),
        DefKind::Import(_) | DefKind::Expression => return definition.text().into(),
    };
    let Some(ty) = definition.declared_type() else {
        return format!("({head} {} {summary})", definition.name);
    };
    // Only the prelude can use the fields of its Vec, Map and the like.
    let is_opaque = definition.kind == DefKind::Struct && ty.known().is_some();
    let is_opaque =
        is_opaque || (definition.module, definition.name.text()) == (ModuleId::PRELUDE, "Tuple");
    if is_opaque { format!("({head} {ty})") } else { format!("({head} {ty} {summary})") }
}

/// One item of a definition's form. `index` chooses it, given how many there are.
fn item_as_written(definition: &Definition, index: fn(usize) -> usize) -> Option<String> {
    let arena = Bump::new();
    let form = Reader::new(definition.source(), definition.extent(), &arena).whole().ok()?;
    let items = form.list().filter(|_| !definition.is_generated())?;
    Some(items.get(index(items.len()))?.to_string())
}

/// With its type variables.
fn written_name(definition: &Definition) -> String {
    item_as_written(definition, |_| 1).unwrap_or_else(|| definition.name.to_string())
}

fn short_value(constant: &Definition) -> Option<String> {
    item_as_written(constant, |count| count - 1).filter(|value| value.len() <= LONGEST_VALUE)
}

/// One definition's header and doc string.
pub fn entry(program: &Program, definition: &Definition) -> String {
    described(&header(program, definition), definition)
}

fn described(code: &str, definition: &Definition) -> String {
    let doc = definition.documentation().unwrap_or_default();
    // A doc string's later lines are indented as the code is, and Markdown would take them for code.
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let margin = doc.lines().skip(1).filter(|line| !line.trim().is_empty()).map(indent).min();
    let lines = doc.lines().map(|line| &line[indent(line).min(margin.unwrap_or(0))..]);
    format!("```flan\n{code}\n```\n{}", Vec::from_iter(lines).join("\n")).trim_end().into()
}

/// The comment that a file opens with.
fn introduction(source: &Source) -> String {
    let lines = source.text.lines().skip_while(|line| line.starts_with("#!") || line.is_empty());
    let lines = lines.map_while(|line| Some(line.strip_prefix(';')?.trim_start_matches(';')));
    Vec::from_iter(lines.map(|line| line.strip_prefix(' ').unwrap_or(line))).join("\n")
}

/// The name that a definition is found under: a method's is its generic's or operator's.
pub fn heading(definition: &Definition) -> &'static str {
    match definition.role {
        Role::Method { generic, .. } => generic.text(),
        Role::Plain | Role::Generic { .. } | Role::Test => definition.name.text(),
    }
}

/// What a module offers to its importers, in the order of the text.
fn offered(program: &Program, module: ModuleId) -> Vec<&Definition> {
    let mut offered = program.public_definitions(module);
    offered.retain(|found| found.role != Role::Test);
    offered.sort_by_key(|found| (found.module != module, found.start()));
    offered
}

/// Neighbours that have no doc string share a block.
fn entries(program: &Program, definitions: &[&Definition]) -> String {
    let blocks =
        definitions.chunk_by(|a, b| a.documentation().is_none() && b.documentation().is_none());
    let block = |block: &[&Definition]| {
        let headers = Vec::from_iter(block.iter().map(|found| header(program, found)));
        described(&headers.join("\n"), block[0])
    };
    Vec::from_iter(blocks.map(block)).join("\n\n")
}

/// The entry of what a module offers as `name`, with its methods there.
pub fn entries_named(program: &Program, module: ModuleId, name: &str) -> Option<String> {
    let mut found = offered(program, module);
    found.retain(|found| heading(found) == name);
    (!found.is_empty()).then(|| entries(program, &found))
}

/// All that a module offers. The methods of one generic or operator stand together.
pub fn module_manual(program: &Program, module: ModuleId, title: &str) -> String {
    let mut groups: Vec<(&str, Vec<&Definition>)> = Vec::new();
    let mut indices = std::collections::HashMap::new();
    for found in offered(program, module) {
        let name = heading(found);
        let index = *indices.entry(name).or_insert_with(|| {
            groups.push((name, Vec::new()));
            groups.len() - 1
        });
        groups[index].1.push(found);
    }
    let mut parts = vec![format!("# {title}")];
    let mut files =
        program.sources().filter(|&(_, of)| of == module && module != ModuleId::PRELUDE);
    parts.extend(files.next().map(|(source, _)| introduction(source)).filter(|it| !it.is_empty()));
    for (name, members) in groups {
        parts.push(format!("## `{name}`\n\n{}", entries(program, &members)));
    }
    parts.join("\n\n") + "\n"
}
