//! Reaching a database server: its address, TLS, and a buffered socket.

mod address;
mod tls;
mod wire;

pub use address::{Address, TlsMode};
pub use wire::Wire;
