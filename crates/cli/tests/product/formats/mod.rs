//! The formats beyond CSV, JSON and Parquet, against the programs that people use for them.

mod archives;
mod columnar;
mod dbf;
mod excel;
mod text;
mod xml;

use crate::support::Dir;

#[test]
fn a_damaged_file_is_an_error_and_never_a_panic() {
    let (dir, mut random) = (Dir::new(), fastrand::Rng::with_seed(8));
    dir.write(
        "t.csv",
        (0..300).fold("id,name,price,day\n".to_owned(), |text, id| {
            text + &format!("{id},名{},{id}.25,2026-01-31\n", id % 7)
        }),
    );
    for name in ["t.xlsx", "t.xml", "t.dbf", "t.orc", "t.avro", "t.csv.bz2", "t.csv.zip"] {
        dir.ok(&format!("copy t.csv {name}"));
        let whole = std::fs::read(dir.path(name)).unwrap();
        dir.write(name, &whole[..whole.len() - 40]).fails(&format!("copy {name} -"), 1, &[name]);
        for _ in 0..12 {
            let mut bytes = whole.clone();
            (0..3).for_each(|_| bytes[random.usize(..whole.len())] = random.u8(..));
            assert!(matches!(dir.write(name, bytes).run(&format!("copy {name} -")).code, Some(0 | 1)), "{name}");
        }
    }
}
