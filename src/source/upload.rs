//! The client's body, for a job that reads it rather than passes it on.

use bytes::Bytes;

use super::refusal::Refusal;
use crate::limit::Limit;
use crate::location::{BodyVariable, Location};
use crate::memory::Buffer;
use crate::proto::Coding;
use crate::request::{Part, Payload, Snapshot, Variable};
use crate::response::{self, BodyCollector, Cause};
use crate::slices::{self, SLICE};

/// Gives `$request_body` the whole body, wherever nginx has put it.
pub async fn fill_variable(
    snapshot: &mut Snapshot,
    BodyVariable { index, is_decoded }: BodyVariable,
    location: &Location,
) -> Result<(), Refusal> {
    let (body, limit) = (snapshot.body.clone(), location.settings.max_buffered);
    let without_coding = Snapshot::default();
    let coded_as = if is_decoded { &*snapshot } else { &without_coding };
    let bytes = read(body, coded_as, limit, "request's body").await?;
    snapshot.variables[index] = Variable::body(bytes);
    Ok(())
}

/// Returns the body whole and decoded. A refusal calls it `what`.
pub async fn read(
    body: Payload,
    snapshot: &Snapshot,
    max_buffered: usize,
    what: &'static str,
) -> Result<Bytes, Refusal> {
    let coding = Coding::of(snapshot.codings.iter()).map_err(Refusal::Coding)?;
    let (directive, limit) = match snapshot.max_body {
        Some(limit) if coding.is_some() && limit < max_buffered => ("client_max_body_size", limit),
        _ => ("fanout_max_buffered", max_buffered),
    };
    if body.len() > limit as u64 {
        return Err(Refusal::Large { what, directive, limit });
    }

    if let ([Part::Memory(bytes)], None) = (body.parts(), coding) {
        return Ok(bytes.clone());
    }
    let mut bytes = Buffer::default();
    bytes.reset(body.len() as usize, 0).await?;
    for (part, at) in bytes.chunks_mut(SLICE).zip((0..).step_by(SLICE)) {
        slices::spend(body.read_at(at, part).map_err(Refusal::internal)?).await;
    }
    let Some(coding) = coding.filter(|_| !bytes.is_empty()) else { return Ok(bytes.freeze()) };

    // The future is boxed, so that other jobs do not carry its space.
    let out = BodyCollector::new(limit, Some(&Limit::new(limit)));
    match Box::pin(response::decode(coding, &bytes, out)).await {
        Ok(decoded) => Ok(decoded.to_bytes()),
        Err(failure) => Err(match failure.cause {
            Cause::TooLarge => Refusal::Large { what, directive, limit },
            Cause::Overloaded => Refusal::Overloaded(failure.message().into()),
            _ => Refusal::Decoding(what, failure.message().into()),
        }),
    }
}
