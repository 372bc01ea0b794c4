//! The same stories, told to the other patterns.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use super::plain::{self, Customer, Sale, cell};
use super::property::{DATED, DAYS, EVENTS, Members, Story, expect, hours, live, make_tables, members, tell};
use crate::capture::Site;

const MEASURES: &str =
    "measures: {total: 'sum(cents)', sales: 'count(*)', most: 'max(cents)', accounts: 'count(distinct account)'}";

fn start(site: &Site, flows: &[String], followers: &str) {
    site.flows(&flows.join("\n  "));
    make_tables(site);
    // From here on, the triggers see each write.
    site.dir.ok(&format!("run --date 2026-05-01 {followers}"));
}

/// The city of a sale's customer at its time.
fn city(cities: &Members, sale: &Sale) -> String {
    cell(sale.customer.and_then(|id| cities.get(&id)).and_then(|own| own[plain::as_of(own, sale.hour)].event.city))
}

fn measures(sales: &[&Sale]) -> String {
    let (cents, accounts) =
        (|| sales.iter().filter_map(|sale| sale.cents), BTreeSet::from_iter(sales.iter().map(|sale| sale.account)));
    format!("{},{},{},{}", cell(cents().reduce(|a, b| a + b)), sales.len(), cell(cents().max()), accounts.len())
}

fn grouped(story: &Story, groups: impl Fn(&Sale) -> Vec<String>) -> Vec<String> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    story
        .sales
        .values()
        .for_each(|sale| groups(sale).into_iter().for_each(|group| all.entry(group).or_default().push(sale)));
    all.iter().map(|(group, sales)| format!("{group},{}", measures(sales))).collect()
}

fn special_dimensions_and_aggregates(site: Site) {
    let aggregate = |name: &str, from: &str, by: &str| {
        format!("{name}: {{{from}, to: d.{name}, allow_empty: true, load: {{aggregate: {{by: {by}, {MEASURES}}}}}}}")
    };
    let flows = [
        format!("dim_mix: {{{EVENTS}, to: d.dim_mix, load: {{dimension: {{{DATED}, track: city}}}}}}"),
        "dim_place: {from: d.dim_mix, to: d.dim_place, key: [city, tier], allow_empty: true, load: shrunken}".to_owned(),
        "dim_date: {to: d.dim_date, load: {calendar: {from: 2026-05-01, to: 2026-06-30}}}".to_owned(),
        "dim_time: {to: d.dim_time, load: time_of_day}".to_owned(),
        "dim_step: {rows: [{id: 0, name: placed}, {id: 1, name: paid}, {id: 2}], to: d.dim_step, key: id, load: dimension}".to_owned(),
        "sales: {from: s.sales, to: d.sales, capture: trigger, load: {fact: {at: at, dimensions: {mix_key: {flow: dim_mix, by: customer}, \
         date_key: {flow: dim_date, by: at}, time_key: {flow: dim_time, by: at}, step_key: {flow: dim_step, by: step}}}}}".to_owned(),
        "flagged: {from: s.sales, to: d.flagged, capture: trigger, load: {fact: {junk: {flags_key: [step, customer]}}}}".to_owned(),
        aggregate("usual", "from: d.sales", "[city, day_of_week]"),
        aggregate("by_diff", "from: d.sales, capture: diff", "[city, day_of_week]"),
        aggregate("by_flag", "from: d.flagged, capture: diff", "[step]"),
        aggregate("direct", "from: s.sales, capture: trigger", "[customer, {odd: 'account % 2'}]"),
        format!("cube: {{from: d.sales, to: d.cube, capture: diff, load: {{cube: {{by: [city, customer], {MEASURES}}}}}}}"),
    ];
    start(&site, &flows, "direct");
    let story = tell(&site, 10, 26);
    let cities = live(members(&story.events, 1, |event| event.city));
    let of_sales =
        |more: &dyn Fn(&Sale) -> String| story.sales.iter().map(|(id, sale)| format!("{id},{}", more(sale))).collect();

    let tiers = plain::timelines(&story.events, 1);
    let places = cities.iter().flat_map(|(id, own)| {
        let tier = tiers[id].iter().rfind(|event| !event.is_gone).unwrap().tier;
        own.iter().filter_map(move |version| Some(format!("{},{}", version.event.city?, tier?)))
    });
    let places = BTreeSet::from_iter(places).into_iter().collect();
    expect(&site, &["city", "tier"], "d.dim_place where cast(is_current as int) = 1 and place_key <> 0", places);

    // 1 May 2026 is a Friday.
    let weekday = |sale: &Sale| (sale.hour / 24 + 4) % 7 + 1;
    let stamps = |sale: &Sale| {
        let (day, name) = (sale.hour / 24, ["placed", "paid", ""][usize::from(sale.step)]);
        format!(
            "{},{},{},{name}",
            if day < 31 { 20260501 + day } else { 20260601 + day - 31 },
            weekday(sale),
            sale.hour % 24
        )
    };
    let star =
        "d.sales f join d.dim_date using (date_key) join d.dim_time using (time_key) join d.dim_step using (step_key)";
    expect(&site, &["f.id", "date_key", "day_of_week", "hour", "name"], star, of_sales(&stamps));
    let flags = of_sales(&|sale| format!("{},{}", sale.step, cell(sale.customer)));
    expect(&site, &["id", "step", "customer"], "d.flagged join d.dim_flags using (flags_key)", flags);
    assert_eq!(site.ask("select max(n) from (select count(*) as n from d.dim_flags group by step, customer)"), "1");

    let check = |table: &str, by: &[&str], groups: &dyn Fn(&Sale) -> Vec<String>| {
        expect(&site, &[by, &["total", "sales", "most", "accounts"]].concat(), table, grouped(&story, groups));
    };
    for table in ["d.usual", "d.by_diff"] {
        check(table, &["city", "day_of_week"], &|sale| vec![format!("{},{}", city(&cities, sale), weekday(sale))]);
    }
    check("d.by_flag", &["step"], &|sale| vec![sale.step.to_string()]);
    check("d.direct", &["customer", "odd"], &|sale| vec![format!("{},{}", cell(sale.customer), sale.account % 2)]);
    check("d.cube", &["city", "customer", "grouping_id"], &|sale| {
        let (city, customer) = (city(&cities, sale), cell(sale.customer));
        vec![format!("{city},{customer},0"), format!("{city},,1"), format!(",{customer},2"), ",,3".to_owned()]
    });
    site.dir.ok("verify");
}

