//! DataX's readers and writers of databases.

use regex::Regex;
use serde_json::{Map, json};
use towpath_core::{Error, Result, names};

use super::section::Section;
use super::{Given, WRITER, Wanted, numbered, reader_name};
use crate::jdbc::Jdbc;
use crate::landing::unique_key;
use crate::plan::{Plan, Purpose, connection, unquoted};

const MOST_SHARDS: usize = 4096;

/// The server of one entry of `connection`. Of several URLs, the first that answers is taken.
fn server(
    parameters: &[Option<String>; 2],
    entry: &mut Section,
    session: &[String],
    owner: &str,
    plan: &mut Plan,
) -> Result<Jdbc> {
    let urls = entry.list("jdbcUrl")?;
    for (at, url) in urls.iter().enumerate() {
        let mut own = Jdbc::parse(url, owner, parameters[0].clone(), parameters[1].clone(), plan)?;
        own.session.extend_from_slice(session);
        let answers = || towpath_engine::connect(&connection(&own.url)?)?.tables(None);
        if at + 1 == urls.len() || plan.purpose == Purpose::Import || answers().is_ok() {
            return Ok(own);
        }
    }
    Err(entry.missing("jdbcUrl"))
}

/// The user and the password, and what each session starts with.
fn login(parameters: &mut Section) -> Result<([Option<String>; 2], Vec<String>)> {
    let session = parameters.list("session")?;
    let is_of_text =
        |sql: &&String| ["names", "character", "client_encoding"].iter().any(|word| sql.to_lowercase().contains(word));
    if let Some(sql) = session.iter().find(is_of_text).filter(|sql| !sql.to_lowercase().contains("utf8")) {
        return Err(parameters.wrong("session", sql).hint("Towpath has the server send UTF-8"));
    }
    parameters.pass_over(&["fetchSize", "batchSize", "batchByteSize", "driver"]);
    Ok(([parameters.text("username")?, parameters.raw("password")?], session))
}

/// `t_[0-31]` stands for 32 tables, and `t_[00-31]` keeps two digits.
fn expanded(tables: Vec<String>) -> Result<Vec<String>> {
    let (range, mut all) =
        (Regex::new(r"^(.*)\[(\d{1,9})-(\d{1,9})\](.*)$").expect("the expression is valid"), Vec::new());
    let is_list = |text: &str| text.split(',').all(|part| !part.trim().contains(' '));
    for table in tables
        .iter()
        .flat_map(|text| if is_list(text) { text.split(',').collect() } else { vec![text.as_str()] })
        .map(str::trim)
    {
        let Some((_, [before, first, last, after])) = range.captures(table).map(|own| own.extract()) else {
            all.push(table.to_owned());
            continue;
        };
        let ([from, to], width) = (
            [first, last].map(|own| own.parse::<usize>().unwrap_or(0)),
            if first.starts_with('0') { first.len() } else { 0 },
        );
        all.extend(
            (from.min(to)..=from.max(to))
                .take(MOST_SHARDS + 1)
                .map(|number| format!("{before}{number:0width$}{after}")),
        );
    }
    if all.len() > MOST_SHARDS {
        Err(Error::usage(format!("the job has more than {MOST_SHARDS} tables")))
    } else {
        Ok(all)
    }
}

pub fn reader(parameters: &mut Section, wanted: &Wanted, plan: &mut Plan) -> Result<Given> {
    let ((account, session), mut columns) = (login(parameters)?, parameters.list("column")?);
    let (condition, is_split) = (parameters.text("where")?, parameters.text("splitPk")?.is_some());
    let condition = condition.map(|own| own.trim_end_matches([';', '；']).to_owned());
    columns.retain(|column| column.trim() != "*");
    parameters.choice("mandatoryEncoding", &["UTF-8", "utf8"])?;
    parameters.pass_over(&["splitFactor"]);
    // Any cut of a table gives the same rows, so it is cut by its own key.
    (!is_split).then(|| plan.flow["throttle"]["connections"] = json!(1));
    let (mut from, mut names) = (Vec::new(), wanted.names.clone());
    for (count, mut entry) in parameters.sections("connection")?.into_iter().enumerate() {
        let (name, server) = (reader_name(count), server(&account, &mut entry, &session, "reader", plan)?);
        let (tables, queries) = (expanded(entry.list("table")?)?, entry.list("querySql")?);
        if tables.is_empty() == queries.is_empty() {
            return Err(Error::usage(format!(
                "`{}` needs either `table` or `querySql`",
                entry.name("").trim_end_matches('.')
            )));
        }
        let is_one_each = |column: &String| !column.contains([',', '*']) || column.contains(['(', '\'']);
        names = names.or((queries.is_empty() && !columns.is_empty() && columns.iter().all(is_one_each))
            .then(|| numbered(columns.len())));
        let (names, mut views) = (names.as_deref().unwrap_or_default(), Map::new());
        let of_tables = tables.iter().map(|table| {
            (
                unquoted(table.rsplit('.').next().unwrap_or(table)),
                Plan::view(None, Some(table), &columns, condition.as_deref(), names),
            )
        });
        for (own, view) in of_tables
            .chain(queries.iter().map(|query| ("query".to_owned(), Plan::view(Some(query), None, &[], None, names))))
        {
            let own = if own.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
                own
            } else {
                "query".to_owned()
            };
            let own = if views.contains_key(&own) { format!("{own}_{}", views.len() + 1) } else { own };
            from.push(format!("{name}.{own}"));
            views.insert(own, view);
        }
        plan.connect(&name, json!({"url": server.url, "session": server.session, "local_times": wanted.is_file.then_some(true), "views": views}));
        entry.finish()?;
    }
    if from.is_empty() {
        return Err(parameters.missing("connection"));
    }
    let is_as_wanted = wanted.is_file || wanted.names.is_some();
    Ok(Given {
        from,
        values: names.map(|names| names.iter().map(|name| names::quoted(name)).collect()),
        is_as_wanted,
        ..Given::default()
    })
}

