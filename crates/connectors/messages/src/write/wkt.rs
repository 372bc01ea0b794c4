//! A geometry of MySQL's as well-known text, spaced as Maxwell has it.

use std::io::Write;

const NAMES: [&str; 7] =
    ["POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON", "GEOMETRYCOLLECTION"];
const DEEPEST: usize = 64;

/// The server stores the number of the reference system, and then well-known binary with the lowest byte first.
pub fn write(stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
    geometry(&mut stored.get(4..)?, true, 0, out)
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn geometry(bytes: &mut &[u8], is_named: bool, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let [1, kind, 0, 0, 0] = take(bytes).filter(|_| depth < DEEPEST)? else { return None };
    let name = NAMES.get(usize::from(kind).checked_sub(1)?)?;
    is_named.then(|| write!(out, "{name} "));
    match kind {
        1 => list(bytes, 1, out, point),
        2 => counted(bytes, out, point),
        3 => counted(bytes, out, |bytes, out| counted(bytes, out, point)),
        _ => counted(bytes, out, |bytes, out| geometry(bytes, kind == 7, depth + 1, out)),
    }
}

fn point(bytes: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    write!(out, "{} {}", f64::from_le_bytes(take(bytes)?), f64::from_le_bytes(take(bytes)?)).ok()
}

fn counted(
    bytes: &mut &[u8],
    out: &mut Vec<u8>,
    item: impl FnMut(&mut &[u8], &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    match u32::from_le_bytes(take(bytes)?) {
        0 => out.write_all(b"EMPTY").ok(),
        count => list(bytes, count, out, item),
    }
}

fn list(
    bytes: &mut &[u8],
    count: u32,
    out: &mut Vec<u8>,
    mut item: impl FnMut(&mut &[u8], &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    for at in 0..count {
        out.extend_from_slice(if at == 0 { b"(" } else { b", " });
        item(bytes, out)?;
    }
    out.write_all(b")").ok()
}
