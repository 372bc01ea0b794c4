//! FTP, and FTPS by `AUTH TLS`, in passive mode.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use suppaftp::list::ListParser;
use suppaftp::types::FileType;
use suppaftp::{FtpError, Mode, RustlsConnector, RustlsFtpStream};
use towpath_core::text::times;
use towpath_core::{Context, Error, Result};

use crate::remote::{CONNECT_TIMEOUT, Remote, TIMEOUT, descent, from_home};
use crate::{Address, Entry, Stamp};

pub struct Ftp {
    stream: RustlsFtpStream,
    home: String,
}

fn error(error: FtpError) -> Error {
    match &error {
        FtpError::UnexpectedResponse(response) if response.status.code() >= 500 => Error::failed(error.to_string()),
        FtpError::ConnectionError(cause) if cause.kind() == io::ErrorKind::InvalidData => {
            Error::failed(error.to_string())
        }
        FtpError::SecureError(_) => Error::failed(error.to_string()),
        _ => Error::passing(error.to_string()),
    }
}

/// `None` if the server refuses for good.
fn unless_refused<T>(result: Result<T, FtpError>) -> Result<Option<T>> {
    match result {
        Err(FtpError::UnexpectedResponse(response)) if response.status.code() >= 500 => Ok(None),
        result => result.map(Some).map_err(error),
    }
}

fn dial(socket: SocketAddr) -> Result<TcpStream, FtpError> {
    let stream = TcpStream::connect_timeout(&socket, CONNECT_TIMEOUT).and_then(|stream| {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT)).and(stream.set_write_timeout(Some(TIMEOUT))).map(|()| stream)
    });
    stream.map_err(FtpError::ConnectionError)
}

fn tls(address: &Address) -> Result<RustlsConnector> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(match address.parameter("sslrootcert") {
        Some(path) => {
            CertificateDer::pem_file_iter(path).and_then(Iterator::collect).context(|| format!("cannot read {path}"))?
        }
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().context(|| "cannot set up TLS")?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}

impl Ftp {
    pub fn connect(address: &Address) -> Result<Self> {
        let sockets = address.socket().to_socket_addrs().map_err(|error| Error::passing(error.to_string()))?;
        let none = Err(FtpError::ConnectionError(io::ErrorKind::NotFound.into()));
        let control = sockets.fold(none, |dialled, socket| dialled.or_else(|_| dial(socket))).map_err(error)?;
        let server = control.peer_addr().context(|| "cannot connect")?.ip();
        // Data goes to the same host, whatever address the server names for it.
        let mut stream = RustlsFtpStream::connect_with_stream(control)
            .map_err(error)?
            .passive_stream_builder(move |socket| dial((server, socket.port()).into()));
        if address.scheme == "ftps" {
            stream = stream.into_secure(tls(address)?, address.socket().0).map_err(error)?;
        }
        stream.set_mode(if server.is_ipv6() { Mode::ExtendedPassive } else { Mode::Passive });
        stream
            .login(if address.user.is_empty() { "anonymous" } else { &address.user }, &address.password)
            .map_err(error)?;
        unless_refused(stream.opts("UTF8", Some("ON")))?;
        stream.transfer_type(FileType::Binary).map_err(error)?;
        Ok(Self { home: stream.pwd().map_err(error)?, stream })
    }

    fn is_folder(&mut self, folder: &str) -> Result<bool> {
        let is_folder = unless_refused(self.stream.cwd(from_home(folder)))?.is_some();
        self.stream.cwd(&self.home).map_err(error).map(|()| is_folder)
    }
}

fn broken(cause: io::Error) -> Error {
    if cause.kind() == io::ErrorKind::StorageFull {
        Error::failed(cause.to_string())
    } else {
        Error::passing(cause.to_string())
    }
}

impl Remote for Ftp {
    fn stat(&mut self, path: &str) -> Result<Option<Stamp>> {
        let Some(size) = unless_refused(self.stream.size(from_home(path)))? else { return Ok(None) };
        let micros = unless_refused(self.stream.mdtm(from_home(path)))?
            .and_then(|time| times::parse_iso_timestamp(format!("{time:.0}").as_bytes()));
        Ok(Some(Stamp { size: size as u64, modified: micros.unwrap_or(0), tag: 0 }))
    }

    fn list(&mut self, folder: &str) -> Result<Option<Vec<Entry>>> {
        if !self.is_folder(folder)? {
            return Ok(None);
        }
        // From inside it, as servers take a name with a space or a star for several.
        self.stream.cwd(from_home(folder)).map_err(error)?;
        let exact = unless_refused(self.stream.mlsd(None))?;
        let lines = exact.clone().map_or_else(|| self.stream.list(None).map_err(error), Ok)?;
        self.stream.cwd(&self.home).map_err(error)?;
        let mut entries = Vec::new();
        let is_entry = |line: &&String| {
            let facts = line.split(' ').next().unwrap_or_default().to_lowercase();
            facts != "total" && !facts.contains("type=cdir") && !facts.contains("type=pdir")
        };
        for line in lines.iter().filter(is_entry) {
            let file = if exact.is_some() { ListParser::parse_mlsd(line) } else { line.parse() };
            let file = file.map_err(|_| Error::failed(format!("cannot understand the server's listing: {line}")))?;
            let stamp = match exact {
                _ if file.is_directory() => None,
                Some(_) if file.is_file() => Some(Stamp::new(file.size() as u64, file.modified()))
                    .map(|stamp| Stamp { modified: stamp.modified / times::SECOND * times::SECOND, ..stamp }),
                // The older listing has no seconds.
                _ => self.stat(&format!("{}/{}", folder.trim_end_matches('/'), file.name()))?,
            };
            entries.push(Entry { name: file.name().to_owned(), stamp });
        }
        Ok(Some(entries))
    }

    fn download(&mut self, path: &str, offset: u64, out: &mut File) -> Result<()> {
        (offset > 0).then(|| self.stream.resume_transfer(offset as usize)).transpose().map_err(error)?;
        let mut transfer = self.stream.retr_as_stream(from_home(path)).map_err(error)?;
        io::copy(&mut io::BufReader::with_capacity(256 << 10, &mut transfer), out).map_err(broken)?;
        transfer.finish().map_err(error)
    }

    fn make_folder(&mut self, folder: &str) -> Result<()> {
        if self.is_folder(folder)? {
            return Ok(());
        }
        descent(folder).try_for_each(|folder| unless_refused(self.stream.mkdir(from_home(folder))).map(drop))
    }

    fn upload(&mut self, file: &mut File, offset: u64, path: &str) -> Result<()> {
        let path = from_home(path);
        let mut transfer =
            if offset > 0 { self.stream.append_with_stream(path) } else { self.stream.put_with_stream(path) }
                .map_err(error)?;
        io::copy(&mut io::BufReader::with_capacity(256 << 10, file), &mut transfer).map_err(broken)?;
        transfer.finish().map_err(error)
    }

    fn rename(&mut self, from: &str, to: &str, _: bool) -> Result<()> {
        self.stream.rename(from_home(from), from_home(to)).map_err(error)
    }

    fn remove(&mut self, path: &str) -> Result<()> {
        self.stream.rm(from_home(path)).map_err(error)
    }

    fn remove_empty_folder(&mut self, folder: &str) -> Result<()> {
        self.stream.rmdir(from_home(folder)).map_err(error)
    }
}
