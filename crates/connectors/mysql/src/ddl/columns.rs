//! The clauses of CREATE TABLE and ALTER TABLE.

use super::tokens::{Token, Tokens};

pub enum Clause {
    Add(Definition),
    /// The column's name so far, and what it becomes.
    Change(String, Definition),
    Rename(String, String),
    Drop(String),
    /// The new primary key's columns, or none if it is dropped.
    Key(Vec<String>),
    /// The table's default. With `true`, its columns are converted too.
    Spelling(Spelling, bool),
    /// Rows come or go with no event, now or by a foreign key's rule.
    ChangesRows,
}

pub struct Definition {
    pub name: String,
    /// As SHOW COLUMNS would have it, near enough.
    pub ty: String,
    pub spelling: Spelling,
    pub nullable: bool,
    pub generated: bool,
    pub is_numbered: bool,
    /// Adding it gives the rows a value.
    pub is_filled: bool,
    pub place: Option<Place>,
}

pub enum Place {
    First,
    After(String),
}

#[derive(Default, Clone)]
pub struct Spelling {
    pub charset: Option<String>,
    pub collation: Option<String>,
}

impl Spelling {
    pub fn of(tokens: Tokens) -> Self {
        let value = |words: &[&str]| {
            let mut rest = words.iter().find_map(|words| tokens.after(words))?;
            rest.eat_sign('=');
            rest.name().map(|name| name.to_lowercase())
        };
        Self { charset: value(&["character set", "char set", "charset"]), collation: value(&["collate"]) }
    }

    fn clause(tokens: Tokens, converts: bool) -> Option<Clause> {
        let spelling = Self::of(tokens);
        (spelling.charset.is_some() || spelling.collation.is_some()).then_some(Clause::Spelling(spelling, converts))
    }
}

const NOT_COLUMNS: [&str; 12] = [
    "constraint",
    "primary",
    "unique",
    "key",
    "index",
    "fulltext",
    "spatial",
    "foreign",
    "check",
    "partition",
    "period for",
    "system versioning",
];

/// Other names of types, the longer ones first.
const SYNONYMS: [(&[&str], &str); 16] = [
    (&["bool", "boolean"], "tinyint(1)"),
    (&["int1"], "tinyint"),
    (&["int2"], "smallint"),
    (&["int3", "middleint"], "mediumint"),
    (&["integer", "int4"], "int"),
    (&["int8"], "bigint"),
    (&["serial"], "bigint unsigned"),
    (&["numeric", "dec", "fixed"], "decimal"),
    (&["float4"], "float"),
    (&["double precision", "real", "float8"], "double"),
    (
        &[
            "national varchar",
            "national char varying",
            "national character varying",
            "nchar varchar",
            "nchar varying",
            "nvarchar",
        ],
        "nvarchar",
    ),
    (&["national char", "national character", "nchar"], "nchar"),
    (&["character varying", "char varying"], "varchar"),
    (&["character"], "char"),
    (&["long varbinary"], "mediumblob"),
    (&["long varchar", "long"], "mediumtext"),
];

