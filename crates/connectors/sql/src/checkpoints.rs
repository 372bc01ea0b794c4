//! The table in which flows keep their checkpoints, in the schema of the tables that they write.

use towpath_core::{CHECKPOINTS, Error, Memo, Result, TableName, names};

use crate::{Dialect, Session};

const CHECKPOINTS_FORMAT: u32 = 1;

pub fn read<D: Dialect>(dialect: &D, session: &mut D::Session, name: &TableName, flow: &str) -> Result<Option<String>> {
    let checkpoints = name.sibling(CHECKPOINTS);

    let sql = format!(
        "SELECT format_version, state FROM {} WHERE id = {}",
        D::table(&checkpoints),
        checkpoint_id(name, flow)
    );
    let rows = match session.query(&sql) {
        Err(_) if dialect.describe(session, &checkpoints)?.is_none() => return Ok(None),
        // Another run may have made the table in between.
        rows => rows.or_else(|_| session.query(&sql))?,
    };
    match rows.last().map(Vec::as_slice) {
        Some([format, state]) if format.parse() == Ok(CHECKPOINTS_FORMAT) => Ok(Some(state.clone())),
        Some(_) => {
            Err(Error::failed(format!("the checkpoint of {name} is from a newer Towpath")).hint("upgrade Towpath"))
        }
        None => Ok(None),
    }
}

/// A hash, so that no collation or length limit can confuse two names.
fn checkpoint_id(name: &TableName, flow: &str) -> String {
    format!("'{}{}'", names::digest(&name.name), names::digest(flow))
}

/// Makes the checkpoints' table beside `name`, unless it is there.
pub fn create<D: Dialect>(session: &mut D::Session, name: &TableName) -> Result<()> {
    let sql = format!(
        "CREATE TABLE IF NOT EXISTS {} (id CHAR(32) PRIMARY KEY, table_name TEXT NOT NULL, flow TEXT NOT NULL, \
         format_version INTEGER NOT NULL, state {} NOT NULL){}",
        D::table(&name.sibling(CHECKPOINTS)),
        D::SYNTAX.long_text,
        D::SYNTAX.table_options
    );
    // Two runs may race to make it, and the loser then finds it there.
    session.execute(&sql).or_else(|_| session.execute(&sql)).map(drop)
}

/// Stores a memo as a checkpoint of no flow, in the open transaction.
pub fn replace_memo<D: Dialect>(session: &mut D::Session, Memo { name, text, replaced }: &Memo) -> Result<()> {
    let (checkpoints, id) = (D::table(&name.sibling(CHECKPOINTS)), checkpoint_id(name, ""));
    let (name, text) = (D::string(&name.name), D::string(text));
    // This waits for any other transaction that is writing it.
    session.execute(&format!(
        "INSERT INTO {checkpoints} VALUES ({id}, {name}, '', {CHECKPOINTS_FORMAT}, '') {} flow = ''",
        D::SYNTAX.on_same_id
    ))?;
    let replaced = D::string(replaced.as_deref().unwrap_or_default());
    match session.execute(&format!("UPDATE {checkpoints} SET state = {text} WHERE id = {id} AND state = {replaced}"))? {
        0 => Err(Error::passing("another run has moved this flow on").hint("run again")),
        _ => Ok(()),
    }
}

/// The statement that forgets every flow's checkpoint with a table.
pub fn forget<D: Dialect>(name: &TableName) -> String {
    format!("DELETE FROM {} WHERE id LIKE '{}%'", D::table(&name.sibling(CHECKPOINTS)), names::digest(&name.name))
}

/// The statement that stores a checkpoint.
pub fn write<D: Dialect>(name: &TableName, flow: &str, state: &str) -> String {
    let (checkpoints, id) = (D::table(&name.sibling(CHECKPOINTS)), checkpoint_id(name, flow));
    let [name, flow, state] = [&name.name, flow, state].map(D::string);
    format!(
        "INSERT INTO {checkpoints} VALUES ({id}, {name}, {flow}, {CHECKPOINTS_FORMAT}, {state}) {} \
         format_version = {CHECKPOINTS_FORMAT}, state = {state}",
        D::SYNTAX.on_same_id
    )
}
