//! Random dated events are shuffled, batched, repeated and interrupted. The tables must end as the plain model has them.
//!
//! `TOWPATH_STAR_SEED` sets the seed.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::plain::{self, Customer, Sale, Version, cell};
use crate::capture::Site;

pub const DAYS: i64 = 6;
const LAST_DAY: i64 = 34;
pub const EVENTS: &str = "from: s.events, key: id, missing: keep";
pub const DATED: &str = "effective: at, deleted: gone, order: seq";

fn project(site: &Site, every: &str) {
    let role = |name: &str| format!("{name}_key: {{flow: dim_{name}, by: customer}}");
    let dimension = |name: &str, from: &str, settings: String| {
        format!("dim_{name}: {{{from}, to: d.dim_{name}, load: {{dimension: {{{settings}}}}}}}")
    };
    let flows = [
        dimension("mix", EVENTS, format!("{DATED}, track: city, fixed: born, previous: [tier, city], original: tier")),
        dimension("zip", EVENTS, format!("{DATED}, track: city, fixed: born, zipper: true, keys: hash")),
        dimension("four", EVENTS, format!("{DATED}, track: [city, tier], history: true")),
        dimension("mini", EVENTS, format!("{DATED}, mini: {{age: [18, 40], tier: []}}")),
        dimension("daily", "from: s.daily, allow_empty: true", "track: city, fixed: born, previous: tier".to_owned()),
        format!(
            "sales: {{from: s.sales, to: d.sales, capture: trigger, load: {{fact: {{at: at, partition: dt, dimensions: {{{}}}}}}}}}",
            ["mix", "zip", "four", "mini", "daily"].map(role).join(", ")
        ),
        format!(
            "periods: {{from: s.sales, to: d.periods, allow_empty: true, load: {{fact: {{at: at, dimensions: {{mix_key: {{flow: dim_mix, by: account}}}}, \
             periodic: {{every: {every}, by: account, sum: {{moved: cents}}, balance: {{held: cents}}, last: {{latest: cents}}}}}}}}}}"
        ),
        format!(
            "steps: {{from: s.sales, to: d.steps, capture: trigger, load: {{fact: {{at: at, dimensions: {{{}}}, \
             accumulating: {{by: account, step: step, milestones: {{placed: '0', paid: '1'}}, lags: {{days: [placed, paid]}}}}}}}}}}",
            role("mix")
        ),
    ];
    site.flows(&flows.join("\n  "));
}

pub fn make_tables(site: &Site) {
    let columns = "city int, tier int, name int, born int, age int";
    site.write(&format!(
        "create table events (id int, at datetime, seq int, gone boolean, {columns}); create table daily (id integer primary key, {columns}); \
         create table sales (id integer primary key, customer int, account int, at datetime, cents int, step int)"
    ));
}

fn sql(value: Option<impl ToString>) -> String {
    value.map_or("null".to_owned(), |value| value.to_string())
}

fn clock(hour: i64) -> String {
    format!("datetime('2026-05-01', '+{hour} hours')")
}

fn values(event: &Customer) -> String {
    format!("{}, {}, {}, {}, {}", sql(event.city), sql(event.tier), event.name, event.born, sql(event.age))
}

fn customer(random: &mut Rng, id: u32, hour: i64, seq: u32) -> Customer {
    let mut some = |most: u8| (random.u8(..6) > 0).then(|| random.u8(..most));
    let (city, tier, age) = (some(2), some(2), some(4).map(|step| 4 + 14 * step));
    Customer { id, hour, seq, is_gone: random.u8(..6) == 0, city, tier, age, name: random.u8(..), born: random.u8(..) }
}

