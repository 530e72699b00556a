//! The `jq` format: the value of a program.

use bytes::Bytes;
use futures_util::FutureExt;

use super::answer::{Decision, Format, Needs, Sliced};
use super::output::Output;

/// Holds the program's value, once the job has run the program.
#[derive(Default)]
pub struct Jq(pub Bytes);

impl Format for Jq {
    fn needs(&self) -> Needs {
        Needs { body: true, ..Needs::default() }
    }

    fn can_show(&self, decision: Decision) -> bool {
        decision.status.is_success()
    }

    fn render<'a>(&'a self, _: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        out.share(self.0.clone());
        out.put("\n");
        async {}.boxed_local()
    }
}
