//! The merged cells of an OpenDocument sheet, which the library does not tell.

use std::error::Error;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use calamine::Dimensions;
use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};

fn attribute(element: &BytesStart, name: &str) -> Option<String> {
    Some(element.try_get_attribute(name).ok()??.normalized_value(XmlVersion::Implicit1_0).ok()?.into_owned())
}

pub fn merges(path: &Path, sheet: &str) -> Result<Vec<Dimensions>, Box<dyn Error>> {
    let mut archive = zip::ZipArchive::new(BufReader::new(File::open(path)?))?;
    let mut reader = quick_xml::Reader::from_reader(BufReader::new(archive.by_name("content.xml")?));
    let (mut merges, mut buffer, mut is_inside) = (Vec::new(), Vec::new(), false);
    let (mut row, mut next_row, mut column) = (0, 0u32, 0u32);
    loop {
        buffer.clear();
        let element = match reader.read_event_into(&mut buffer)? {
            Event::Start(element) | Event::Empty(element) => element,
            Event::Eof => return Ok(merges),
            _ => continue,
        };
        let count = |name| attribute(&element, name).and_then(|count| count.parse().ok()).unwrap_or(1u32).max(1);
        match element.name().into_inner() {
            "table:table" => is_inside = attribute(&element, "table:name").as_deref() == Some(sheet),
            _ if !is_inside => {}
            "table:table-row" => {
                (row, next_row, column) = (next_row, next_row.saturating_add(count("table:number-rows-repeated")), 0)
            }
            "table:table-cell" | "table:covered-table-cell" => {
                let end = (
                    row.saturating_add(count("table:number-rows-spanned") - 1),
                    column.saturating_add(count("table:number-columns-spanned") - 1),
                );
                merges.extend((end != (row, column)).then(|| Dimensions::new((row, column), end)));
                column = column.saturating_add(count("table:number-columns-repeated"));
            }
            _ => {}
        }
    }
}
