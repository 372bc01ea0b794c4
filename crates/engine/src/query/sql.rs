//! A query's text: the tables that it names, its `:date`, and the case of its names.

use std::collections::HashMap;
use std::path::Path;

use chrono::NaiveDate;
use datafusion::common::TableReference;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use towpath_core::{Error, ErrorKind, Result, TableName, names};
use towpath_files::Kind;
use towpath_project::{Connection, Project, Reference};

use super::failed;

pub struct Sql(Vec<TokenWithSpan>);

fn is_date(tokens: &[TokenWithSpan]) -> bool {
    matches!(tokens, [colon, word, ..] if colon.token == Token::Colon && matches!(&word.token, Token::Word(word) if word.keyword == Keyword::DATE))
}

impl Sql {
    pub fn parse(text: &str) -> Result<Self> {
        let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
        tokens.map(Self).map_err(|error| Error::usage(format!("the query is wrong: {error}")))
    }

    pub fn uses_date(&self) -> bool {
        self.0.windows(2).any(is_date)
    }

    /// The tables that it reads, other than `input`.
    pub fn references(&self, project: &Project, has_input: bool) -> Result<Vec<Reference>> {
        let tables = tables(&self.statement(NaiveDate::default(), &[])?)?;
        tables.iter().filter_map(|table| resolve(table, project, has_input).transpose()).collect()
    }

    /// The statement with `:date` bound. DataFusion can only fold all names or none, so each name without
    /// quotes is first respelled as the column, or the earlier word, that differs from it only in case.
    pub fn statement(&self, date: NaiveDate, columns: &[String]) -> Result<Statement> {
        let mut distinct: Vec<_> = columns.iter().map(String::as_str).collect();
        distinct.sort_unstable();
        distinct.dedup();
        let (mut tokens, mut spellings, mut rest, mut follows_as) = (Vec::new(), HashMap::new(), &self.0[..], false);
        while let Some(first) = rest.first() {
            let mut token = first.clone();
            if is_date(rest) {
                let value = [
                    Token::LParen,
                    Token::make_keyword("DATE"),
                    Token::SingleQuotedString(date.to_string()),
                    Token::RParen,
                ];
                tokens.extend(value.map(|token| TokenWithSpan::new(token, first.span)));
                rest = &rest[2..];
                continue;
            }
            if let Token::Word(word) = &mut token.token
                && word.quote_style.is_none()
            {
                let first_spelling: &String =
                    spellings.entry(word.value.to_lowercase()).or_insert_with(|| word.value.clone());
                match names::find(&word.value, distinct.iter().copied()) {
                    Some(_) if follows_as => {}
                    Some(at) => distinct[at].clone_into(&mut word.value),
                    None if word.keyword == Keyword::NoKeyword => word.value.clone_from(first_spelling),
                    None => {}
                }
            }
            if !matches!(token.token, Token::Whitespace(_)) {
                follows_as = matches!(&token.token, Token::Word(word) if word.keyword == Keyword::AS);
            }
            tokens.push(token);
            rest = &rest[1..];
        }
        let parsed = super::refusals::check_words(&tokens)
            .and_then(|()| DFParserBuilder::new(tokens).build())
            .and_then(|mut parser| parser.parse_statements());
        let mut statements = parsed.map_err(|error| failed(ErrorKind::Usage, error).about("the query is wrong"))?;
        statements
            .pop_front()
            .filter(|statement| statements.is_empty() && is_query(statement))
            .ok_or_else(|| Error::usage("the query must be one SELECT"))
    }
}

fn is_query(statement: &Statement) -> bool {
    match statement {
        Statement::Statement(inner) => matches!(**inner, ast::Statement::Query(_)),
        Statement::Explain(explain) => is_query(&explain.statement),
        _ => false,
    }
}

pub fn tables(statement: &Statement) -> Result<Vec<TableReference>> {
    const FUNCTIONS: [&str; 2] = ["generate_series", "range"];
    let (tables, _) = datafusion::sql::resolve::resolve_table_references(statement, false)
        .map_err(|error| failed(ErrorKind::Usage, error))?;
    Ok(tables.into_iter().filter(|table| table.schema().is_some() || !FUNCTIONS.contains(&table.table())).collect())
}

/// The table that a name in a query stands for. `None` for `input`.
pub fn resolve(table: &TableReference, project: &Project, has_input: bool) -> Result<Option<Reference>> {
    let ledger = |name: &str| project.ledger.as_ref().filter(|own| own.name.eq_ignore_ascii_case(name));
    let (connection, name) = match table {
        TableReference::Full { catalog, schema, table } => (
            project.connection(catalog)?.clone(),
            TableName { schema: Some(schema.to_string()), name: table.to_string() },
        ),
        TableReference::Partial { schema, table } => (
            project.connection(schema).or_else(|unknown| ledger(schema).ok_or(unknown))?.clone(),
            TableName::bare(&**table),
        ),
        TableReference::Bare { table } if has_input && table.eq_ignore_ascii_case("input") => return Ok(None),
        TableReference::Bare { table } => match project.connection(table) {
            Ok(connection) if connection.is_one_table() => (connection.clone(), TableName::default()),
            _ if Kind::of(Path::new(table.split('?').next().filter(|_| table.contains("://")).unwrap_or(table)))
                .is_known() =>
            {
                (Connection::unnamed(table, &project.folder, Default::default())?, TableName::default())
            }
            _ => {
                return Err(Error::usage(format!("the query names `{table}` with no connection"))
                    .hint("write connection.table, or a file's path in quotes"));
            }
        },
    };
    Ok(Some(Reference { connection, name }))
}