/// Inserts, updates and deletes some sales.
fn trade(site: &Site, random: &mut Rng, sales: &mut BTreeMap<u32, Sale>, trades: &mut Vec<(u32, Option<Sale>)>) {
    let mut statements = Vec::new();
    for _ in 0..10 {
        let days = if random.u8(..6) == 0 { LAST_DAY + 5 } else { DAYS };
        let (id, hour) = (random.u32(..40), 6 * random.i64(0..4 * days));
        if random.u8(..5) == 0 {
            sales.remove(&id);
            trades.push((id, None));
            statements.push(format!("delete from sales where id = {id}"));
            continue;
        }
        let (customer, cents) =
            ((random.u8(..8) > 0).then(|| random.u32(..10)), (random.u8(..8) > 0).then(|| random.i64(-50..100)));
        let sale = Sale { customer, account: random.u32(..10), hour, cents, step: random.u8(..3) };
        let row = format!("{}, {}, {}, {}, {}", sql(customer), sale.account, clock(hour), sql(cents), sale.step);
        trades.push((id, Some(sale.clone())));
        statements.push(match sales.insert(id, sale) {
            Some(_) => format!("update sales set (customer, account, at, cents, step) = ({row}) where id = {id}"),
            None => format!("insert into sales values ({id}, {row})"),
        });
    }
    site.write(&statements.join("; "));
}

pub fn hours(column: &str) -> String {
    format!("cast((date_part('epoch', {column}) - 1777564800) / 3600 as bigint)")
}

/// The same for a time with no zone, and for a date.
fn local_hours(column: &str) -> String {
    format!("({} - 8)", hours(&format!("cast({column} as timestamp)")))
}

#[track_caller]
pub fn expect(site: &Site, columns: &[&str], from: &str, mut rows: Vec<String>) {
    let columns: Vec<_> = columns.iter().enumerate().map(|(at, column)| format!("{column} as c{at}")).collect();
    let found = site.dir.query(&format!("select {} from {from}", columns.join(", ")));
    let mut found: Vec<_> = found.lines().collect();
    found.sort_unstable();
    rows.sort_unstable();
    assert_eq!(found, rows, "{from}");
}

pub type Members = BTreeMap<u32, Vec<Version>>;

pub fn members<T: PartialEq>(events: &[Customer], hours: i64, tracked: impl Fn(&Customer) -> T) -> Members {
    let all = plain::timelines(events, hours).into_iter().map(|(id, own)| (id, plain::versions(&own, &tracked)));
    all.filter(|(_, versions)| !versions.is_empty()).collect()
}

pub fn live(members: Members) -> Members {
    members.into_iter().map(|(id, versions)| (id, plain::without_deletes(versions))).collect()
}

/// A row for each version: its member, number, start, end and currency, and what `more` makes of it and the member's events.
fn rows(
    members: &Members,
    events: &[Customer],
    hours: i64,
    more: impl Fn(&Version, &[&Customer]) -> String,
) -> Vec<String> {
    let (timelines, mut rows) = (plain::timelines(events, hours), Vec::new());
    for (id, versions) in members {
        let present: Vec<_> = timelines[id].iter().filter(|event| !event.is_gone).collect();
        for (at, version) in versions.iter().enumerate() {
            let is_current = u8::from(version.to.is_none() && version.change != "delete");
            rows.push(format!(
                "{id},{},{},{},{is_current},{}",
                at + 1,
                version.from,
                cell(version.to),
                more(version, &present)
            ));
        }
    }
    rows
}

/// The member and the version's number that a fact takes. An inferred member has the number 0 here.
fn version_of(members: &Members, id: Option<u32>, hour: i64) -> String {
    id.map_or(",1".to_owned(), |id| format!("{id},{}", members.get(&id).map_or(0, |own| plain::as_of(own, hour) + 1)))
}

