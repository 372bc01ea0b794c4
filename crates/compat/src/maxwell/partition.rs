//! Which partition Maxwell gives a message. It hashes a text of its own choice, and not the message's key.

use towpath_core::{Error, Result};

use crate::settings::Settings;

const MURMUR_SEED: u32 = 25342;

pub struct Partitioning {
    /// As `producer_partition_by` has it.
    pub by: &'static str,
    pub columns: Vec<String>,
    /// For a row that has none of them.
    pub fallback: &'static str,
    is_murmur: bool,
}

impl Partitioning {
    pub fn new(settings: &mut Settings) -> Result<Self> {
        const WAYS: [&str; 7] = ["database", "table", "primary_key", "transaction_id", "thread_id", "random", "column"];
        let (by, columns) =
            (settings.choice("producer_partition_by", &WAYS)?, settings.text("producer_partition_columns"));
        if by == "column" && (columns.is_none() || !settings.has(|name| name == "producer_partition_by_fallback")) {
            return Err(Error::usage(
                "`producer_partition_by=column` needs `producer_partition_columns` and `producer_partition_by_fallback`",
            ));
        }
        Ok(Self {
            by,
            columns: columns.iter().flat_map(|own| own.split(',')).map(|name| name.trim().to_owned()).collect(),
            fallback: settings.choice("producer_partition_by_fallback", &WAYS[..4])?,
            is_murmur: settings.choice("kafka_partition_hash", &["default", "murmur3"])? == "murmur3",
        })
    }

    pub fn of(&self, text: &str, count: usize) -> usize {
        let hash = match self.is_murmur {
            true => murmur3::murmur3_32(&mut text.as_bytes(), MURMUR_SEED).unwrap_or(0) as i32,
            false => text.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())),
        };
        (hash % count as i32).unsigned_abs() as usize
    }
}
