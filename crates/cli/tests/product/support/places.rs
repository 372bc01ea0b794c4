use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use super::provided;

/// A new folder on a server for files.
#[derive(Clone)]
pub struct Remote {
    folder: String,
    parameters: String,
    pub port: String,
    /// Where the server keeps it, if that is as plain files.
    pub disk: Option<PathBuf>,
}

impl Remote {
    /// `scheme` is ftp, ftps, sftp, s3 or hdfs.
    pub fn on(scheme: &str) -> Option<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let setting = provided(&scheme.replace("ftps", "ftp").to_uppercase())?;
        let words: Vec<_> = setting.split(' ').collect();
        let port = words[0];
        let (folder, parameters, disk) = match scheme {
            "ftp" => (format!("ftp://etl:p%40ss%20word@127.0.0.1:{port}"), String::new(), Some(words[1].to_owned())),
            "ftps" => {
                let authority = format!("?sslrootcert={}/ca.pem", provided("CERTIFICATES")?);
                (format!("ftps://etl:p%40ss%20word@localhost:{port}"), authority, Some(words[1].to_owned()))
            }
            "sftp" => {
                let home = words[1];
                let keys = format!("?key={home}/user&known_hosts={home}/known_hosts");
                (format!("sftp://etl@127.0.0.1:{port}{home}/files"), keys, Some(format!("{home}/files")))
            }
            "s3" => ("s3://towpath:secret-key@bucket".to_owned(), format!("?endpoint=http://127.0.0.1:{port}"), None),
            _ => (format!("hdfs://127.0.0.1:{port}"), String::new(), None),
        };
        let disk = disk.map(|disk| PathBuf::from(disk).join(&name));
        Some(Self { folder: format!("{folder}/{name}"), parameters, port: port.to_owned(), disk })
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}{}", self.folder, self.parameters)
    }
}
