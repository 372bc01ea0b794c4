//! Joins stripes into a file.

use std::fs::File;
use std::io::{self, Write};

use arrow::array::RecordBatch;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{
    self, CalendarKind, ColumnStatistics, CompressionKind, Footer, PostScript, StripeInformation, UserMetadataItem,
};
use prost::Message;
use towpath_core::{Cells, ColumnView, Result, Table, Type};

use super::stripe::{self, BLOCK_BYTES, Stripe};
use crate::ordered::{Encoder, Lander, Piece};
use crate::parquet::table_annotations;

const MAGIC: &str = "ORC";

pub struct OrcEncoder(pub Table);

pub struct OrcLander {
    file: File,
    footer: Footer,
    length: u64,
    rows: usize,
    counts: Vec<usize>,
}

fn declared(ty: Type) -> proto::Type {
    let kind = match ty {
        Type::Bool => Kind::Boolean,
        Type::Int16 => Kind::Short,
        Type::Int32 => Kind::Int,
        Type::Int64 => Kind::Long,
        Type::Float32 => Kind::Float,
        Type::Float64 => Kind::Double,
        Type::Decimal(..) => Kind::Decimal,
        Type::Binary => Kind::Binary,
        Type::Date => Kind::Date,
        Type::Timestamp => Kind::Timestamp,
        Type::Instant => Kind::TimestampInstant,
        _ => Kind::String,
    };
    let (precision, scale) = if let Type::Decimal(precision, scale) = ty {
        (Some(precision.into()), Some(scale.into()))
    } else {
        (None, None)
    };
    proto::Type { kind: Some(kind.into()), precision, scale, ..proto::Type::default() }
}

impl Piece for Stripe {
    fn bytes(&self) -> usize {
        self.bytes.len()
    }
}

impl Encoder for OrcEncoder {
    type Piece = Stripe;
    type Lander = OrcLander;

    const PIECE_BYTES: usize = 32 << 20;

    fn start(&self, mut file: File) -> io::Result<OrcLander> {
        let Self(table) = self;
        let root = proto::Type {
            kind: Some(Kind::Struct.into()),
            subtypes: (1..=table.columns.len() as u32).collect(),
            field_names: table.column_names().map(str::to_owned).collect(),
            ..proto::Type::default()
        };
        let times: Vec<_> =
            table.columns.iter().filter(|column| column.ty == Type::Time).map(|column| &column.name).collect();
        let metadata = table_annotations(table)
            .into_iter()
            .chain([(super::TIMES.to_owned(), serde_json::json!(times).to_string())]);
        let footer = Footer {
            header_length: Some(MAGIC.len() as u64),
            types: [root].into_iter().chain(table.columns.iter().map(|column| declared(column.ty))).collect(),
            metadata: metadata
                .map(|(name, value)| UserMetadataItem { name: Some(name), value: Some(value.into()) })
                .collect(),
            row_index_stride: Some(0),
            calendar: Some(CalendarKind::ProlepticGregorian.into()),
            ..Footer::default()
        };
        file.write_all(MAGIC.as_bytes())?;
        Ok(OrcLander { file, footer, length: MAGIC.len() as u64, rows: 0, counts: vec![0; table.columns.len()] })
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<Option<Stripe>> {
        Ok(Some(stripe::encode(&self.0, batches)))
    }

    fn takes(&self, rows: &RecordBatch) -> bool {
        ColumnView::all(rows, &self.0).iter().all(|column| match column.cells {
            Cells::Timestamp(values) | Cells::Instant(values) => {
                !values.iter().any(|&micros| stripe::is_unwritable(micros))
            }
            _ => true,
        })
    }

    fn refusal(&self, _: usize, column: &ColumnView, row: usize) -> Option<String> {
        let is_refused = matches!(column.ty, Type::Timestamp | Type::Instant)
            && column.ordinal(row).is_some_and(stripe::is_unwritable);
        is_refused.then(|| "is in the last second of 1969, whose fractions ORC's readers take for 1970's".to_owned())
    }
}

impl Lander<Stripe> for OrcLander {
    fn land(&mut self, Stripe { bytes, footer_bytes, rows, counts }: Stripe) -> io::Result<()> {
        self.footer.stripes.push(StripeInformation {
            offset: Some(self.length),
            index_length: Some(0),
            data_length: Some((bytes.len() - footer_bytes) as u64),
            footer_length: Some(footer_bytes as u64),
            number_of_rows: Some(rows as u64),
            ..StripeInformation::default()
        });
        (self.length, self.rows) = (self.length + bytes.len() as u64, self.rows + rows);
        self.counts.iter_mut().zip(counts).for_each(|(count, more)| *count += more);
        self.file.write_all(&bytes)
    }

    fn finish(mut self) -> io::Result<()> {
        let statistics = [self.rows].into_iter().chain(self.counts).map(|count| ColumnStatistics {
            number_of_values: Some(count as u64),
            has_null: Some(count < self.rows),
            ..ColumnStatistics::default()
        });
        let footer = Footer {
            content_length: Some(self.length),
            number_of_rows: Some(self.rows as u64),
            statistics: statistics.collect(),
            ..self.footer
        };
        let mut end = Vec::new();
        let script = PostScript {
            footer_length: Some(stripe::compress(&footer.encode_to_vec(), &mut end) as u64),
            compression: Some(CompressionKind::Snappy.into()),
            compression_block_size: Some(BLOCK_BYTES as u64),
            version: vec![0, 12],
            metadata_length: Some(0),
            // The first whose files have their columns' real names and times in UTC.
            writer_version: Some(6),
            magic: Some(MAGIC.to_owned()),
            ..PostScript::default()
        }
        .encode_to_vec();
        self.file.write_all(&[&end[..], &script, &[script.len() as u8]].concat())
    }
}
