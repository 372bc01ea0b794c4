//! Queries on a fact that an aggregate answers.

use fastrand::Rng;

use crate::capture::Site;
use crate::support::Output;

const STAR: &str = "dim_c: {from: s.c, to: d.dim_c, load: dimension}
  dim_date: {to: d.dim_date, load: {calendar: {from: 2026-01-01, to: 2026-03-31}}}
  f: {from: s.f, to: d.f, load: {fact: {dimensions: {c_key: {flow: dim_c, by: buyer}, seller_key: {flow: dim_c, by: seller}, date_key: {flow: dim_date, by: at}}}}}
  fine: {from: d.f, to: d.fine, capture: diff, load: {aggregate: {by: [c_key.city, c_key.tier, kind, {month: \"date_trunc('month', at)\"}], measures: {
    a: 'sum(price)', b: 'count(price)', c: 'count(*)', e: 'sum(units)', g: 'count(units)', h: 'min(price)', i: 'max(at)', j: 'count(distinct buyer)', k: 'sum(weight)', l: 'sum(price - units - kind)'}}}}
  coarse: {from: d.f, to: d.coarse, load: {aggregate: {by: [year_month, kind], measures: {a: 'sum(price)', b: 'count(price)', c: 'count(*)', j: 'count(distinct buyer)'}}}}";

fn start(site: &Site, random: &mut Rng) {
    let mut some = |most: u32, spell: &dyn Fn(u32) -> String| {
        if random.u8(..6) == 0 { "null".to_owned() } else { spell(random.u32(..most)) }
    };
    let (number, word) =
        (|value: u32| value.to_string(), |value: u32| format!("'{}'", ["a", "A", "上海"][value as usize]));
    let members: Vec<_> = (0..12).map(|id| format!("({id}, {}, {})", some(3, &word), some(2, &number))).collect();
    let facts = (0..300).map(|id| {
        let at = some(100, &|day| format!("datetime('2026-01-01', '+{day} days')"));
        let [buyer, seller, kind, units] = [14, 12, 3, 9].map(|most| some(most, &number));
        format!(
            "({id}, {buyer}, {seller}, {kind}, {units}, {at}, {}, {})",
            some(9999, &|cents| format!("{cents} / 100.0")),
            some(99, &|part| format!("{part} / 8.0"))
        )
    });
    site.flows(STAR).write(&format!(
        "create table c (id integer primary key, city text, tier int); insert into c values {}; create table f (id integer primary key, \
         buyer int, seller int, kind int, units int, at datetime, price decimal(8,2), weight real); insert into f values {}",
        members.join(", "), Vec::from_iter(facts).join(", ")
    ));
    site.run();
}

fn answer(site: &Site, flags: &str, sql: &str) -> String {
    let output = Output::from(site.dir.command(&format!("sql --format csv {flags}")).arg(sql).output().unwrap());
    assert_eq!(output.code, Some(0), "{sql}\n{}", output.err);
    let mut rows: Vec<_> = output.out.lines().collect();
    rows.sort_unstable();
    rows.join("\n")
}

/// The aggregate that is read. The answer must be that of the facts.
#[track_caller]
fn route(site: &Site, sql: &str) -> Option<&'static str> {
    assert_eq!(answer(site, "", sql), answer(site, "--no-navigation", sql), "{sql}");
    let plan = answer(site, "", &format!("explain {sql}"));
    ["fine", "coarse"].into_iter().find(|name| plan.contains(&format!("TableScan: d.{name}")))
}

