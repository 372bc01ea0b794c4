//! Resets flags, and keeps a register in the source of who may.

use towpath_core::{Changes, ColumnView, Error, Flag, Owner, Result, ScanRequest, Table, TableName, names};

use super::Capturing;
use crate::{Pool, Session, filter};

const REGISTER: &str = "_towpath_flags";

pub fn hold<D: Capturing>(pool: &Pool<D>, table: &Table, flag: &Flag, owner: &Owner, takes: bool) -> Result<()> {
    let (register, mut session) = (table.name.sibling(REGISTER), pool.lease()?);
    let (name, column) = (D::table(&register), &table.columns[table.require(&flag.column)?].name);
    let id = format!("'{}{}'", names::digest(&table.name.name), names::digest(column));
    if pool.dialect.describe(&mut session, &register)?.is_none() {
        if !takes {
            return Ok(());
        }
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {name} (id CHAR(32) PRIMARY KEY, owner CHAR(16) NOT NULL, flow TEXT NOT NULL){}",
            D::SYNTAX.table_options
        );
        session.execute(&create).or_else(|_| session.execute(&create)).map_err(|error| {
            error.hint(format!(
                "`flag` notes in {register} which flow resets a flag, so it needs the right to create that table"
            ))
        })?;
    }
    let ask = format!("SELECT owner, flow FROM {name} WHERE id = {id}");
    let mut holder = session.query(&ask)?.pop();
    if holder.is_none() && takes {
        let values = format!("{id}, {}, {}", D::string(&owner.id), D::string(&owner.flow));
        session.execute(&format!("INSERT INTO {name} VALUES ({values}) {} id = {id}", D::SYNTAX.on_same_id))?;
        holder = session.query(&ask)?.pop();
    }
    match holder.filter(|holder| holder[0] != owner.id) {
        None => Ok(()),
        Some(holder) => Err(Error::failed(format!(
            "`{column}` of {} is reset by a flow `{}` into another target, so each would miss the other's rows",
            table.name, holder[1]
        ))
        .hint(format!(
            "give this flow a column of its own, or free that one with `towpath uninstall --id {}`",
            holder[0]
        ))),
    }
}

pub fn uninstall<D: Capturing>(pool: &Pool<D>, schema: Option<&str>, id: Option<&str>) -> Result<Vec<String>> {
    let (register, mut session) =
        (TableName { schema: schema.map(str::to_owned), name: REGISTER.to_owned() }, pool.lease()?);
    if pool.dialect.describe(&mut session, &register)?.is_none() {
        return Ok(Vec::new());
    }
    let (name, owned) = (D::table(&register), id.map_or("1 = 1".to_owned(), |id| format!("owner = {}", D::string(id))));
    let freed = session.execute(&format!("DELETE FROM {name} WHERE {owned}"))?;
    if session.query(&format!("SELECT 1 FROM {name} LIMIT 1"))?.is_empty() {
        session.execute(&format!("DROP TABLE {name}"))?;
        return Ok(vec![format!("table {register}")]);
    }
    Ok(Vec::from_iter((freed > 0).then(|| format!("{} of {register}", names::counted(freed, "row")))))
}

pub fn clear<D: Capturing>(
    session: &mut D::Session,
    request: &ScanRequest,
    whole: &Table,
    flag: &Flag,
    unchanged: &dyn Fn(Changes) -> Result<Changes>,
) -> Result<()> {
    let (table, column) = (&request.table, &whole.columns[whole.require(&flag.column)?]);
    let wanted = filter::condition::<D>(&request.filter, whole).unwrap_or("1 = 1".to_owned());
    D::BEGIN_LOCKING.iter().try_for_each(|sql| session.execute(sql).map(drop))?;
    let mut rows = Vec::new();
    session.read(
        &format!("{} WHERE {wanted}{}", crate::select::<D>(table), D::LOCK_FREE_ROWS),
        request,
        &mut |changes| {
            let kept = unchanged(changes)?.rows;
            let (views, key) = (ColumnView::all(&kept, table), table.key_positions());
            rows.extend((0..kept.num_rows()).map(|row| {
                let parts = key.iter().map(|&at| {
                    let (column, name) = (&table.columns[at], D::quote(&table.columns[at].name));
                    views[at].text(row).map_or(format!("{name} IS NULL"), |value| {
                        format!("{name} = {}", filter::literal::<D>(column, &value))
                    })
                });
                format!("({})", parts.collect::<Vec<_>>().join(" AND "))
            }));
            Ok(())
        },
    )?;
    // A value that could not be read may be a change.
    if let Some(rows) = filter::joined(&rows, " OR ").filter(|_| !request.findings.has_revisions()) {
        let mut assignments =
            vec![format!("{} = {}", D::quote(&column.name), filter::literal::<D>(column, &flag.clear))];
        // MySQL would otherwise stamp a column with ON UPDATE CURRENT_TIMESTAMP.
        let times = whole
            .columns
            .iter()
            .filter(|column| D::SYNTAX.updates_by_join && column.ty.has_date() && !column.generated);
        assignments.extend(times.map(|column| format!("{0} = {0}", D::quote(&column.name))));
        session.execute(&format!("UPDATE {} SET {} WHERE {rows}", D::table(&table.name), assignments.join(", ")))?;
    }
    session.execute("COMMIT").map(drop)
}
