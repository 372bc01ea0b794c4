//! A small shop in SQLite, made a star schema in a lake by an ordinary project.

use std::path::Path;

use chrono::{Days, NaiveDate};
use rusqlite::{Connection, params};
use towpath_core::{Context, Error, Result};

use super::{init, run, sql};
use crate::arguments::{Common, Run, Shown};
use crate::{Exit, output};

const PROJECT: &str = "\
# The Towpath demo: a small shop, and its star schema.
timezone: Asia/Shanghai
connections:
  shop: sqlite:shop.db
  dw: ./warehouse
flows:
  ods:
    from: shop.*
    to: dw.ods_{table}
    capture: diff
  dim_customer:
    from: dw.ods_customer
    to: dw.dim_customer
    capture: log
    load:
      dimension: {track: [city, tier], effective: since}
  dim_product:
    from: dw.ods_product
    to: dw.dim_product
    capture: log
    load: dimension
  fact_order:
    from: dw.ods_orders
    to: dw.fact_order
    capture: log
    load:
      fact:
        at: ordered_at
        dimensions:
          customer_key: {flow: dim_customer, by: customer_id}
          product_key: {flow: dim_product, by: product_id}
  sales_by_city:
    select: |
      select city, count(*) as orders, sum(total) as revenue
      from dw.fact_order join dw.dim_customer using (customer_key)
      group by city
    to: dw.sales_by_city
";

const TABLES: &str = "
    CREATE TABLE customer (id INTEGER PRIMARY KEY, name TEXT NOT NULL, city TEXT NOT NULL, tier TEXT NOT NULL,
        since DATE NOT NULL);
    CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT NOT NULL, price DECIMAL(10,2) NOT NULL);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL, product_id INTEGER NOT NULL,
        quantity INTEGER NOT NULL, total DECIMAL(12,2) NOT NULL, ordered_at DATETIME NOT NULL);";

const CITIES: [&str; 6] = ["上海", "北京", "深圳", "成都", "London", "Singapore"];
const TRADES: [&str; 5] = ["茶馆", "书店", "面馆", "Café", "Grocery"];
/// With prices in cents.
const PRODUCTS: [(&str, i64); 5] = [
    ("龙井茶 Longjing tea", 8800),
    ("普洱茶 Pu'er tea", 12_650),
    ("紫砂壶 Clay teapot", 39_900),
    ("茶杯 Tea cup", 1990),
    ("月饼 Mooncake", 2580),
];
const CUSTOMERS: usize = 60;
const ORDERS: i64 = 2000;

pub fn demo(folder: &Path) -> Result<Exit> {
    let is_ours = std::fs::read_to_string(folder.join(towpath_project::FILE))
        .is_ok_and(|text| text.lines().next() == PROJECT.lines().next());
    if !is_ours {
        if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(
                Error::usage(format!("{} is not empty", folder.display())).hint("name a new folder: towpath demo DIR")
            );
        }
        init::write_project(folder, PROJECT)?;
    }
    make_shop(&folder.join("shop.db")).context(|| "cannot make the shop")?;
    output::log(format_args!(
        "A tea shop's database is in {}. Loading it into a lake:\n",
        folder.join("shop.db").display()
    ));
    let common = Common { project: Some(folder.to_owned()), ..Common::default() };
    let query = "select * from dw.sales_by_city order by revenue desc";
    for is_corrected in [false, true] {
        if is_corrected {
            let (name, city) = report_move(&folder.join("shop.db")).context(|| "cannot write to the shop")?;
            output::log(format_args!(
                "\nOnly now does {name} report that it moved from {city} to 杭州 on 1 February. Its orders since then must follow:\n"
            ));
        }
        let exit = run::run(&Run::default(), &common)?;
        if exit != Exit::Done {
            return Ok(exit);
        }
        output::log(format_args!("\n{query}"));
        sql::sql(query, Shown::Table, None, true, &common)?;
    }
    output::log(format_args!(
        "\nTry next:\n  cd {}\n  towpath plan       # what a run does, from towpath.yaml\n  towpath verify     # prove that the lake agrees with the shop\n  \
         towpath sql \"select * from dw.dim_customer where id = 1\"\n  towpath copy sqlite:shop.db orders.parquet --table orders\n  towpath runs",
        folder.display()
    ));
    Ok(Exit::Done)
}

/// Moves the first customer that has not moved yet. Returns its name, and the city that it has left.
fn report_move(path: &Path) -> rusqlite::Result<(String, String)> {
    let shop = Connection::open(path)?;
    let (id, name, city): (i64, _, _) =
        shop.query_row("SELECT id, name, city FROM customer ORDER BY since, id", [], |row| row.try_into())?;
    shop.execute("UPDATE customer SET city = '杭州', since = '2026-02-01' WHERE id = ?", [id])?;
    Ok((name, city))
}

/// Makes the same shop every time, unless it is there already.
fn make_shop(path: &Path) -> rusqlite::Result<()> {
    let (mut file, mut random) = (Connection::open(path)?, fastrand::Rng::with_seed(2026));
    let shop = file.transaction()?;
    if shop.table_exists(None, "orders")? {
        return Ok(());
    }
    shop.execute_batch(TABLES)?;
    for id in 1..=CUSTOMERS {
        let (city, trade) = (CITIES[random.usize(..CITIES.len())], TRADES[random.usize(..TRADES.len())]);
        let tier = if random.u8(..5) == 0 { "gold" } else { "standard" };
        shop.execute(
            "INSERT INTO customer VALUES (?, ?, ?, ?, '2025-12-01')",
            params![id as i64, format!("{city} {trade} {id}"), city, tier],
        )?;
    }
    for (id, (name, cents)) in (1..).zip(PRODUCTS) {
        shop.execute("INSERT INTO product VALUES (?, ?, ? / 100.0)", params![id, name, cents])?;
    }
    for id in 1..=ORDERS {
        let (customer, product, quantity) =
            (random.usize(1..=CUSTOMERS) as i64, random.usize(..PRODUCTS.len()), random.i64(1..=5));
        let day = NaiveDate::from_ymd_opt(2026, 1, 1).unwrap_or_default() + Days::new(id as u64 / 25);
        let at = format!("{day} {:02}:{:02}:00", random.u8(8..22), random.u8(..60));
        let row = params![id, customer, product as i64 + 1, quantity, quantity * PRODUCTS[product].1, at];
        shop.execute("INSERT INTO orders VALUES (?, ?, ?, ?, ? / 100.0, ?)", row)?;
    }
    shop.commit()
}