fn random_query(random: &mut Rng) -> String {
    let mut some = |all: &[&'static str], most: usize| {
        let count = random.usize(..=most);
        random.choose_multiple(all.iter().copied(), count)
    };
    let by = some(
        &["kind", "kind % 2", "b.city", "b.tier", "lower(b.city)", "date_trunc('month', at)", "year_month", "s.city"],
        2,
    );
    let measures = [
        "count(*)",
        "sum(price)",
        "avg(price)",
        "avg(units)",
        "sum(units)",
        "count(price)",
        "min(price)",
        "max(at)",
        "max(kind)",
        "count(distinct kind)",
        "count(distinct buyer)",
        "count(distinct b.city)",
        "sum(weight)",
        "sum(price) / count(*)",
        "avg(distinct kind)",
        "sum(price) filter (where kind = 1)",
    ];
    let measures = [some(&measures, 1), some(&measures, 1), vec!["count(*) + 0"]].concat();
    let filters = some(
        &[
            "kind = 1",
            "kind is null",
            "kind > 7",
            "b.city <> 'a'",
            "b.city is null",
            "b.tier in (0, 2)",
            "units > 3",
            "kind = b.tier",
        ],
        1,
    );
    let columns: Vec<_> = by.iter().chain(&measures).zip(0..).map(|(sql, at)| format!("{sql} as c{at}")).collect();
    let mut sql = format!("select {} from d.f", columns.join(", "));
    let all = [&by[..], &measures, &filters].concat().join(" ");
    for (name, join) in [
        ("b.", "d.dim_c b on b.c_key = f.c_key"),
        ("s.", "d.dim_c s on f.seller_key = s.c_key"),
        ("year_month", "d.dim_date t on t.date_key = f.date_key"),
    ] {
        sql.extend(all.contains(name).then(|| format!(" {} join {join}", ["inner", "left"][random.usize(..2)])));
    }
    sql.extend(filters.first().map(|filter| format!(" where {filter}")));
    sql.extend((!by.is_empty()).then(|| format!(" group by {}", by.join(", "))));
    sql.extend((random.u8(..5) == 0).then_some(" having count(*) > 9"));
    sql
}

fn random_queries_have_the_same_answers(site: Site) {
    let mut random = Rng::with_seed(std::env::var("TOWPATH_STAR_SEED").map_or(1, |seed| seed.parse().unwrap()));
    start(&site, &mut random);
    let navigated = (0..50).filter(|_| route(&site, &random_query(&mut random)).is_some()).count();
    assert!((12..45).contains(&navigated), "{navigated}");
}

fn only_an_aggregate_that_fits_and_is_fresh_answers(site: Site) {
    start(&site, &mut Rng::with_seed(1));
    let by_city = "select city, avg(price), avg(units) from d.f join d.dim_c using (c_key) group by city";
    let total = "select sum(price), count(*) from d.f";
    assert_eq!([by_city, total].map(|sql| route(&site, sql).is_some()), [true; 2]);
    for (sql, expected) in [
        (
            "select year_month, kind, count(distinct buyer) from d.f left join d.dim_date using (date_key) group by 1, 2",
            Some("coarse"),
        ),
        ("select sum(price - units - kind) from d.f", Some("fine")),
        ("select sum(price - (units - kind)) from d.f", None),
        ("select kind, count(distinct buyer) from d.f group by 1", None),
        // Some facts have no day, or one that the calendar lacks.
        ("select year_month, count(*) from d.f join d.dim_date using (date_key) group by 1", None),
        ("select city, count(*) from d.f join d.dim_c c on c.c_key = seller_key group by 1", None),
        ("select city, count(*) from d.f left join d.dim_c c on c.c_key = f.c_key and tier = 1 group by 1", None),
        ("select count(*) from (select * from d.f order by id limit 5)", None),
        ("select count(*), max(at), avg(price) from d.f where kind = 9", Some("fine")),
    ] {
        assert_eq!(route(&site, sql), expected, "{sql}");
    }
    site.write("update c set city = 'moved' where id = 1").dir.ok("run dim_c");
    assert_eq!([by_city, total].map(|sql| route(&site, sql)), [None; 2]);
    site.dir.ok("run fine");
    assert_eq!(route(&site, by_city), Some("fine"));
    site.write("delete from f where id < 9").dir.ok("run f");
    assert_eq!([by_city, total].map(|sql| route(&site, sql)), [None; 2]);
    site.dir.killed_at("before-commit", "run fine");
    assert_eq!(route(&site, by_city), None);
    site.run();
    assert_eq!(route(&site, by_city), Some("fine"));
    site.flows(&STAR.replace("a: 'sum(price)'", "a: 'sum(price + 1)'"));
    assert_eq!(route(&site, "select sum(price + 1) from d.f"), None);

    // A flow's query is answered from the aggregate too, as a wrong figure there shows.
    if matches!(site.target, crate::capture::Place::Folder(_)) {
        return;
    }
    site.flows(&format!("{STAR}\n  report: {{select: 'select sum(units) as units from d.f', to: d.report}}"));
    site.target.sql(&site.dir, "update fine set e = 0");
    site.dir.ok("run report");
    assert_eq!(site.ask("select units from d.report"), "0");
}

into_each!(random_queries_have_the_same_answers, only_an_aggregate_that_fits_and_is_fresh_answers);
