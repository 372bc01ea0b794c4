timezone: Asia/Shanghai
connections:
  shop: sqlite:../shop/shop.db
  stage: ./warehouse/stage
  vault: ./warehouse/vault
  dw: ./warehouse/star
flows:
  stage: {from: shop.*, to: stage, capture: diff}

  hub_customer: {from: stage.customer, to: vault.hub_customer, capture: log, key: id, load: hub}
  # An order may name a customer that has not come yet.
  hub_customer_of_orders: {from: stage.orders, to: vault.hub_customer, capture: log, key: customer_id, load: hub}
  hub_product: {from: stage.product, to: vault.hub_product, capture: log, key: id, load: hub}
  hub_order: {from: stage.orders, to: vault.hub_order, capture: log, key: id, load: hub}
  link_sale:
    from: stage.orders
    to: vault.link_sale
    capture: log
    load:
      link:
        hubs: {hub_order: id, hub_customer: customer_id, hub_product: product_id}
  sat_sale:
    from: stage.orders
    to: vault.sat_sale
    capture: log
    load:
      effectivity: {of: link_sale, by: [id, customer_id, product_id]}
  sat_order:
    from: stage.orders
    to: vault.sat_order
    capture: log
    load:
      satellite: {of: hub_order, columns: [quantity, total, ordered_at], track_deletes: true}
  sat_customer_name:
    from: stage.customer
    to: vault.sat_customer_name
    capture: log
    load:
      satellite: {of: hub_customer, columns: name}
  sat_customer_place:
    from: stage.customer
    to: vault.sat_customer_place
    capture: log
    load:
      satellite: {of: hub_customer, columns: [city, tier], effective: since}
  sat_product:
    from: stage.product
    to: vault.sat_product
    capture: log
    load:
      satellite: {of: hub_product}
  pit_order:
    to: vault.pit_order
    load: {pit: sat_order}

  dim_customer:
    select: |
      select p.customer_hk, p.id, n.name, p.city, p.tier, p.effective_from, p.load_date
      from vault.sat_customer_place p join vault.sat_customer_name n using (customer_hk)
      where n.load_date = (select max(load_date) from vault.sat_customer_name where customer_hk = n.customer_hk)
    to: dw.dim_customer
    key: customer_hk
    load:
      dimension: {track: [city, tier], effective: effective_from, order: load_date}
  dim_product:
    select: select product_hk, id, name, price, load_date from vault.sat_product
    to: dw.dim_product
    key: product_hk
    load:
      dimension: {order: load_date}
  fact_order:
    select: |
      select s.id, l.customer_hk, l.product_hk, s.quantity, s.total, s.ordered_at
      from vault.pit_order p
      join vault.sat_order s on s.order_hk = p.order_hk and s.load_date = p.sat_order_load_date
      join (select *, row_number() over (partition by id order by load_date desc) as age from vault.sat_sale) e on e.id = s.id
      join vault.link_sale l on l.sale_hk = e.sale_hk
      where p.as_of_end is null and not s.is_deleted and e.age = 1
    to: dw.fact_order
    key: id
    load:
      fact:
        at: ordered_at
        dimensions:
          customer_key: {flow: dim_customer, by: customer_hk}
          product_key: {flow: dim_product, by: product_hk}
  sales_by_city:
    from: dw.fact_order
    to: dw.sales_by_city
    load:
      aggregate:
        by: [city]
        measures: {orders: "count(*)", revenue: "sum(total)"}
