//! Reads the partitions that a filter leaves.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use towpath_core::{Changes, Emit, Error, Findings, Result, Scan, ScanRequest, Split, Table, Type, text};
use towpath_files::constants;

use crate::storage::Storage;
use crate::table::HiveTable;

struct HiveScan {
    /// `None` if there is no file.
    files: Option<Box<dyn Scan>>,
    stored: Table,
    wanted: Table,
    findings: Arc<Findings>,
}

pub fn scan(table: &HiveTable, request: ScanRequest) -> Result<Box<dyn Scan>> {
    let whole = table.table.as_ref().ok_or_else(|| Error::failed("the table is gone"))?;
    let mut files = Vec::new();
    for partition in table.partitions()? {
        let value =
            |column: &str| Some(&partition.values[table.partition_columns.iter().position(|own| own == column)?]);
        let locate = |column: &str, wanted: &str| {
            let ty = whole.column(column)?.ty;
            let own = text::ordinal(value(column)?.as_deref()?, ty)?;
            Some([own, own, text::ordinal(wanted, ty)?])
        };
        if request.filter.may_match(&locate, &|column| value(column).is_none_or(Option::is_none)) {
            for (path, stamp) in table.files(&partition.folder)?.into_iter().filter(|(_, stamp)| stamp.size > 0) {
                table.hive.site.fetch_known(&path, Some(stamp))?;
                files.push((path, partition.values.clone()));
            }
        }
    }
    let (wanted, findings, mut stored) = (request.table.clone(), request.findings.clone(), request.table.clone());
    stored.columns.iter_mut().for_each(|column| column.ty = table.storage.stored(column.ty));
    let any = whole.columns[table.in_files(whole).first().copied().unwrap_or(0)].retyped(Type::Text);
    let request = ScanRequest { table: stored.clone(), filter: Default::default(), reading_back: true, ..request };
    let files = (!files.is_empty())
        .then(|| constants::scan(files, &table.partition_columns, &any, table.options(whole), request));
    Ok(Box::new(HiveScan { files: files.transpose()?, stored, wanted, findings }))
}

impl Scan for HiveScan {
    fn readers(&self) -> usize {
        self.files.as_ref().map_or(1, |files| files.readers())
    }

    fn next_split(&self) -> Result<Option<Split>> {
        self.files.as_ref().map_or(Ok(None), |files| files.next_split())
    }

    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()> {
        let Some(files) = &self.files else { return Ok(()) };
        files.read(split, &mut |changes| {
            let arrays = changes.rows.columns().iter().zip(self.stored.columns.iter().zip(&self.wanted.columns)).map(
                |(array, (from, to))| {
                    Ok(Storage::convert(array, from.ty, to.ty)?.unwrap_or_else(|| {
                        self.findings.revise(to.retyped(Type::Text));
                        new_null_array(&to.ty.arrow(), array.len())
                    }))
                },
            );
            emit(Changes {
                rows: RecordBatch::try_new(self.wanted.schema(), arrays.collect::<Result<_>>()?)?,
                ..changes
            })
        })
    }
}