fn definition(mut tokens: Tokens) -> Option<Definition> {
    let name = tokens.name()?;
    let is_numbered = { tokens }.eat("serial") || tokens.has("auto_increment");
    let synonym = SYNONYMS.iter().find(|(names, _)| tokens.eat_any(names)).map(|(_, name)| (*name).to_owned());
    let mut word = synonym.or_else(|| tokens.name())?.to_lowercase();
    let argument = |argument: Tokens| match argument.0 {
        [Token::Word(number)] => Some(number.clone()),
        [.., Token::Text(label)] => {
            Some(format!("'{}'", label.trim_end_matches(' ').replace('\\', "\\\\").replace('\'', "''")))
        }
        _ => None,
    };
    let mut arguments: Vec<_> =
        tokens.group().map_or(Some(Vec::new()), |group| group.list().map(argument).collect())?;
    let mut spelling = Spelling::of(tokens);
    if ["nchar", "nvarchar"].contains(&word.as_str()) {
        (word, spelling.charset) = (word[1..].to_owned(), Some("utf8mb3".to_owned()));
    }
    match (word.as_str(), &arguments[..]) {
        ("float", [bits]) => {
            (word, arguments) = (if bits.parse::<u32>().ok()? > 24 { "double" } else { "float" }.to_owned(), Vec::new())
        }
        ("decimal", []) => arguments = vec!["10".to_owned(), "0".to_owned()],
        ("char" | "binary" | "bit", []) => arguments.push("1".to_owned()),
        _ => {}
    }
    let brackets = if arguments.is_empty() { String::new() } else { format!("({})", arguments.join(",")) };
    let sign = if tokens.has("unsigned") || tokens.has("zerofill") { " unsigned" } else { "" };
    // What follows is the foreign key's, or a name.
    let own =
        Tokens(&tokens.0[..tokens.after("references").map_or(tokens.0.len(), |rest| tokens.0.len() - rest.0.len())]);
    let generated = own.has("as");
    let nullable = !(is_numbered || own.has("not null") || own.has("primary key"));
    let place = tokens
        .after("after")
        .and_then(|mut rest| rest.name())
        .map(Place::After)
        .or(tokens.has("first").then_some(Place::First));
    let is_filled = !nullable || generated || own.after("default").is_some_and(|mut value| !value.eat("null"));
    Some(Definition {
        name,
        ty: format!("{word}{brackets}{sign}"),
        spelling,
        nullable,
        generated,
        is_numbered,
        is_filled,
        place,
    })
}

/// A column or a rule, as both statements may have it. A rule that is none of our business gives nothing.
fn element(mut tokens: Tokens, column: impl Fn(Definition) -> Clause) -> Option<Vec<Clause>> {
    let key = tokens.after("primary key");
    if { tokens }.eat_any(&NOT_COLUMNS) {
        let parts = key.and_then(|key| key.0.iter().find_map(|token| Tokens(std::slice::from_ref(token)).group()));
        return Some(Vec::from_iter(parts.map(|parts| Clause::Key(parts.names()))));
    }
    tokens.eat_any(&["if not exists", "if exists"]);
    let definition = definition(tokens)?;
    let key = key.map(|_| Clause::Key(vec![definition.name.clone()]));
    Some([column(definition)].into_iter().chain(key).collect())
}

pub fn of_create(body: Tokens, options: Tokens) -> Option<Vec<Clause>> {
    let elements = body.list().map(|tokens| element(tokens, Clause::Add)).collect::<Option<Vec<_>>>()?;
    Some(Spelling::clause(options, false).into_iter().chain(elements.into_iter().flatten()).collect())
}

pub fn of_alter(mut tokens: Tokens) -> Option<Vec<Clause>> {
    const MOVING_ROWS: [&str; 10] = [
        "drop partition",
        "truncate partition",
        "exchange",
        "discard",
        "import",
        "convert partition",
        "convert table",
        "drop constraint",
        "drop system versioning",
        "add system versioning",
    ];
    if { tokens }.eat_any(&MOVING_ROWS) || tokens.has("foreign key") {
        return Some(vec![Clause::ChangesRows]);
    }
    Some(if tokens.eat("add") {
        tokens.eat("column");
        tokens.eat("if not exists");
        let added = tokens.group().unwrap_or(tokens).list().map(|tokens| element(tokens, Clause::Add));
        added.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect()
    } else if tokens.eat_any(&["modify column", "modify"]) {
        element(tokens, |definition| Clause::Change(definition.name.clone(), definition))?
    } else if tokens.eat_any(&["change column", "change"]) {
        tokens.eat("if exists");
        let old = tokens.name()?;
        element(tokens, |definition| Clause::Change(old.clone(), definition))?
    } else if tokens.eat("rename column") {
        tokens.eat("if exists");
        vec![Clause::Rename(tokens.name()?, tokens.after("to")?.name()?)]
    } else if tokens.eat("drop primary key") {
        vec![Clause::Key(Vec::new())]
    } else if tokens.eat_any(&["drop column", "drop"]) {
        tokens.eat("if exists");
        if tokens.eat_any(&NOT_COLUMNS) { Vec::new() } else { vec![Clause::Drop(tokens.name()?)] }
    } else if tokens.eat("alter") {
        Vec::new()
    } else {
        Vec::from_iter(Spelling::clause(tokens, tokens.has("convert to")))
    })
}
