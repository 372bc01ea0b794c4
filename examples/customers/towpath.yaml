timezone: Asia/Shanghai
connections:
  dw: ./warehouse

standards:
  mobile: {half_width: true, null_if: [N/A], pattern: '1\d{10}', else: reject}

flows:
  # Each system is brought to the same columns and codes.
  crm:
    from: ./crm/customers.csv
    to: dw.crm
    key: id
    columns:
      客户编号: {rename: id}
      姓名: {rename: name}
      性别: {map: {男: M, 女: F}, else: null, rename: sex}
      手机: {sql: "replace(手机, ' ', '')", standard: mobile, rename: phone}
      生日: {date: "%Y%m%d", else: null, rename: born}
      城市: {rename: city}
      更新日期: {rename: changed}
  shop:
    from: ./shop/users.csv
    to: dw.shop
    key: id
    columns:
      login: {rename: id}
      full_name: {rename: name}
      mobile: {sql: "replace(mobile, '+86-', '')", standard: mobile, rename: phone}
      born: {date: "%d/%m/%y", pivot: 1930}
      city_code: {lookup: {table: ./shop/cities.csv, code: code, value: name}, rename: city}

  dim_customer:
    from: [dw.crm, dw.shop]
    to: dw.dim_customer
    columns:
      phone: {mask: {keep_last: 4}}
    dedup:
      match:
        block: [phone, [pinyin(name), born]]
        compare:
          name: {by: pinyin, weight: 2}
          phone: {by: exact, weight: 2}
          born: exact
          sex: {by: exact, weight: 0.5}
        threshold: 0.8
      order: changed
      survive: {city: newest, changed: newest}
    load:
      dimension: {track: city}

  fact_call:
    from: ./crm/calls.csv
    to: dw.fact_call
    key: id
    checks:
      - {column: minutes, min: 0, else: reject}
    load:
      fact:
        at: called_on
        dimensions:
          customer_key: {flow: dim_customer, source: dw.crm, by: customer_id}
  fact_order:
    from: ./shop/orders.csv
    to: dw.fact_order
    key: id
    load:
      fact:
        at: ordered_on
        dimensions:
          customer_key: {flow: dim_customer, source: dw.shop, by: login}
