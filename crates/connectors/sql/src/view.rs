//! Rows that the user's own SQL selects.

use towpath_core::{Column, Error, Result, ScanRequest, Table, TableName, Type, View, names};

use crate::{Dialect, Pool};

/// The name under which a view is selected from.
pub const VIEW: &str = "_towpath_view";

pub fn find<'a, D: Dialect>(pool: &'a Pool<D>, name: &TableName) -> Option<&'a View> {
    pool.options.views.iter().find(|(own, _)| name.schema.is_none() && *own == name.name).map(|(_, view)| view)
}

/// Each piece ends its line, as it may end in a comment.
fn text(view: &View, range: Option<&str>) -> String {
    if let Some(query) = &view.query {
        return format!("{}\n", query.trim_end_matches([';', ' ', '\t', '\r', '\n']));
    }
    let columns = if view.columns.is_empty() { "*".to_owned() } else { view.columns.join(", ") };
    let conditions: Vec<_> = view.condition.as_deref().into_iter().chain(range).collect();
    let conditions = match conditions[..] {
        [] => String::new(),
        [only] => format!("WHERE {only}\n"),
        _ => format!("WHERE ({}\n)", conditions.join("\n) AND (")),
    };
    format!("SELECT {columns}\nFROM {}\n{conditions}", view.table.as_deref().unwrap_or_default())
}

/// The table whose rows the view passes on one by one, so that it can be cut like that table.
pub fn base<D: Dialect>(pool: &Pool<D>, view: &View) -> Result<Option<Table>> {
    let unquoted = |name: &str| name.trim().trim_matches(D::SYNTAX.quote).to_owned();
    let is_name = |text: &str| unquoted(text).chars().all(|letter| letter.is_alphanumeric() || "_*".contains(letter));
    let has_tail = |condition: &str| {
        let words = ["group", "order", "limit", "having", "union", "offset", "fetch"];
        condition.split(|letter: char| !letter.is_ascii_alphabetic()).any(|word| words.contains(&&*word.to_lowercase()))
    };
    let name = match view.table.as_deref().map(|table| table.split('.').collect::<Vec<_>>()).as_deref() {
        _ if !view.columns.iter().all(|column| is_name(column)) || view.condition.as_deref().is_some_and(has_tail) => {
            None
        }
        Some([name]) if is_name(name) => Some(TableName::bare(unquoted(name))),
        Some([schema, name]) if is_name(schema) && is_name(name) => {
            Some(TableName { schema: Some(unquoted(schema)), name: unquoted(name) })
        }
        _ => None,
    };
    // Unquoted, such a name may be another table's.
    let is_certain = |name: &TableName| D::SYNTAX.quote == '`' || name.to_string() == name.to_string().to_lowercase();
    Ok(name.filter(is_certain).map(|name| pool.dialect.describe(&mut *pool.lease()?, &name)).transpose()?.flatten())
}

/// A view as the server has it, and as it is read.
pub struct Described<'a> {
    view: &'a View,
    given: Vec<Column>,
    pub table: Table,
}

impl<'a> Described<'a> {
    pub fn new<D: Dialect>(pool: &Pool<D>, name: &TableName, view: &'a View) -> Result<Self> {
        let describe = |session: &mut D::Session| pool.dialect.describe_query(session, &text(view, None));
        let given = pool.as_user(&mut *pool.lease()?, describe).map_err(|error| error.about(name))?;
        if !view.names.is_empty() && view.names.len() != given.len() {
            let has = names::counted(given.len() as u64, "column");
            return Err(Error::usage(format!("{name} has {has}, where {} are wanted", view.names.len())));
        }
        let mut table = Table::new(name.clone(), Vec::new());
        for (at, column) in given.iter().enumerate() {
            let mut name = view.names.get(at).unwrap_or(&column.name).clone();
            while table.column_names().any(|earlier| earlier.eq_ignore_ascii_case(&name)) {
                name = format!("{name}_{}", at + 1);
            }
            let is_local = pool.options.local_times && column.ty == Type::Instant && !D::SYNTAX.times_are_text;
            let column =
                if is_local { Column { ty: Type::Timestamp, native: None, ..column.clone() } } else { column.clone() };
            table.columns.push(Column { name, ..column });
        }
        Ok(Self { view, given, table })
    }

    /// The query by which [`Session::read`](crate::Session::read) gets the requested columns.
    pub fn select<D: Dialect>(&self, request: &ScanRequest, range: Option<&str>) -> Result<String> {
        let wanted = request.table.columns.iter().map(|column| Ok((self.table.require(&column.name)?, column)));
        Ok(D::select_from_query(&text(self.view, range), &self.given, &wanted.collect::<Result<Vec<_>>>()?))
    }
}

/// Selects from a query whose columns are named by their positions. `select` is given each such name.
pub fn over_numbered<D: Dialect>(
    query: &str,
    width: usize,
    wanted: &[(usize, &Column)],
    select: impl Fn(usize, &Column) -> String,
) -> String {
    let name = |at| format!("c{at}");
    let columns: Vec<_> =
        wanted.iter().map(|&(at, own)| select(at, &Column { name: name(at), ..own.clone() })).collect();
    format!("WITH {VIEW} ({}) AS ({query}) SELECT {} FROM {VIEW}", D::list((0..width).map(name)), columns.join(", "))
}
