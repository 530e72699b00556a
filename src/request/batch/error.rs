//! What can be wrong with a batch.

use http::Method;

use crate::json;
use crate::memory::Full;
use crate::request::error::quote;

/// How deeply the value of one member, such as `body`, may nest.
pub const MAX_DEPTH: usize = 128;
pub const MAX_HEADERS: usize = 100;
/// The size of a member other than `body`, which is read in one go.
pub const MAX_MEMBER: usize = 512 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("malformed batch: expected a JSON object with one \"requests\" array")]
    NoObject,
    #[error("malformed JSON batch: {0}")]
    Syntax(json::Invalid),
    #[error("malformed JSON batch: requests[{0}]: {1}")]
    ItemSyntax(usize, json::Invalid),
    #[error(transparent)]
    Memory(Full),
    #[error("{count} requests exceed fanout_max_tasks ({limit})")]
    TooMany { count: usize, limit: usize },
    #[error("requests[{index}]: {cause}")]
    Nameless { index: usize, cause: ItemError },
    #[error("requests[{index}] (id {}): {cause}", quote(id))]
    Item { index: usize, id: String, cause: ItemError },
}

#[derive(Debug, thiserror::Error)]
pub enum ItemError {
    #[error("expected a JSON object")]
    NoObject,
    #[error("\"{0}\" is missing")]
    Missing(&'static str),
    #[error("\"{0}\" is given twice")]
    Twice(&'static str),
    #[error("\"if\" is not supported")]
    Condition,
    #[error("\"{0}\" must be {1}")]
    Type(&'static str, &'static str),
    #[error("{} is nested deeper than {MAX_DEPTH} levels", quote(.0))]
    TooDeep(String),
    #[error("\"{0}\" is longer than {MAX_MEMBER} bytes")]
    Long(&'static str),
    #[error(transparent)]
    Memory(#[from] Full),
    #[error("invalid method {}", quote(.0))]
    Method(String),
    #[error("method {0} is not allowed")]
    ForbiddenMethod(Method),
    #[error("invalid header name {}", quote(.0))]
    HeaderName(String),
    #[error("invalid value of header {}", quote(.0))]
    HeaderValue(String),
    #[error("more than {MAX_HEADERS} headers")]
    TooManyHeaders,
    #[error("header \"content-type\" is given twice")]
    TwoTypes,
    #[error("\"body\" is not allowed with method {0}")]
    BodyWith(Method),
    #[error("duplicate id, also in requests[{0}]")]
    DuplicateId(usize),
    #[error(
        "atomicityGroup {} also names requests[{other}], and only groups of one can run",
        quote(name)
    )]
    SharedGroup { name: String, other: usize },
    #[error("the reference to {} needs that id in \"dependsOn\"", quote(.0))]
    Reference(String),
    #[error("dependsOn unknown id {}", quote(.0))]
    UnknownId(String),
    #[error("dependsOn forms a cycle")]
    Cycle,
}
