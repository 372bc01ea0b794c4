//! A commit sends the messages, waits until the cluster has them all, and only then stores the checkpoints.

use std::collections::HashMap;

use parking_lot::Mutex;
use towpath_core::{
    Alteration, Applied, Error, FileLock, Memo, Result, Stage, Table, TableName, Target, Transaction, Write, failpoint,
    names,
};

use crate::checkpoints::{Checkpoints, Key};
use crate::stage::{Staged, TopicStage, topic_of};
use crate::{Kafka, Producer};

impl Kafka {
    fn stored(&self) -> Result<HashMap<Key, String>> {
        self.checkpoints.lock().all(&*self.consumer()?).cloned()
    }
}

impl Target for Kafka {
    fn system(&self) -> Option<&'static str> {
        None
    }

    fn replace_keeps_columns(&self) -> bool {
        false
    }

    fn identity(&self) -> Result<String> {
        self.consumer()?.cluster()
    }

    fn memo(&self, name: &TableName) -> Result<Option<String>> {
        self.checkpoint(name, "")
    }

    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>> {
        Ok(self.checkpoints.lock().all(&*self.consumer()?)?.get(&(name.clone(), flow.to_owned())).cloned())
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        let (sealed, memo, locks) = Default::default();
        Ok(Box::new(Sending { kafka: self, cluster: self.identity()?, stored: self.stored()?, sealed, memo, locks }))
    }
}

struct Sending<'a> {
    kafka: &'a Kafka,
    cluster: String,
    stored: HashMap<Key, String>,
    sealed: Mutex<Vec<Staged>>,
    memo: Mutex<Option<Memo>>,
    locks: Mutex<Vec<FileLock>>,
}

impl Sending<'_> {
    fn publish(&self, producer: &Producer) -> Result<()> {
        let (mut sealed, memo) = (self.sealed.lock(), self.memo.lock().take());
        // A cluster has no locks, so a run on another machine shows only by what it has stored.
        let check = || match &memo {
            Some(memo) if self.kafka.memo(&memo.name)? != memo.replaced => Err(Error::busy(&self.kafka.address)),
            _ => Ok(()),
        };
        check()?;
        if memo.is_some() || sealed.iter().any(|table| table.checkpoint.is_some()) {
            self.kafka.checkpoints.lock().prepare(producer)?;
        }
        sealed.iter_mut().try_for_each(|table| table.send(producer))?;
        producer.flush()?;
        failpoint::reach("before-commit");
        (!sealed.is_empty()).then(check).transpose()?;
        let tables = sealed
            .iter_mut()
            .filter_map(|table| table.checkpoint.take().map(|(flow, text)| ((table.name.clone(), flow), text)));
        Checkpoints::write(producer, tables.chain(memo.map(|memo| ((memo.name, String::new()), memo.text))))?;
        failpoint::reach("after-commit");
        Ok(())
    }
}

impl Transaction for Sending<'_> {
    /// A table is there, with no columns of its own, if it has a checkpoint and its topic has not been deleted.
    fn claim(&self, name: &TableName) -> Result<Option<Table>> {
        let path =
            std::env::temp_dir().join(format!(".towpath-{}.lock", names::digest(&format!("{} {name}", self.cluster))));
        self.locks.lock().push(FileLock::take(path, name)?);
        let has_checkpoint = self.stored.keys().any(|(own, flow)| own == name && !flow.is_empty());
        let exists = has_checkpoint && self.kafka.consumer()?.partitions(topic_of(name))?.is_some();
        Ok(exists.then(|| Table::new(name.clone(), Vec::new())))
    }

    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>> {
        Ok(self.stored.get(&(name.clone(), flow.to_owned())).cloned())
    }

    fn alter(&self, table: &Table, _alterations: &[Alteration]) -> Result<Table> {
        Ok(table.clone())
    }

    fn keep_memo(&self, memo: Memo) {
        *self.memo.lock() = Some(memo);
    }

    fn stage(&self, write: Write) -> Result<Box<dyn Stage + '_>> {
        Ok(Box::new(TopicStage::new(self.kafka, &self.sealed, write)?))
    }

    fn commit(self: Box<Self>) -> Result<Vec<(TableName, Applied)>> {
        let Kafka { producer, address, .. } = self.kafka;
        self.publish(&*producer.get(|| Producer::new(address))?).inspect_err(|_| producer.forget())?;
        Ok(self.sealed.lock().iter().map(|table| (table.name.clone(), Applied::default())).collect())
    }
}
