timezone: Asia/Shanghai
connections:
  shop: sqlite:../shop/shop.db
  dw: ./warehouse
flows:
  dim_date:
    to: dw.dim_date
    load:
      calendar: {from: 2025-01-01, to: 2030-12-31, language: zh, holidays: ./holidays.csv}
  dim_month:
    from: dw.dim_date
    to: dw.dim_month
    key: year_month
    load: {shrunken: [year, quarter, month, month_name]}
  dim_time:
    to: dw.dim_time
    load: time_of_day
  dim_tier:
    rows:
      - {tier: standard, discount: 0.00}
      - {tier: gold, discount: 0.05}
    to: dw.dim_tier
    key: tier
    load: dimension
  dim_customer:
    from: shop.customer
    to: dw.dim_customer
    load:
      dimension: {track: [city, tier], effective: since}
  dim_product:
    from: shop.product
    to: dw.dim_product
    load: dimension
  fact_order:
    select: select *, quantity >= 4 as is_bulk, date_part('hour', ordered_at) >= 18 as is_evening from shop.orders
    to: dw.fact_order
    key: id
    load:
      fact:
        at: ordered_at
        dimensions:
          date_key: {flow: dim_date, by: ordered_at}
          time_key: {flow: dim_time, by: ordered_at}
          customer_key: {flow: dim_customer, by: customer_id}
          product_key: {flow: dim_product, by: product_id}
        junk:
          flags_key: [is_bulk, is_evening]
  sales_by_month:
    from: dw.fact_order
    to: dw.sales_by_month
    load:
      aggregate:
        by: [year_month, city]
        measures: {revenue: "sum(total)", orders: "count(*)"}
  cube_sales:
    from: dw.fact_order
    to: dw.cube_sales
    load:
      cube:
        by: [city, {product: product_key.name}, is_workday, is_bulk]
        measures: {revenue: "sum(total)", customers: "count(distinct customer_id)"}
  # It is answered from sales_by_month.
  sales_by_city:
    select: |
      select city, count(*) as orders, sum(total) as revenue
      from dw.fact_order join dw.dim_customer using (customer_key)
      group by city
    to: dw.sales_by_city
