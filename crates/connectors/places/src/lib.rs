//! The places that files are in: a disk, or an FTP, SFTP, S3 or HDFS server. Formats know only local files, so a
//! server's are copied to a temporary folder to be read, and from one once they are written.

mod address;
pub mod disk;
mod ftp;
mod hdfs;
mod mirror;
mod remote;
mod s3;
mod sftp;
mod site;

pub use address::Address;
pub use remote::{Entry, Stamp};
pub use site::{Expecting, Site};