/// Each node's path to its top, from itself. A node whose parent is missing is a top.
fn paths(parents: &BTreeMap<u32, Option<u32>>) -> Vec<Vec<u32>> {
    let path = |&id: &u32| {
        std::iter::successors(Some(id), |id| parents[id].filter(|parent| parents.contains_key(parent))).collect()
    };
    parents.keys().map(path).collect()
}

fn closure(parents: &BTreeMap<u32, Option<u32>>) -> Vec<String> {
    let rows = |path: Vec<u32>| {
        let is_leaf = u8::from(!parents.values().any(|parent| *parent == Some(path[0])));
        Vec::from_iter((0..path.len()).map(|depth| {
            format!("{},{},{depth},{},{is_leaf}", path[depth], path[0], u8::from(depth + 1 == path.len()))
        }))
    };
    paths(parents).into_iter().flat_map(rows).collect()
}

fn hierarchies_and_bridges(site: Site) {
    let nodes = "from: s.sales, select: 'select id, case when id >= 10 then id / 10 * 10 - 10 + account end as boss, step from input', allow_empty: true";
    let tree = "id: id, parent: boss, orphans: top";
    let flows = [
        format!("tree: {{{nodes}, capture: trigger, to: d.tree, load: {{hierarchy: {{{tree}}}}}}}"),
        format!("flat: {{{nodes}, to: d.flat, load: {{hierarchy: {{{tree}, levels: [a, b, c, e], label: step, ragged: empty}}}}}}"),
        format!(
            "past: {{select: 'select id, case when id > 0 then name % id end as boss from s.daily', allow_empty: true, to: d.past, \
             load: {{hierarchy: {{{tree}, history: true}}}}}}"
        ),
        "equal: {from: s.sales, capture: trigger, to: d.equal, load: {bridge: {group: account, member: id}}}".to_owned(),
        "weighed: {from: s.sales, allow_empty: true, key: id, to: d.weighed, load: {bridge: {group: account, member: id, weight: step}}}".to_owned(),
    ];
    start(&site, &flows, "tree equal");
    let Story { sales, daily, .. } = tell(&site, 11, 14);

    let parents = sales.iter().map(|(&id, sale)| (id, (id >= 10).then(|| id / 10 * 10 - 10 + sale.account))).collect();
    let pair = ["ancestor", "descendant", "depth", "cast(is_top as int)", "cast(is_leaf as int)"];
    expect(&site, &pair, "d.tree", closure(&parents));
    let flat = |mut path: Vec<u32>| {
        path.reverse();
        let level = |at: usize| path.get(at).map_or(",,".to_owned(), |id| format!(",{id},{}", sales[id].step));
        format!("{}{}", path[path.len() - 1], String::from_iter((0..4).map(level)))
    };
    expect(
        &site,
        &["id", "a_id", "a", "b_id", "b", "c_id", "c", "e_id", "e"],
        "d.flat",
        paths(&parents).into_iter().map(flat).collect(),
    );
    for hour in (0..DAYS).map(|day| 24 * day) {
        let nodes = daily.iter().filter(|node| node.hour == hour && !node.is_gone);
        let parents = nodes.map(|node| (node.id, u32::from(node.name).checked_rem(node.id))).collect();
        expect(
            &site,
            &pair,
            &format!(
                "d.past where {} <= {hour} and coalesce({}, 999) > {hour}",
                hours("valid_from"),
                hours("valid_to")
            ),
            closure(&parents),
        );
    }

    for (table, weight) in [("d.equal", (|_| 1) as fn(&Sale) -> i64), ("d.weighed", |sale| sale.step.into())] {
        let mut rows = Vec::new();
        for account in 0..10 {
            let own: Vec<_> =
                sales.iter().filter(|(_, sale)| sale.account == account).map(|(id, sale)| (id, weight(sale))).collect();
            let own: Vec<_> = own
                .iter()
                .map(|&(id, weight)| (id, if own.iter().all(|(_, weight)| *weight == 0) { 1 } else { weight }))
                .collect();
            let total: i64 = own.iter().map(|(_, weight)| weight).sum();
            let mut shares: Vec<_> = own
                .iter()
                .map(|(id, weight)| (-(weight * 1_000_000_000 % total), *id, weight * 1_000_000_000 / total))
                .collect();
            shares.sort_unstable();
            let left = 1_000_000_000 - shares.iter().map(|(.., share)| share).sum::<i64>();
            rows.extend(
                shares
                    .iter()
                    .zip(0..)
                    .map(|((_, id, share), at)| format!("{account},{id},{}", share + i64::from(at < left))),
            );
        }
        expect(&site, &["account", "id", "cast(round(weight * 1000000000) as bigint)"], table, rows);
    }
    site.dir.ok("verify");
}

