//! Why `nginx -t` fails. Each error quotes the value at fault.

use crate::nginx::conf::Position;
use crate::program::{CompileError, TextPosition};
use crate::request::PrefixError;
use crate::upstream::HostError;
use crate::{nginx, request};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} in {1}")]
    At(Box<Error>, Position),
    #[error("\"{0}\": {1}")]
    Directive(String, Box<Error>),
    #[error(transparent)]
    Nginx(#[from] nginx::Error),
    #[error(transparent)]
    NoMemory(#[from] nginx::NoMemory),
    #[error(transparent)]
    ClientRequest(#[from] request::Error),
    #[error(transparent)]
    Prefix(#[from] PrefixError),
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Program(#[from] CompileError),
    #[error(transparent)]
    System(#[from] std::io::Error),
    #[error("file \"{0}\": {1}")]
    File(String, Box<Error>),
    #[error("{0} at {1}")]
    InProgram(Box<Error>, TextPosition),

    #[error("no http block")]
    NoHttp,
    #[error("invalid value \"{text}\": it must be {expected}")]
    Value { text: String, expected: String },
    #[error("invalid parameter \"{0}\"")]
    Parameter(String),
    #[error("duplicate \"{0}\"")]
    Duplicate(String),
    #[error("header \"{0}\" is set by the module")]
    ReservedHeader(String),
    #[error("no \"fanout_ssl_certificate_key\" for certificate \"{0}\"")]
    NoKey(String),

    #[error("another directive already makes the content of this location")]
    ContentTaken,
    #[error("another directive replaces the content of this location")]
    ContentReplaced,
    #[error(
        "fanout_admin, fanout_job, fanout_batch, fanout_compute and fanout_metrics must each be alone in their location"
    )]
    NotAlone,
    #[error("\"{0}\" needs \"name=\" beside other tasks")]
    Nameless(String),
    #[error("duplicate task name \"{0}\"")]
    DuplicateTask(String),
    #[error("unknown task \"{0}\"")]
    UnknownTask(String),
    #[error("task \"{0}\" is in a cycle of \"after=\"")]
    Cycle(String),

    #[error("duplicate variable \"{0}\"")]
    DuplicateVariable(String),
    #[error("unknown \"{0}\" variable")]
    UnknownVariable(String),
    #[error("\"${0}\" must be set above the program that uses it")]
    SetBelow(String),
    #[error("\"${0}\" has no value before the tasks start")]
    SetTooLate(String),
    #[error("\"${variable}\" needs \"after={task}\"")]
    SetTooEarly { variable: String, task: String },
    #[error("\"${0}\" works only in a task's arguments and in programs")]
    SetOutsideTask(String),
    #[error(
        "no task can use the variables of \"fanout_set_header {0} {1}\"; it may need \"after=\""
    )]
    HeaderForNoTask(String, String),
    #[error("the program of \"fanout_format jq\" reads the key \"{0}\", which no task has")]
    UnknownKey(String),
    #[error("\"${0}\" works only in the target and parameters of fanout_map")]
    ItemOutsideMap(String),
    #[error("\"allow=\" needs a target that is one variable, not \"{0}\"")]
    AllowWith(String),
    #[error("target \"{0}\" needs \"allow=\", or must start with http:// or https://")]
    NoAllow(String),

    #[error("\"fanout_require 0\" with \"fanout_stragglers {0}\" would send nothing")]
    NothingSent(&'static str),
    #[error("\"fanout_require {0}\" cannot be met by {1} required task(s)")]
    TooFewTasks(usize, usize),
    #[error("\"fanout_retries\" needs a number, except under \"fanout_stragglers persist\"")]
    NoRetryCount,
    #[error("\"{0}\" does nothing for a fan-out: {1}")]
    Ignored(String, String),
    #[error("\"fanout_pass_header {0}\" would give a joined answer the header of one part")]
    Validator(String),
    #[error("\"fanout_format {0}\" cannot be used with \"{1}\"")]
    FormatWith(&'static str, &'static str),
    #[error("\"{0}\" needs {1}")]
    ParameterNeeds(&'static str, &'static str),
    #[error("\"{0}\" cannot be used with {1}")]
    ParameterWith(&'static str, &'static str),
    #[error("\"fanout_batch\" cannot be used with \"{0}\"")]
    BatchWith(&'static str),
    #[error(
        "\"fanout_format raw\" needs a task that is not \"hidden\" and that no other waits for"
    )]
    AllHidden,
    #[error("\"fanout_agree\" needs a task that has a vote, which an \"optional\" one has not")]
    NoVoter,
    #[error("gRPC target \"{0}\" cannot be used with \"{1}\"")]
    GrpcWith(String, String),
    #[error("\"fanout_buffering off\" cannot be used where the body of \"{0}\" is read")]
    ReadsStream(String),
    #[error("\"{0}\" needs \"fanout_spool\"")]
    NoSpool(&'static str),
    #[error("\"fanout_stragglers persist\" cannot be used with \"after={0}\"")]
    PersistAfter(String),
    #[error("\"fanout_every\" needs fanout_task, fanout_each or fanout_map in its location")]
    NothingToRepeat,
    #[error("\"fanout_every\" has no client, so it cannot be used with \"{0}\"")]
    NoClient(String),
    #[error("\"fanout_every\" needs a URI in target \"{0}\"")]
    NoUri(String),
    #[error("\"fanout_batch\" cannot call the gRPC server \"{0}\"")]
    BatchGrpc(String),
    #[error("\"fanout_admin\" needs a location with a prefix, not \"{0}\"")]
    NoPrefix(String),
    #[error(
        "upstream \"{0}\" has \"{1}\", which only fanout_each or a task with \"hash=\" can use"
    )]
    Balancer(String, String),
}

impl Error {
    /// Adds a directive's position to the error, unless the error already has one.
    pub fn at(self, position: &Position) -> Self {
        if let Self::At(..) = self { self } else { Self::At(self.into(), position.clone()) }
    }
}