fn compare(site: &Site, Story { events, daily, sales, .. }: &Story, every: &str) {
    let (from, to, real) =
        (hours("valid_from"), hours("valid_to"), "where id is not null and cast(is_inferred as int) = 0");
    let version = |more: &[&'static str]| [&["id", "version", &from, &to, "cast(is_current as int)"], more].concat();
    let last = |own: &[&Customer]| own[own.len() - 1].clone();

    let mix = live(members(events, 1, |event| event.city));
    let expected = rows(&mix, events, 1, |version, own| {
        let [tiers, cities] = [|event: &Customer| event.tier, |event: &Customer| event.city]
            .map(|of| plain::previous(own.iter().map(|event| of(event))));
        let values = [
            version.event.city,
            last(own).tier,
            Some(last(own).name),
            Some(own[0].born),
            tiers,
            cities,
            own[0].tier,
            last(own).city,
        ];
        values.map(cell).join(",")
    });
    let columns = ["city", "tier", "name", "born", "previous_tier", "previous_city", "original_tier", "current_city"];
    expect(site, &version(&columns), &format!("d.dim_mix {real}"), expected);

    let zip = live(members(events, 24, |event| event.city));
    let (start, end) = (
        local_hours("valid_from"),
        format!("case when valid_to < date '9999-12-31' then {} + 24 end", local_hours("valid_to")),
    );
    let expected = rows(&zip, events, 24, |version, own| {
        format!("{},{},{}", cell(version.event.city), last(own).name, own[0].born)
    });
    expect(
        site,
        &["id", "version", &start, &end, "cast(is_current as int)", "city", "name", "born"],
        &format!("d.dim_zip {real}"),
        expected,
    );

    let four = members(events, 1, |event| (event.city, event.tier));
    let attributes = |version: &Version, own: &[&Customer]| {
        format!("{},{},{}", cell(version.event.city), cell(version.event.tier), last(own).name)
    };
    let expected = rows(&four, events, 1, |version, own| format!("{},{}", attributes(version, own), version.change));
    expect(site, &version(&["city", "tier", "name", "change_type"]), &format!("d.dim_four_history {real}"), expected);
    let mut current = BTreeMap::new();
    for row in
        rows(
            &four,
            events,
            1,
            |version, own| if version.change == "delete" { "-".to_owned() } else { attributes(version, own) },
        )
    {
        current.extend((!row.ends_with('-')).then(|| (row.split(',').next().unwrap().to_owned(), row)));
    }
    expect(site, &version(&["city", "tier", "name"]), &format!("d.dim_four {real}"), current.into_values().collect());

    let profile = |event: &Customer| format!("{},{}", plain::band(event.age), cell(event.tier));
    let mini = live(members(events, 1, profile));
    let expected = rows(&mini, events, 1, |version, _| profile(&version.event));
    expect(site, &version(&["age_band", "tier"]), "d.dim_mini_members join d.dim_mini using (mini_key)", expected);

    let days = live(members(daily, 1, |event| event.city));
    let expected = rows(&days, daily, 1, |version, own| {
        [version.event.city, last(own).tier, Some(own[0].born), plain::previous(own.iter().map(|event| event.tier))]
            .map(cell)
            .join(",")
    });
    expect(site, &version(&["city", "tier", "born", "previous_tier"]), &format!("d.dim_daily {real}"), expected);

    let number = "case when cast(m.is_inferred as int) = 1 then 0 else m.version end";
    let joined = |fact: &str, name: &str| format!("d.{fact} f join d.dim_{name} m using ({name}_key)");
    let of_sales =
        |more: &dyn Fn(&Sale) -> String| sales.iter().map(|(id, sale)| format!("{id},{}", more(sale))).collect();
    for (name, members) in [("mix", &mix), ("zip", &zip), ("daily", &days)] {
        expect(
            site,
            &["f.id", "m.id", number],
            &joined("sales", name),
            of_sales(&|sale| version_of(members, sale.customer, sale.hour)),
        );
    }
    let expected =
        of_sales(&|sale| format!("{},{},{},{}", cell(sale.customer), sale.hour, sale.hour / 24 * 24, cell(sale.cents)));
    expect(
        site,
        &["f.id", "m.id", &local_hours("f.at"), &local_hours("dt"), "cents"],
        &joined("sales", "four"),
        expected,
    );
    let then = |sale: &Sale| {
        sale.customer
            .and_then(|id| mini.get(&id))
            .map_or(",".to_owned(), |own| profile(&own[plain::as_of(own, sale.hour)].event))
    };
    expect(site, &["f.id", "age_band", "tier"], &joined("sales", "mini"), of_sales(&then));

    // 1 May 2026 is a Friday.
    let period = |day: i64| match every {
        "day" => day,
        "week" => day - (day + 4) % 7,
        _ => [0, 31, 61, 92].into_iter().rfind(|first| *first <= day).unwrap(),
    };
    let end = |first: i64| (first..).find(|&day| day >= 0 && period(day) != first).unwrap() * 24;
    let expected = plain::periodic(sales, period, LAST_DAY).into_iter().map(|(account, first, measures)| {
        format!("{account},{},{measures},{}", first * 24, version_of(&mix, Some(account), end(first) - 1))
    });
    let columns = ["account", &local_hours("period"), "moved", "held", "latest", "event_count", "m.id", number];
    expect(site, &columns, &joined("periods", "mix"), expected.collect());

    let expected = plain::accumulating(sales).into_iter().map(|(account, hour, customer, steps)| {
        format!("{account},{hour},{steps},{}", version_of(&mix, customer, hour))
    });
    let columns =
        ["account", &local_hours("f.at"), &local_hours("placed"), &local_hours("paid"), "days", "m.id", number];
    expect(site, &columns, &joined("steps", "mix"), expected.collect());
}

/// All that the sources have held.
pub struct Story {
    pub events: Vec<Customer>,
    pub daily: Vec<Customer>,
    pub sales: BTreeMap<u32, Sale>,
    /// Each write of a sale, in order.
    pub trades: Vec<(u32, Option<Sale>)>,
}

/// Makes a story up, and runs the flows as its parts arrive. A run has about `commits` commits.
pub fn tell(site: &Site, variant: u64, commits: u8) -> Story {
    let seed = std::env::var("TOWPATH_STAR_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = Rng::with_seed(seed * 100 + variant);
    let mut events = Vec::new();
    for seq in 0..90 {
        let (id, hour) = (random.u32(..8), 8 * random.i64(0..3 * DAYS));
        let event = customer(&mut random, id, hour, seq);
        // What a delete that overrules an event would put in its place cannot be known.
        let is_tied = |other: &Customer| other.id == id && other.hour / 24 == hour / 24;
        let is_gone = events.iter().find(|other| is_tied(other)).map_or(event.is_gone, |other| other.is_gone);
        events.push(Customer { is_gone, ..event });
    }
    let daily: Vec<_> = (0..8)
        .flat_map(|id| (0..DAYS).map(move |day| (id, day)))
        .map(|(id, day)| customer(&mut random, id, 24 * day, 0))
        .collect();

    let (mut days, mut shuffled, mut sales) = (Vec::from_iter(0..DAYS), events.clone(), BTreeMap::new());
    random.shuffle(&mut days);
    random.shuffle(&mut shuffled);
    let mut batches: Vec<_> = days.into_iter().zip(shuffled.chunks(15).map(<[_]>::to_vec)).collect();
    batches.push(batches[random.usize(..batches.len())].clone());
    let (mut kills, mut trades) = (0..6, Vec::new());
    while let Some((day, batch)) = batches.pop() {
        let repeated = (0..3).map(|_| &batch[random.usize(..batch.len())]).collect::<Vec<_>>();
        let rows = batch.iter().chain(repeated).map(|event| {
            format!("({}, {}, {}, {}, {})", event.id, clock(event.hour), event.seq, event.is_gone, values(event))
        });
        let present = daily.iter().filter(|event| event.hour == 24 * day && !event.is_gone);
        let present: String =
            present.map(|event| format!("; insert into daily values ({}, {})", event.id, values(event))).collect();
        site.write(&format!(
            "delete from events; delete from daily; insert into events values {}{present}",
            rows.collect::<Vec<_>>().join(", ")
        ));
        trade(site, &mut random, &mut sales, &mut trades);
        let mut run = site.dir.command(&format!("run --force --date 2026-05-{:02}", day + 1));
        if random.bool() && kills.next().is_some() {
            run.env(
                "TOWPATH_FAILPOINT",
                format!("{}:{}", ["before-commit", "after-commit"][random.usize(..2)], random.u8(1..commits)),
            );
        }
        let output = crate::support::Output::from(run.output().unwrap());
        match output.code {
            // Other batches come before it is tried again.
            None => batches.insert(random.usize(..=batches.len()), (day, batch)),
            Some(1) if output.err.contains("another run") => batches.push((day, batch)),
            code => assert_eq!(code, Some(0), "{}", output.err),
        }
    }
    Story { events, daily, sales, trades }
}

fn any_order_gives_the_same_tables(site: Site, every: &str) {
    project(&site, every);
    make_tables(&site);
    let story = tell(&site, every.len() as u64, 22);
    site.dir.ok(&format!("run periods --date 2026-06-{:02}", LAST_DAY - 30));
    compare(&site, &story, every);
    site.dir.ok("verify");
}

fn by_day(site: Site) {
    any_order_gives_the_same_tables(site, "day");
}

fn by_week(site: Site) {
    any_order_gives_the_same_tables(site, "week");
}

fn by_month(site: Site) {
    any_order_gives_the_same_tables(site, "month");
}

into_each!(by_day, by_week, by_month);