fn hash(values: &[Option<u32>]) -> String {
    let part =
        |value: &Option<u32>| value.map_or("-".to_owned(), |value| format!("{}:{value}", value.to_string().len()));
    hex::encode(Sha256::digest(String::from_iter(values.iter().map(part))))
}

/// The states that each sale has had, as `id,number,state`.
fn states(trades: &[(u32, Option<Sale>)], state: impl Fn(&Sale) -> String) -> Vec<String> {
    let (mut last, mut rows) = (BTreeMap::<u32, (u32, Option<String>)>::new(), Vec::new());
    for (id, sale) in trades {
        let (count, was) = last.entry(*id).or_default();
        let is = sale.as_ref().map(&state);
        if is != *was {
            *count += 1;
            rows.push(format!("{id},{count},{},{}", is.as_ref().or(was.as_ref()).unwrap(), u8::from(is.is_none())));
            *was = is;
        }
    }
    rows
}

fn a_vault(site: Site) {
    let sales = "from: s.sales, capture: trigger";
    let flows = [
        "hub_customer: {from: s.events, key: id, to: d.hub_customer, load: hub}".to_owned(),
        format!("hub_account: {{{sales}, key: account, to: d.hub_customer, load: hub}}"),
        format!("hub_sale: {{{sales}, to: d.hub_sale, load: hub}}"),
        format!("link_deal: {{{sales}, to: d.link_deal, load: {{link: {{hubs: {{hub_sale: id, hub_customer: customer}}}}}}}}"),
        format!("sat_link: {{{sales}, to: d.sat_link, load: {{effectivity: {{of: link_deal, by: [id, customer]}}}}}}"),
        format!("sat_sale: {{{sales}, to: d.sat_sale, load: {{satellite: {{of: hub_sale, columns: step, track_deletes: true}}}}}}"),
        "sat_daily: {from: s.daily, allow_empty: true, to: d.sat_daily, load: {satellite: {of: hub_customer, columns: city, track_deletes: true}}}".to_owned(),
        "sat_dated: {select: \"select id, tier, at + arrow_cast(seq, 'Duration(Second)') as since from s.events\", key: id, missing: keep, to: d.sat_dated, \
         load: {satellite: {of: hub_customer, effective: since}}}".to_owned(),
        "pit: {to: d.pit, load: {pit: [sat_daily, sat_dated]}}".to_owned(),
    ];
    start(&site, &flows, "hub_account hub_sale link_deal sat_link sat_sale");
    let Story { events, daily, trades, .. } = tell(&site, 12, 14);
    let seen = || trades.iter().filter_map(|(id, sale)| Some((*id, sale.as_ref()?)));
    let hub = |ids: BTreeSet<u32>| ids.into_iter().map(|id| format!("{id},{}", hash(&[Some(id)]))).collect();
    expect(
        &site,
        &["account", "customer_hk"],
        "d.hub_customer",
        hub(events.iter().map(|event| event.id).chain(seen().map(|(_, sale)| sale.account)).collect()),
    );
    expect(&site, &["id", "sale_hk"], "d.hub_sale", hub(seen().map(|(id, _)| id).collect()));
    let links = seen().map(|(id, sale)| {
        format!(
            "{},{},{}",
            hash(&[Some(id), sale.customer]),
            hash(&[Some(id)]),
            cell(sale.customer.map(|id| hash(&[Some(id)])))
        )
    });
    expect(
        &site,
        &["deal_hk", "sale_hk", "customer_hk"],
        "d.link_deal",
        BTreeSet::from_iter(links).into_iter().collect(),
    );

    let (number, is_deleted) = ("row_number() over (partition by id order by load_date)", "cast(is_deleted as int)");
    expect(&site, &["id", number, "step", is_deleted], "d.sat_sale", states(&trades, |sale| sale.step.to_string()));
    expect(&site, &["id", number, "customer", is_deleted], "d.sat_link", states(&trades, |sale| cell(sale.customer)));

    // What both satellites had for each key in the last hour of each day, as the point-in-time table leads to it.
    for hour in (0..DAYS).map(|day| 24 * day + 23) {
        let then = |id| {
            let city = daily
                .iter()
                .find(|row: &&Customer| (row.id, row.hour) == (id, hour - 23) && !row.is_gone)
                .map(|row| cell(row.city));
            let last = events
                .iter()
                .filter(|event| event.id == id && event.hour <= hour)
                .max_by_key(|event| (event.hour, event.seq));
            (city.is_some() || last.is_some()).then(|| {
                format!("{id},{},{}", city.unwrap_or("none".to_owned()), cell(last.and_then(|event| event.tier)))
            })
        };
        let from = format!(
            "d.pit p left join d.sat_daily a on a.customer_hk = p.customer_hk and a.load_date = sat_daily_load_date and {is_deleted} = 0 \
             left join d.sat_dated b on b.customer_hk = p.customer_hk and b.load_date = sat_dated_load_date \
             where {} <= {hour} and coalesce({}, 999) > {hour} and coalesce(a.id, b.id) is not null",
            hours("as_of"),
            hours("as_of_end")
        );
        expect(
            &site,
            &[
                "coalesce(a.id, b.id)",
                "case when a.id is null then 'none' else nullif(cast(city as text), '') end",
                "tier",
            ],
            &from,
            (0..8).filter_map(then).collect(),
        );
    }
    site.dir.ok("verify");
}

into_each!(special_dimensions_and_aggregates, hierarchies_and_bridges, a_vault);
