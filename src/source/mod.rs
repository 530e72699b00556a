//! Where a job's tasks come from: its directives, a batch, or the spool.

mod batch;
mod chunks;
mod claim;
mod directives;
mod persist;
mod preflight;
mod refusal;
mod seam;
mod sets;
mod stored;
mod upload;

pub use batch::BatchSource;
pub use claim::Claim;
pub use directives::DirectiveSource;
pub use persist::store;
pub use preflight::check_requests;
pub use refusal::Refusal;
pub use seam::Source;
pub use sets::read_request;
pub use stored::{StoredRequest, StoredSource, TextCache};
pub use upload::fill_variable;
