//! What a job knows of the request that started it.

use std::time::Duration;

use http::Method;

use super::payload::Payload;
use super::value::Variable;
use crate::proto::Headers;

/// An owned copy, so a job can outlive its request or have none.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// `Slot::Variable` is an index into this list.
    pub variables: Vec<Variable>,
    /// The URI includes its query, and is escaped as a client would send it.
    pub uri: Vec<u8>,
    /// How many fan-outs the request has passed through.
    pub depth: usize,
    /// Whether it is a subrequest of which only the status is read, as that of `auth_request` is.
    pub is_check: bool,

    // These three are only for a job with gRPC targets.
    /// Whether the request is a gRPC call itself.
    pub is_grpc: bool,
    /// Whether its answer goes to a gRPC client, which that of a subrequest does not.
    pub wants_grpc: bool,
    /// What is left of its `grpc-timeout`.
    pub timeout: Option<Duration>,

    // The rest is copied only for a job that reads it or passes it on.
    pub method: Method,
    pub headers: Headers,
    pub body: Payload,
    /// The body's `Content-Encoding` lines.
    pub codings: Headers,
    /// The value of `client_max_body_size`. nginx applies it only to the compressed body.
    pub max_body: Option<usize>,
    /// What the client calls this server, with any port.
    pub host: Vec<u8>,
    pub remote_address: Vec<u8>,
}
