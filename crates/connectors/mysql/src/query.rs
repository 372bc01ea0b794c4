//! The columns of a user's query, and how they are selected.

use mysql_common::constants::ColumnType::{self, *};
use towpath_core::{Column, Type};
use towpath_sql::Dialect;
use towpath_sql::view::{VIEW, over_numbered};

use crate::dialect::MySql;

/// A result's column, as the server tells of it.
pub struct Definition {
    pub name: String,
    pub collation: u16,
    /// In bytes, as it would be printed.
    pub length: u32,
    pub code: u8,
    pub is_unsigned: bool,
    pub decimals: u8,
}

impl Definition {
    /// As a table would declare it.
    pub fn declaration(&self) -> String {
        const BINARY: u16 = 63;
        let &Self { length, decimals, is_unsigned, .. } = self;
        let integer = |word: &str| format!("{word}{}", if is_unsigned { " unsigned" } else { "" });
        let timed = |word: &str| format!("{word}({})", decimals.min(6));
        match ColumnType::try_from(self.code).unwrap_or(MYSQL_TYPE_BLOB) {
            MYSQL_TYPE_TINY => integer(if length == 1 { "tinyint(1)" } else { "tinyint" }),
            MYSQL_TYPE_SHORT => integer("smallint"),
            MYSQL_TYPE_INT24 => integer("mediumint"),
            MYSQL_TYPE_LONG => integer("int"),
            MYSQL_TYPE_LONGLONG => integer("bigint"),
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
                let digits = length.saturating_sub(u32::from(decimals > 0) + u32::from(!is_unsigned));
                format!("decimal({},{decimals})", digits.clamp(decimals.clamp(1, 65).into(), 65))
            }
            MYSQL_TYPE_FLOAT => "float".into(),
            MYSQL_TYPE_DOUBLE => "double".into(),
            MYSQL_TYPE_YEAR => "year".into(),
            MYSQL_TYPE_DATE => "date".into(),
            MYSQL_TYPE_DATETIME => timed("datetime"),
            MYSQL_TYPE_TIMESTAMP => timed("timestamp"),
            MYSQL_TYPE_TIME => timed("time"),
            MYSQL_TYPE_BIT => format!("bit({length})"),
            MYSQL_TYPE_JSON => "json".into(),
            MYSQL_TYPE_NULL => "longtext".into(),
            _ if self.collation == BINARY => "longblob".into(),
            _ => "longtext".into(),
        }
    }
}

/// MySQL 5.7 cannot rename a query's columns, so that is left to the few queries that need it.
pub fn select(query: &str, given: &[Column], wanted: &[(usize, &Column)]) -> String {
    // The server would send an instant on the session's clock.
    let is_instant = |at: usize, column: &Column| given[at].ty == Type::Instant && column.native.is_some();
    let select = |at: usize, column: &Column| match MySql::quote(&column.name) {
        name if is_instant(at, column) => {
            format!("TIMESTAMP'1970-01-01 00:00:00.000000' + INTERVAL NULLIF(UNIX_TIMESTAMP({name}), 0) SECOND")
        }
        name => name,
    };
    let is_fit = |(at, column): (usize, &Column)| {
        (1..=64).contains(&column.name.len())
            && given[..at].iter().all(|other| !other.name.eq_ignore_ascii_case(&column.name))
    };
    if wanted.iter().map(|&(at, _)| at).eq(0..given.len()) && !wanted.iter().any(|&(at, own)| is_instant(at, own)) {
        query.to_owned()
    } else if given.iter().enumerate().all(is_fit) {
        let own =
            |&(at, column): &(usize, &Column)| select(at, &Column { name: given[at].name.clone(), ..column.clone() });
        format!("SELECT {} FROM ({query}) {VIEW}", wanted.iter().map(own).collect::<Vec<_>>().join(", "))
    } else {
        over_numbered::<MySql>(query, given.len(), wanted, select)
    }
}
