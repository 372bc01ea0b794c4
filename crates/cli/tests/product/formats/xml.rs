use crate::support::Dir;

/// Pitfall 70.
#[test]
fn cdata_is_text_and_spellings_stay() {
    let dir = Dir::new();
    dir.write("t.xml", "<rows><row><code>0042</code><n>8,25</n><note>a <![CDATA[<row><code>9</code></row>]]> &amp;&#x4E2D;</note></row></rows>");
    assert_eq!(dir.csv("t.xml"), "code,n,note\n0042,\"8,25\",a <row><code>9</code></row> &中\n");
}

#[test]
fn attributes_nesting_namespaces_and_lists_are_columns() {
    let dir = Dir::new();
    dir.write(
        "t.xml",
        r#"<?xml version="1.0"?>
<o:export xmlns:o="urn:o" xmlns:dc="urn:dc" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">
  <o:head><o:sender>x</o:sender></o:head>
  <o:orders>
    <o:order id="1"><o:total currency="CNY">1.50</o:total><dc:title>a</dc:title><o:ship><o:city>北京</o:city></o:ship><o:tag>p</o:tag></o:order>
    <o:order id="2"><o:total xsi:nil="true"/><dc:title/><o:tag>q</o:tag><o:tag k="v">r</o:tag></o:order>
  </o:orders>
</o:export>"#,
    );
    let rows = "id,total,total_currency,dc_title,ship_city,tag_list\n1,1.50,CNY,a,北京,\"[\"\"p\"\"]\"\n2,,,\"\",,\"[\"\"q\"\",{\"\"k\"\":\"\"v\"\",\"\"#text\"\":\"\"r\"\"}]\"\n";
    for flags in ["", "--row-path order", "--row-path /export/o:orders/order"] {
        assert_eq!(dir.csv(&format!("t.xml {flags}")), rows, "{flags}");
    }
    dir.fails("copy t.xml - --row-path /order", 1, &["there is no element /order"]);
    dir.write("u.csv", "id\n3\n").fails("copy u.csv t.xml --load append", 1, &["would lose its own layout"]);
    dir.write("two.xml", "<r><a k='1'/><a k='2'/><b k='1'/><b k='2'/></r>").fails(
        "copy two.xml -",
        1,
        &["/r/a, /r/b", "row_path"],
    );
}

#[test]
fn a_late_element_is_a_column_and_the_declared_encoding_counts() {
    let dir = Dir::new();
    let rows: String = (0..20_000).map(|id| format!("<r><id>{id}</id></r>\r\n")).collect();
    dir.write(
        "t.xml",
        [&b"<?xml version='1.0' encoding='GBK'?><t>"[..], rows.as_bytes(), b"<r><id>0.5</id><x>\xD5\xC5</x></r></t>"]
            .concat(),
    );
    dir.ok("copy t.xml t.parquet");
    assert_eq!(dir.query("select count(*), sum(id), max(x) from 't.parquet'"), "20001,199990000.5,张");
}

#[test]
fn no_entity_is_expanded_and_nesting_has_a_limit() {
    let dir = Dir::new();
    dir.write("secret.txt", "hidden");
    dir.write("t.xml", "<!DOCTYPE r [<!ENTITY e SYSTEM 'secret.txt'>]>\n<r>\n<row><a>&e;</a></row></r>").fails(
        "copy t.xml -",
        1,
        &["line 3", "&e;"],
    );
    dir.write("deep.xml", format!("<r><row>{}", "<a>".repeat(100_000))).fails(
        "copy deep.xml - --row-path row",
        1,
        &["limit of 100"],
    );
}

#[test]
fn python_reads_what_we_write() {
    let dir = Dir::new();
    let rows = "id,金额 (元),note\n1,2.50,\"<b>&\r\"\n2,,\"\"\n";
    dir.write("t.csv", rows).ok("copy t.csv t.xml --row-path orders/order");
    assert_eq!(dir.csv("t.xml"), rows);
    dir.write("u.csv", "id,note\n1,a\u{1}\n").fails("copy u.csv u.xml", 1, &["control character"]);
    let read = "import xml.etree.ElementTree as x\nr = x.parse('t.xml').getroot()\nprint(r.tag, [(c.tag, c.text) for c in r.find('order')])";
    assert_eq!(
        need!(dir.python_for_files(read)),
        r"orders [('id', '1'), ('金额_x0020__x0028_元_x0029_', '2.50'), ('note', '<b>&\r')]"
    );
}

#[test]
fn the_rows_of_a_small_file_are_found_or_asked_for() {
    let dir = Dir::new();
    dir.write("t.xml", "<orders><order id='1'><item><s>a</s></item><item><s>b</s></item></order></orders>");
    assert!(dir.csv("t.xml").starts_with("id,item_list\n1,"));
    for text in [
        "<resp><data><total>2</total><row><id>1</id></row><row><id>2</id></row></data></resp>",
        "<order><id>1</id><ship><city>x</city></ship></order>",
        "<config a='1'/>",
    ] {
        dir.write("t.xml", text).fails("copy t.xml -", 1, &["row_path"]);
    }
    let rows = "price,price_list\n1,a\n";
    dir.write("t.csv", rows).fails("copy t.csv t.xml", 2, &["--load"]);
    dir.ok("copy t.csv u.xml");
    assert_eq!(dir.csv("u.xml"), rows);
    assert!(
        dir.write("t.xml", "<r><a k='1'/><a k='2'/><b k='1'/></r>")
            .ok("copy t.xml -")
            .err
            .contains("only the elements /r/a")
    );
}
