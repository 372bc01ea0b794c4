use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use rustls::ClientConnection;
use socket2::{SockRef, TcpKeepalive};
use towpath_core::{Error, Result};

use super::{Address, tls};

const BUFFER_BYTES: usize = 256 << 10;
const READS_OF_A_SHORT_REPLY: u32 = 16;
/// The longest pause for rows to gather. No socket fills in this time.
const PAUSE: Duration = Duration::from_micros(500);

/// A socket whose incoming bytes are lent straight from its buffer.
pub struct Wire {
    socket: Socket,
    tls: Option<Box<ClientConnection>>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

/// Lets a long reply gather. Waking for each of a server's small writes costs both sides more than the rows do.
struct Socket {
    stream: TcpStream,
    /// The time of the last write, and the reads since.
    asked: Instant,
    reads: u32,
    is_trickling: bool,
    longest_pause: Duration,
}

impl Socket {
    fn start_reply(&mut self) {
        (self.asked, self.reads, self.is_trickling) = (Instant::now(), 0, false);
    }
}

impl Read for Socket {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        if self.is_trickling {
            std::thread::sleep((self.asked.elapsed() / READS_OF_A_SHORT_REPLY).min(self.longest_pause));
        }
        let count = self.stream.read(room)?;
        self.reads = self.reads.saturating_add(1);
        self.is_trickling = self.reads > READS_OF_A_SHORT_REPLY && count < room.len();
        Ok(count)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.start_reply();
        self.stream.write(bytes)
    }

    fn write_vectored(&mut self, pieces: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.start_reply();
        self.stream.write_vectored(pieces)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

fn lost(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Error::passing("the server did not answer in time"),
        io::ErrorKind::UnexpectedEof => Error::passing("the server closed the connection"),
        _ => Error::passing(format!("the connection failed: {error}")),
    }
}

impl Wire {
    /// Connects. Until [`Wire::logged_in`], a read gives up after the address's timeout.
    pub fn connect(address: &Address) -> Result<Self> {
        let hint = |error: Error| error.hint("check the host and the port, and that the server is running");
        let places = (address.host.as_str(), address.port)
            .to_socket_addrs()
            .map_err(|error| hint(Error::passing(format!("the host is unknown: {error}"))))?;
        let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
        for place in places {
            socket = socket.or_else(|_: io::Error| TcpStream::connect_timeout(&place, address.connect_timeout));
        }
        let socket = socket.map_err(|error| hint(Error::passing(error.to_string())))?;
        socket.set_nodelay(true).map_err(lost)?;
        socket.set_read_timeout(Some(address.connect_timeout)).map_err(lost)?;
        SockRef::from(&socket)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))
            .map_err(lost)?;
        let socket =
            Socket { stream: socket, asked: Instant::now(), reads: 0, is_trickling: false, longest_pause: PAUSE };
        Ok(Self { socket, tls: None, buffer: vec![0; BUFFER_BYTES], start: 0, end: 0 })
    }

    pub fn logged_in(&self) -> Result<()> {
        self.socket.stream.set_read_timeout(None).map_err(lost)
    }

    /// From now on a read gives up after this long. For a server that has promised to keep talking.
    pub fn expect_within(&self, patience: Duration) -> Result<()> {
        self.socket.stream.set_read_timeout(Some(patience)).map_err(lost)
    }

    /// For a server that writes each small message by itself. Unread, they join into large packets.
    pub fn expect_trickle(&mut self) {
        self.socket.longest_pause = 24 * PAUSE;
        // One read then takes all that has gathered.
        self.buffer.resize(self.buffer.len().max(16 * BUFFER_BYTES), 0);
    }

    pub fn start_tls(&mut self, address: &Address) -> Result<()> {
        if self.start != self.end {
            return Err(Error::failed("the server sent data before TLS began"));
        }
        let mut client = tls::client(address)?;
        while client.is_handshaking() {
            client.complete_io(&mut self.socket).map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => Error::failed(format!("TLS failed: {error}")),
                _ => lost(error),
            })?;
        }
        self.tls = Some(Box::new(client));
        Ok(())
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.tls {
            None => self.socket.write_all(bytes),
            Some(client) => {
                let mut stream = rustls::Stream::new(&mut **client, &mut self.socket);
                stream.write_all(bytes).and_then(|()| stream.flush())
            }
        }
        .map_err(lost)
    }

    /// The next `N` bytes, which stay in place.
    #[inline]
    pub fn peek<const N: usize>(&mut self) -> Result<[u8; N]> {
        loop {
            match self.buffer[self.start..self.end].first_chunk() {
                Some(bytes) => return Ok(*bytes),
                None => self.fill(N)?,
            }
        }
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&[u8]> {
        if self.end - self.start < length {
            self.fill(length)?;
        }
        self.start += length;
        Ok(&self.buffer[self.start - length..self.start])
    }

    #[cold]
    fn fill(&mut self, length: usize) -> Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        while self.end < length {
            // The buffer grows with what arrives, and not with what a header claims.
            if self.end == self.buffer.len() {
                self.buffer.resize(length.min(self.end * 2), 0);
            }
            let room = &mut self.buffer[self.end..];
            let read = match &mut self.tls {
                None => self.socket.read(room),
                Some(client) => rustls::Stream::new(&mut **client, &mut self.socket).read(room),
            };
            match read {
                Ok(0) => return Err(lost(io::ErrorKind::UnexpectedEof.into())),
                Ok(count) => self.end += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(lost(error)),
            }
        }
        Ok(())
    }
}
