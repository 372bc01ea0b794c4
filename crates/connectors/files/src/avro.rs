//! Avro container files. The library codes the rows. The blocks are cut and joined here, so that all cores work on
//! them, and since it takes a file that is cut short for a whole one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow_avro::compression::CODEC_METADATA_KEY;
use arrow_avro::reader::ReaderBuilder;
use arrow_avro::schema::SCHEMA_METADATA_KEY;
use arrow_avro::writer::WriterBuilder;
use arrow_avro::writer::format::AvroBinaryFormat;
use parking_lot::Mutex;
use serde_json::json;
use towpath_core::{BATCH_ROWS, Column, Context, Emit, Error, Result, ScanRequest, Split, Table, Type, fit};

use crate::ordered::{Encoder, Lander};
use crate::parquet::{annotated_table, table_annotations};
use crate::pieces::{self, Reader};
use crate::shared_file::SharedFile;
use crate::varint;

const SPLIT_BYTES: usize = 4 << 20;
/// The columns' own names, where Avro allows only ASCII letters, digits and `_`.
const NAMES: &str = "towpath.names";
const UNREADABLE: fn() -> &'static str = || "cannot be read as Avro";

pub struct AvroFile {
    table: Table,
    pub is_ours: bool,
    header: Vec<u8>,
    blocks: Mutex<BufReader<SharedFile>>,
}

impl AvroFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = SharedFile::open(path).context(|| "cannot be read")?;
        let length =
            arrow_avro::reader::read_header_info(BufReader::new(file.clone())).context(UNREADABLE)?.header_len();
        let header = file.read_at(0, length as usize).context(UNREADABLE)?;
        let reader = ReaderBuilder::new().build(&header[..]).context(UNREADABLE)?;
        let (schema, metadata) = (reader.schema(), |key: &str| reader.avro_header().get(key));
        let names: Vec<String> =
            metadata(NAMES).and_then(|names| serde_json::from_slice(names).ok()).unwrap_or_default();
        let are_ours = allowed_names(&names).iter().eq(schema.fields().iter().map(|field| field.name()));
        let columns = schema.fields().iter().enumerate().map(|(at, field)| {
            let is_uuid = field.metadata().values().any(|value| value.contains("uuid"))
                && *field.data_type() == DataType::FixedSizeBinary(16);
            let ty = if is_uuid { Type::Uuid } else { fit::type_for(field.data_type()) };
            Column {
                nullable: field.is_nullable(),
                ..Column::new(if are_ours { &names[at] } else { field.name() }, ty)
            }
        });
        let table = annotated_table(columns, metadata);
        Ok(Self {
            table,
            is_ours: are_ours,
            header: header.clone(),
            blocks: Mutex::new(BufReader::new(file.from(length))),
        })
    }

    fn next_block(&self, file: &mut BufReader<SharedFile>, out: &mut Vec<u8>) -> io::Result<()> {
        let (rows, length) = (varint::read(file)?, varint::read(file)?);
        [rows, length].into_iter().for_each(|number| varint::write(number.into(), out));
        let marker = &self.header[self.header.len() - 16..];
        let wanted = (length / 2).saturating_add(16);
        let is_whole = file.take(wanted).read_to_end(out)? as u64 == wanted && out.ends_with(marker);
        is_whole.then_some(()).ok_or_else(|| io::Error::other("a block is cut short or damaged"))
    }
}

impl Reader for AvroFile {
    fn table(&self) -> &Table {
        &self.table
    }

    fn split(&self, file: usize, _: usize) -> Result<Option<Split>> {
        let (mut blocks, mut bytes) = (self.blocks.lock(), Vec::new());
        while bytes.len() < SPLIT_BYTES && !blocks.fill_buf().context(UNREADABLE)?.is_empty() {
            self.next_block(&mut blocks, &mut bytes).context(UNREADABLE)?;
        }
        Ok((!bytes.is_empty()).then_some(Split::Text { file, first_line: 0, bytes }))
    }

    fn read(&self, split: Split, request: &ScanRequest, emit: Emit<'_>) -> Result<()> {
        let Split::Text { bytes, .. } = split else { unreachable!("an Avro file is cut into blocks") };
        for rows in
            ReaderBuilder::new().with_batch_size(BATCH_ROWS).build(self.header.chain(&bytes[..])).context(UNREADABLE)?
        {
            let rows = rows.context(UNREADABLE)?;
            emit(pieces::adopt_all(&self.table, rows.num_rows(), request, |at| Ok(rows.column(at).clone()))?)?;
        }
        Ok(())
    }
}

