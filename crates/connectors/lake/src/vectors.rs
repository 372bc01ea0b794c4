//! Deletion vectors: the rows of a data file that no longer count.

use delta_kernel::actions::deletion_vector as kernel;
use delta_kernel::actions::deletion_vector_writer::{KernelDeletionVector, StreamingDeletionVectorWriter};
use deltalake_core::DeltaTable;
use deltalake_core::kernel::{DeletionVectorDescriptor, StorageType};
use roaring::RoaringTreemap;
use towpath_core::{Context, Result};

use crate::log::RUNTIME;

pub fn read(table: &DeltaTable, vector: &DeletionVectorDescriptor) -> Result<RoaringTreemap> {
    let storage = RUNTIME.block_on(async { table.log_store().engine(None).storage_handler() });
    let read = || {
        let kind = vector.storage_type.as_ref().parse()?;
        let vector = kernel::DeletionVectorDescriptor::try_new(
            kind,
            &vector.path_or_inline_dv,
            vector.offset,
            vector.size_in_bytes,
            vector.cardinality,
        )?;
        vector.read(storage, table.table_url())
    };
    read().context(|| "cannot read a deletion vector")
}

/// The name and the contents of a new file for one vector, and how the log refers to it.
pub fn encode(deleted: &RoaringTreemap) -> Result<(String, Vec<u8>, DeletionVectorDescriptor)> {
    let doing = || "cannot write a deletion vector";
    let (id, mut bytes, mut vector) = (uuid::Uuid::new_v4(), Vec::new(), KernelDeletionVector::new());
    vector.add_deleted_row_indexes(deleted.iter());
    let mut writer = StreamingDeletionVectorWriter::new(&mut bytes);
    let written = writer.write_deletion_vector(vector).context(doing)?;
    writer.finalize().context(doing)?;
    let descriptor = DeletionVectorDescriptor {
        storage_type: StorageType::UuidRelativePath,
        path_or_inline_dv: z85::encode(id.as_bytes()),
        offset: Some(written.offset),
        size_in_bytes: written.size_in_bytes,
        cardinality: written.cardinality,
    };
    Ok((format!("deletion_vector_{id}.bin"), bytes, descriptor))
}

/// The name of a vector's file, if that is in the table's own folder. Another program may keep several in one.
pub fn file_name(vector: &DeletionVectorDescriptor) -> Option<String> {
    let is_here = vector.storage_type == StorageType::UuidRelativePath;
    let id = uuid::Uuid::from_slice(&z85::decode(&vector.path_or_inline_dv).ok().filter(|_| is_here)?).ok()?;
    Some(format!("deletion_vector_{id}.bin"))
}
