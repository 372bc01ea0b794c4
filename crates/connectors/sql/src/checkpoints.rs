//! The table in which flows keep their checkpoints, in the schema of the tables that they write.

use towpath_core::{Error, Result, TableName, names};

use crate::{Dialect, Session};

const CHECKPOINTS: &str = "_towpath_checkpoints";
const CHECKPOINTS_FORMAT: u32 = 1;

pub fn read<D: Dialect>(dialect: &D, session: &mut D::Session, name: &TableName, flow: &str) -> Result<Option<String>> {
    let checkpoints = name.sibling(CHECKPOINTS);
    if dialect.describe(session, &checkpoints)?.is_none() {
        return Ok(None);
    }
    let sql = format!(
        "SELECT format_version, state FROM {} WHERE id = {}",
        D::table(&checkpoints),
        checkpoint_id(name, flow)
    );
    match session.query(&sql)?.pop().as_deref() {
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
         format_version INTEGER NOT NULL, state TEXT NOT NULL){}",
        D::table(&name.sibling(CHECKPOINTS)),
        D::SYNTAX.table_options
    );
    // Two runs may race to make it, and the loser then finds it there.
    session.execute(&sql).or_else(|_| session.execute(&sql)).map(drop)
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
