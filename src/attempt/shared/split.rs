//! `split=`: cuts the response to a chunk into a response for each item.

use bytes::Bytes;
use foldhash::HashMap;
use http::StatusCode;

use crate::attempt::context::JobContext;
use crate::attempt::state::Attempt;
use crate::attempt::values::Subject;
use crate::json::Minifier;
use crate::location::Call;
use crate::memory::Buffer;
use crate::program::{Document, Error, Input, Members};
use crate::request::list::Item;
use crate::response::{Body, Cause, Failure, Response};
use crate::slices;

/// Looking at one member counts as this many bytes of work.
const MEMBER_COST: usize = 64;

/// All that the program needs from the job which began the attempt, since that may end first.
pub(super) struct Splitter {
    call: &'static Call,
    variables: Vec<Input>,
    chunk: Item,
    label: &'static str,
}

pub(super) struct Items {
    /// The head that each item has.
    template: Box<Response>,
    /// The body of each item that is not absent.
    bodies: Vec<Option<Bytes>>,
}

impl Splitter {
    pub fn new(leader: &Attempt, call: &'static Call, chunk: Item) -> Self {
        let variables =
            leader.job.arguments(call, Subject { item: Some(&chunk), ..Subject::default() });
        Self { call, variables, chunk, label: &leader.handling.label }
    }

    pub async fn split(self, job: &JobContext, response: &Response) -> Result<Items, Failure> {
        if response.body_error.is_some() {
            return Err(Failure::new(Cause::Protocol, "the body did not arrive whole"));
        }
        let names = Vec::from_iter(self.chunk.value().members().map(|it| match it.is_json() {
            true => Minifier::whole(it.bytes),
            false => it.bytes.into(),
        }));
        let mut found = HashMap::from_iter(names.iter().map(|name| (&name[..], None)));

        // A server that has none of the items may send no body.
        if !response.body.is_empty() {
            let input = Input::Document(Document::new(response.body.to_bytes()));
            let Members { text, ends } =
                match job.run_with(self.call, input, self.variables, Some(self.label)).await {
                    Ok(Some(members)) => members,
                    Ok(None) => {
                        return Err(Failure::new(
                            Cause::Protocol,
                            "the value of split= is not an object",
                        ));
                    }
                    Err(Error::Failed(_)) => {
                        return Err(Failure::new(Cause::Protocol, "the program of split= failed"));
                    }
                    Err(error) => return Err(error.into()),
                };
            let (text, mut start) = (Buffer::try_from(text)?.freeze(), 0);
            for [middle, end] in ends {
                if let Some(body) = found.get_mut(&text[start..middle]) {
                    *body = Some(text.slice(middle..end));
                }
                start = end;
                slices::spend(MEMBER_COST).await;
            }
        }

        let bodies = names.iter().map(|name| found[&name[..]].clone()).collect();
        Ok(Items { template: response.with_json_body(Body::default()).into(), bodies })
    }
}

impl Items {
    pub fn response(&self, position: usize) -> Box<Response> {
        let mut response = self.template.clone();
        response.is_item = true;
        let (status, body) = match &self.bodies[position] {
            Some(body) => (StatusCode::OK, body.clone()),
            None => (StatusCode::NOT_FOUND, Bytes::new()),
        };
        response.head.status = status;
        response.head.reason = status.canonical_reason().unwrap_or_default().as_bytes().into();
        response.json_range = Some(0..body.len()).filter(|all| !all.is_empty()).into();
        response.body = body.into();
        response
    }
}
