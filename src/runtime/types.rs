//! What both runtimes report.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// The worker exits once its work is done.
    Graceful,
    /// `worker_shutdown_timeout` has expired.
    Overdue,
}

/// The worker's connection slots, or its descriptors if those are fewer.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub free: usize,
    pub total: usize,
}

#[derive(Default)]
pub struct ConnectError {
    pub text: String,
    /// The text for clients, if `text` names an address, a host or a file.
    pub public_text: Option<String>,
    pub is_in_handshake: bool,
    /// Whether this machine failed before the server had any part in it.
    pub is_local: bool,
}
