//! Maxwell's producers.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use towpath_core::{Context, Error, Result, failpoint};
use towpath_kafka::{Address, Producer as Kafka};

use super::config::{Config, Producer};

pub struct Message<'a> {
    pub topic: &'a str,
    /// What chooses its partition.
    pub hashed: &'a str,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

pub struct Outlet<'a> {
    config: &'a Config,
    kafka: Option<Kafka>,
    file: Option<File>,
    lines: Vec<u8>,
}

/// Opens a file to append to, without the half line that a kill may have left.
fn open(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().create(true).read(true).append(true).open(path)?;
    let (mut end, mut block) = (file.metadata()?.len(), [0; 4096]);
    while end > 0 {
        let block = &mut block[..end.min(4096) as usize];
        end -= block.len() as u64;
        file.read_exact_at(block, end)?;
        if let Some(at) = block.iter().rposition(|&byte| byte == b'\n') {
            end += at as u64 + 1;
            break;
        }
    }
    let mut rest = Vec::new();
    (end < file.metadata()?.len())
        .then(|| (&file).seek(SeekFrom::Start(end)).and_then(|_| (&file).read_to_end(&mut rest)))
        .transpose()?;
    match serde_json::from_slice::<serde::de::IgnoredAny>(&rest) {
        _ if rest.is_empty() => Ok(file),
        Err(error) if error.is_eof() && rest.starts_with(b"{") => file.set_len(end).map(|()| file),
        // Any other text is whole, or not of our making.
        _ => (&file).write_all(b"\n").map(|()| file),
    }
}

impl<'a> Outlet<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        let mut outlet = Self { config, kafka: None, file: None, lines: Vec::new() };
        match &config.producer {
            // In a pipe of the usual size, the writer and its reader take turns.
            #[cfg(target_os = "linux")]
            Producer::Stdout => _ = rustix::pipe::fcntl_setpipe_size(io::stdout(), 1 << 20),
            #[cfg(not(target_os = "linux"))]
            Producer::Stdout => {}
            Producer::File(path) => {
                outlet.file = Some(open(path).context(|| format!("cannot write {}", path.display()))?)
            }
            Producer::Kafka { url, .. } => outlet.kafka = Some(Kafka::new(&Address::parse(url)?)?),
        }
        Ok(outlet)
    }

    /// Whether a message needs its topic, key and partition.
    pub fn is_keyed(&self) -> bool {
        self.kafka.is_some()
    }

    #[inline]
    pub fn send(&mut self, Message { topic, hashed, key, value }: Message) -> Result<()> {
        let Some(kafka) = &self.kafka else {
            self.lines.extend_from_slice(value);
            self.lines.push(b'\n');
            return Ok(());
        };
        let partition = self.config.partitioning.of(hashed, kafka.partitions(topic)?);
        kafka
            .send(topic, Some(partition), Some(key), Some(value))
            .map_err(|error| {
                if error.message.contains("TooLarge") {
                    error.hint("raise `kafka.max.request.size`, and the topic's own limit")
                } else {
                    error
                }
            })
            .map_err(|error| error.detail(format!("its key is {}", String::from_utf8_lossy(key))))
    }

    /// Passes on what has been sent, without waiting for it to be safe.
    pub fn hand_on(&mut self) -> Result<()> {
        let written = match &mut self.file {
            Some(file) => file.write_all(&self.lines),
            None => io::stdout().write_all(&self.lines),
        };
        self.lines.clear();
        failpoint::reach("batch-sent");
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Error::cancelled()),
            written => written.context(|| "cannot write the messages"),
        }
    }

    /// Returns once all that has been sent is safe.
    pub fn flush(&mut self) -> Result<()> {
        self.kafka.iter().try_for_each(Kafka::flush)?;
        self.file
            .iter()
            .filter(|file| file.metadata().is_ok_and(|own| own.is_file()))
            .try_for_each(File::sync_data)
            .context(|| "cannot write the messages")?;
        failpoint::reach("before-confirm");
        Ok(())
    }
}
