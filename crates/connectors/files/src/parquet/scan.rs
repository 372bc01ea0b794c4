//! Reads Parquet files as one table, a few row groups to a split.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use towpath_core::{BATCH_ROWS, Changes, Emit, Result, Scan, ScanRequest, Split};

use super::read::{DataFile, Opened};

/// Small row groups are read together, up to this many rows.
const SPLIT_ROWS: i64 = 100_000;

pub struct ParquetScan {
    files: Vec<DataFile>,
    request: ScanRequest,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_file: usize,
    splits: VecDeque<Split>,
    /// The files with splits that have not been read, and how many each has.
    open: HashMap<usize, (Arc<Opened>, usize)>,
}

impl ParquetScan {
    pub fn new(files: Vec<DataFile>, request: ScanRequest) -> Self {
        Self { files, request, state: Mutex::default() }
    }

    fn open_next(&self, state: &mut State) -> Result<()> {
        let (file, request) = (state.next_file, &self.request);
        let opened = Opened::new(&self.files[file].path)?;
        state.next_file += 1;
        let mut rows = 0;
        for (at, group) in
            opened.metadata.metadata().row_groups().iter().enumerate().filter(|(at, _)| opened.may_match(*at, request))
        {
            rows += group.num_rows();
            match state.splits.back_mut() {
                Some(Split::RowGroups { groups, .. }) if groups.end == at && rows <= SPLIT_ROWS => groups.end += 1,
                _ => {
                    rows = group.num_rows();
                    state.splits.push_back(Split::RowGroups { file, groups: at..at + 1 });
                }
            }
        }
        if !state.splits.is_empty() {
            state.open.insert(file, (Arc::new(opened), state.splits.len()));
        }
        Ok(())
    }
}

impl Scan for ParquetScan {
    fn readers(&self) -> usize {
        let is_small = self.request.table.estimated_rows.is_some_and(|rows| rows < 2 * BATCH_ROWS as u64);
        if is_small { 1 } else { self.request.workers }
    }

    fn next_split(&self) -> Result<Option<Split>> {
        let mut state = self.state.lock();
        while state.splits.is_empty() && state.next_file < self.files.len() {
            self.open_next(&mut state)?;
        }
        Ok(state.splits.pop_front())
    }

    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()> {
        let Split::RowGroups { file, groups } = split else { unreachable!("a Parquet scan makes only row groups") };
        let mut state = self.state.lock();
        let (opened, unread) = state.open.remove(&file).expect("a file stays open until its splits are read");
        state.open.extend((unread > 1).then(|| (file, (opened.clone(), unread - 1))));
        drop(state);
        opened.read(&self.files[file], groups, &self.request, &mut |rows, _| emit(Changes::inserts(rows)))
    }
}