/// Any other character is written as its number, as Iceberg does.
fn allowed_names(names: &[String]) -> Vec<String> {
    let allowed = |(at, letter): (usize, char)| match letter {
        'a'..='z' | 'A'..='Z' | '_' => letter.to_string(),
        '0'..='9' if at > 0 => letter.to_string(),
        _ => format!("_x{:X}", u32::from(letter)),
    };
    names.iter().map(|name| name.chars().enumerate().map(allowed).collect()).collect()
}

pub struct AvroEncoder {
    schema: SchemaRef,
    header: Vec<u8>,
}

impl AvroEncoder {
    pub fn new(table: &Table) -> Self {
        let names: Vec<_> = table.column_names().map(str::to_owned).collect();
        let (mut fields, mut declared) = (Vec::new(), Vec::new());
        for (column, name) in table.columns.iter().zip(allowed_names(&names)) {
            let logical = |ty: &str, name: &str| json!({"type": ty, "logicalType": name});
            let ty = match column.ty {
                Type::Bool => json!("boolean"),
                Type::Int16 | Type::Int32 => json!("int"),
                Type::Int64 => json!("long"),
                Type::Float32 => json!("float"),
                Type::Float64 => json!("double"),
                Type::Decimal(precision, scale) => {
                    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
                }
                Type::Binary => json!("bytes"),
                Type::Date => logical("int", "date"),
                Type::Time => logical("long", "time-micros"),
                Type::Timestamp => logical("long", "local-timestamp-micros"),
                Type::Instant => logical("long", "timestamp-micros"),
                _ => json!("string"),
            };
            let arrow = match column.ty {
                Type::Int16 => DataType::Int32,
                Type::Instant => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
                ty => ty.arrow(),
            };
            declared.push(if column.nullable {
                json!({"name": name, "type": ["null", ty], "default": null})
            } else {
                json!({"name": name, "type": ty})
            });
            fields.push(Field::new(name, arrow, column.nullable));
        }
        let schema =
            (SCHEMA_METADATA_KEY.to_owned(), json!({"type": "record", "name": "row", "fields": declared}).to_string());
        let own = [
            schema.clone(),
            (CODEC_METADATA_KEY.to_owned(), "snappy".to_owned()),
            (NAMES.to_owned(), json!(names).to_string()),
        ];
        let (entries, mut header) = ([own.into(), table_annotations(table)].concat(), b"Obj\x01".to_vec());
        varint::write_signed(entries.len() as i128, &mut header);
        for text in entries.iter().flat_map(|(key, value)| [key, value]) {
            varint::write_signed(text.len() as i128, &mut header);
            header.extend_from_slice(text.as_bytes());
        }
        header.push(0);
        header.extend(uuid::Uuid::new_v4().as_bytes());
        Self { schema: Arc::new(Schema::new_with_metadata(fields, [schema].into())), header }
    }
}

impl Encoder for AvroEncoder {
    type Piece = Vec<u8>;
    type Lander = File;

    fn start(&self, mut file: File) -> io::Result<File> {
        file.write_all(&self.header).map(|()| file)
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<Option<Vec<u8>>> {
        let doing = || "cannot write Avro";
        let mut encoder =
            WriterBuilder::new(Schema::clone(&self.schema)).build_encoder::<AvroBinaryFormat>().context(doing)?;
        for rows in batches {
            let arrays = rows
                .columns()
                .iter()
                .zip(self.schema.fields())
                .map(|(array, field)| arrow::compute::cast(array, field.data_type()));
            encoder
                .encode(&RecordBatch::try_new(self.schema.clone(), arrays.collect::<Result<_, _>>()?)?)
                .context(doing)?;
        }
        let (rows, mut block) = (encoder.flush(), Vec::new());
        let packed =
            snap::raw::Encoder::new().compress_vec(rows.bytes()).map_err(|error| Error::failed(error.to_string()))?;
        [rows.len(), packed.len() + 4].into_iter().for_each(|number| varint::write_signed(number as i128, &mut block));
        [&packed[..], &crc32fast::hash(rows.bytes()).to_be_bytes(), &self.header[self.header.len() - 16..]]
            .iter()
            .for_each(|part| block.extend_from_slice(part));
        Ok(Some(block))
    }
}

impl Lander<Vec<u8>> for File {
    fn land(&mut self, block: Vec<u8>) -> io::Result<()> {
        self.write_all(&block)
    }

    fn finish(self) -> io::Result<()> {
        Ok(())
    }
}
