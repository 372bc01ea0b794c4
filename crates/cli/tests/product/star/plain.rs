//! What the tables should hold, worked out in the plainest way from all the events at once. Times are hours since
//! the start of May 2026 in Shanghai.

use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct Customer {
    pub id: u32,
    pub hour: i64,
    pub seq: u32,
    pub is_gone: bool,
    pub city: Option<u8>,
    pub tier: Option<u8>,
    pub name: u8,
    pub born: u8,
    pub age: Option<u8>,
}

#[derive(Clone, Debug)]
pub struct Sale {
    pub customer: Option<u32>,
    pub account: u32,
    pub hour: i64,
    pub cents: Option<i64>,
    pub step: u8,
}

#[derive(Clone)]
pub struct Version {
    pub from: i64,
    pub to: Option<i64>,
    pub event: Customer,
    pub change: &'static str,
}

pub fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Each member's events that count, in order: of those in one span of `hours`, the last.
pub fn timelines(events: &[Customer], hours: i64) -> BTreeMap<u32, Vec<Customer>> {
    let (mut sorted, mut last) = (events.to_vec(), BTreeMap::new());
    sorted.sort_by_key(|event| (event.hour, event.seq));
    for event in sorted {
        last.insert((event.id, event.hour / hours), Customer { hour: event.hour / hours * hours, ..event });
    }
    let mut timelines = BTreeMap::<u32, Vec<Customer>>::new();
    last.into_values().for_each(|event| timelines.entry(event.id).or_default().push(event));
    timelines
}

/// With the deletes among them.
pub fn versions<T: PartialEq>(events: &[Customer], tracked: impl Fn(&Customer) -> T) -> Vec<Version> {
    let mut versions = Vec::<Version>::new();
    for event in events {
        let open = versions.last().filter(|last| last.change != "delete").map(|last| last.event.clone());
        let (change, values) = match (open, event.is_gone) {
            (None, true) => continue,
            (None, false) => ("insert", event.clone()),
            (Some(open), true) => ("delete", open),
            (Some(open), false) if tracked(&open) == tracked(event) => continue,
            (Some(_), false) => ("update", event.clone()),
        };
        versions.last_mut().into_iter().for_each(|last| last.to = Some(event.hour));
        versions.push(Version { from: event.hour, to: None, event: values, change });
    }
    versions
}

pub fn without_deletes(versions: Vec<Version>) -> Vec<Version> {
    versions.into_iter().filter(|version| version.change != "delete").collect()
}

/// The value before the last change.
pub fn previous(values: impl DoubleEndedIterator<Item = Option<u8>>) -> Option<u8> {
    let values: Vec<_> = values.rev().collect();
    values.iter().find(|value| **value != values[0]).copied().flatten()
}

/// The place of the version that a fact of this hour takes.
pub fn as_of(versions: &[Version], hour: i64) -> usize {
    versions.iter().rposition(|version| version.from <= hour).unwrap_or(0)
}

pub fn band(age: Option<u8>) -> &'static str {
    match age {
        None => "",
        Some(..18) => "<18",
        Some(18..40) => "18 to <40",
        Some(_) => ">=40",
    }
}

/// For each account and period up to that of `last_day`: its first day, the sum, the balance, the last amount and the count.
pub fn periodic(sales: &BTreeMap<u32, Sale>, period: impl Fn(i64) -> i64, last_day: i64) -> Vec<(u32, i64, String)> {
    let mut rows = Vec::new();
    for account in 0..10 {
        let mut own: Vec<_> = sales.iter().filter(|(_, sale)| sale.account == account).collect();
        own.sort_by_key(|(id, sale)| (sale.hour, **id));
        let mut periods: Vec<_> =
            own.first().into_iter().flat_map(|(_, first)| first.hour / 24..last_day + 40).map(&period).collect();
        periods.dedup();
        for first_day in periods.into_iter().filter(|&first_day| first_day <= last_day) {
            let so_far: Vec<_> =
                own.iter().map(|(_, sale)| sale).filter(|sale| period(sale.hour / 24) <= first_day).collect();
            let within: Vec<_> = so_far.iter().filter(|sale| period(sale.hour / 24) == first_day).collect();
            let (sum, balance): (i64, i64) =
                (within.iter().filter_map(|sale| sale.cents).sum(), so_far.iter().filter_map(|sale| sale.cents).sum());
            let last = so_far.iter().rev().find_map(|sale| sale.cents);
            rows.push((account, first_day, format!("{sum},{balance},{},{}", cell(last), within.len())));
        }
    }
    rows
}

/// For each account: its first hour, its last customer, and the hours of steps 0 and 1 with the days between them.
pub fn accumulating(sales: &BTreeMap<u32, Sale>) -> Vec<(u32, i64, Option<u32>, String)> {
    let of = |account| {
        let mut own: Vec<_> = sales.iter().filter(|(_, sale)| sale.account == account).collect();
        own.sort_by_key(|(id, sale)| (sale.hour, **id));
        let [placed, paid] =
            [0, 1].map(|step| own.iter().find(|(_, sale)| sale.step == step).map(|(_, sale)| sale.hour));
        let lag = placed.zip(paid).map(|(placed, paid)| paid / 24 - placed / 24);
        let customer = own.iter().rev().find_map(|(_, sale)| sale.customer);
        Some((account, own.first()?.1.hour, customer, format!("{},{},{}", cell(placed), cell(paid), cell(lag))))
    };
    (0..10).filter_map(of).collect()
}
