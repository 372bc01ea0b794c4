//! Finding and shaping the names of tables, columns and settings.

/// The position of `name`, or else of the only candidate that differs from it in case alone.
pub fn find<'a>(name: &str, candidates: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    candidates.clone().position(|candidate| candidate == name).or_else(|| {
        let name = name.to_lowercase();
        let mut alike = candidates.enumerate().filter(|(_, candidate)| candidate.to_lowercase() == name);
        alike.next().filter(|_| alike.next().is_none()).map(|(at, _)| at)
    })
}

/// A hint for a name that is not among `known`: the nearest, or a list.
pub fn suggest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    const LISTED: usize = 20;
    let known: Vec<_> = known.collect();
    let lower = name.to_lowercase();
    let slips = |other: &str| strsim::damerau_levenshtein(&lower, &other.to_lowercase());
    let is_near = |other: &str| slips(other) <= 1 + lower.chars().count() / 4 || other.to_lowercase().contains(&lower);
    match known.iter().min_by_key(|other| slips(other)) {
        None => "there are none".to_owned(),
        Some(nearest) if is_near(nearest) => format!("did you mean `{nearest}`?"),
        Some(_) if known.len() > LISTED => format!("there are `{}` and more", known[..LISTED].join("`, `")),
        Some(_) => format!("the choices are `{}`", known.join("`, `")),
    }
}

/// `prefix` and `name` in at most `bytes` bytes. A name that has to be cut ends in a hash, to stay unique.
pub fn prefixed(prefix: &str, name: &str, bytes: usize) -> String {
    if prefix.len() + name.len() <= bytes {
        return format!("{prefix}{name}");
    }
    let kept = &name[..name.floor_char_boundary(bytes - prefix.len() - 17)];
    format!("{prefix}{kept}_{}", digest(name))
}

/// A name in a query, exactly as it is.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Sixteen hexadecimal digits that stand for `text`, and are safe in any name.
pub fn digest(text: &str) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
}

/// A count with its noun: `1 row`, `1,500 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} {noun}{}", groups.join(","), if count == 1 { "" } else { "s" })
}
