//! Tests of the binary, as a user calls it. `scripts/with-servers` provides the databases.
#![allow(clippy::unwrap_used)]

#[macro_use]
mod support;

#[macro_use]
mod capture;
#[macro_use]
mod star;

mod arrivals;
mod chinook;
mod commands;
mod compat;
mod conformance;
mod csv;
mod delivery;
mod files;
mod formats;
mod hive;
mod lake;
mod logins;
mod manual;
mod messages;
mod mysql;
mod places;
mod postgres;
mod projects;
mod quality;
mod queries;
mod routes;
mod sqlite;