pub fn writer(parameters: &mut Section, plan: &mut Plan) -> Result<Wanted> {
    let ((account, session), mut entries) = (login(parameters)?, parameters.sections("connection")?);
    let tables = entries.iter_mut().map(|entry| expanded(entry.list("table")?)).collect::<Result<Vec<_>>>()?.concat();
    let (Some(mut entry), [table]) = (entries.pop(), &tables[..]) else {
        return Err(Error::usage(format!("`{}` must have one table", parameters.name("connection")))
            .hint("DataX deals rows to several by chance, which is not supported"));
    };
    let server = server(&account, &mut entry, &session, WRITER, plan)?;
    entry.finish()?;
    let to = format!("{WRITER}.{}", server.table(table));
    plan.connect(WRITER, json!({"url": server.url, "session": server.session, "local_times": true}));

    let [mut before, after] = [parameters.list("preSql")?, parameters.list("postSql")?]
        .map(|own| own.iter().map(|sql| sql.replace("@table", table)).collect::<Vec<_>>());
    // What empties the way for the rows commits with them.
    let emptying = Regex::new(r"(?is)^\s*(?:truncate(?:\s+table)?|delete\s+from)\s+([^\s;]+)\s*(where\b.*)?;?\s*$")
        .expect("the expression is valid");
    let kept = before.iter().rposition(|sql| !emptying.is_match(sql)).map_or(0, |at| at + 1);
    let (mut clear, mut replaces) = (Vec::new(), false);
    for sql in before.split_off(kept) {
        let Some(own) = emptying.captures(&sql) else { continue };
        match own.get(2) {
            None if server.table(&own[1]) == server.table(table) => replaces = true,
            None => clear.push(format!("DELETE FROM {}", &own[1])),
            Some(_) => clear.push(sql.clone()),
        }
    }
    let mode = parameters.text("writeMode")?.unwrap_or("insert".into()).to_lowercase();
    let (load, ignores) = match mode
        .split(|letter: char| !letter.is_alphabetic())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()[..]
    {
        ["insert"] => ("append", false),
        ["insert", "ignore"] => ("append", !replaces),
        ["replace" | "update", ..] => ("upsert", false),
        _ => return Err(parameters.wrong("writeMode", &mode)),
    };
    if ignores && (!clear.is_empty() || plan.purpose == Purpose::Import) {
        return Err(parameters.wrong("writeMode", &mode).hint("here it is not; `update` is"));
    }
    let columns = parameters
        .list("column")?
        .iter()
        .flat_map(|own| own.split(','))
        .filter(|name| name.trim() != "*")
        .map(unquoted)
        .collect::<Vec<_>>();
    // The statements may be what makes the table.
    let is_needed = before.is_empty() || columns.is_empty() || ignores;
    let stored = plan.describe(&to).or_else(|error| if is_needed { Err(error) } else { Ok(None) })?;
    let names = Some(columns)
        .filter(|own| !own.is_empty())
        .or_else(|| Some(stored.as_ref()?.column_names().map(str::to_owned).collect()));
    let key = stored.as_ref().zip(names.as_ref()).filter(|_| !replaces && (load == "upsert" || ignores));
    let key = key.map(|(table, names)| unique_key(plan, WRITER, &server, table, names)).transpose()?;
    let load = match &key {
        _ if replaces => "replace",
        Some(key) if key.is_empty() && server.is_mysql() => "append",
        _ => load,
    };
    (plan.purpose == Purpose::Import && load == "upsert")
        .then(|| plan.note("If the rows bring no key of their own, name the table's in `key`."));
    plan.set(json!({"to": to, "load": load, "key": key.as_ref().filter(|_| !ignores), "before": before, "clear": clear, "after": after}));
    Ok(Wanted { names, unless_stored: key.filter(|_| ignores).unwrap_or_default(), stored, ..Wanted::default() })
}
