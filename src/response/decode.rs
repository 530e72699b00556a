//! Undoes a body's content coding. A body is decoded only once it is whole, when that work can pause.

use std::cell::RefCell;

use zlib_rs::{Inflate, InflateError, InflateFlush, Status};

use super::collector::BodyCollector;
use super::failure::{Cause, Failure};
use super::message::Body;
use crate::proto::Coding;
use crate::slices;

/// One step reads and writes at most this many bytes. The work can pause between two steps.
const STEP_IN: usize = 4 * 1024;
const STEP_OUT: usize = 64 * 1024;

/// A byte of input counts as this many bytes of work. A step that makes little output counts as more,
/// since it may have been a run of empty blocks, each of which needs new tables.
const INPUT_COST: usize = 12;
const EMPTY_COST: usize = 64;

/// Starting a decoder counts as this many bytes of work.
const START_COST: usize = 4 * 1024;

thread_local! {
    static OUTPUT: RefCell<Box<[u8]>> = RefCell::new(vec![0; STEP_OUT].into());
}

pub async fn decode(coding: Coding, coded: &[u8], mut out: BodyCollector) -> Result<Body, Failure> {
    let mut rest = inflate(coding, coded, &mut out).await?;
    while !rest.is_empty() {
        // Only gzip allows one stream to follow another.
        if matches!(coding, Coding::Deflate) {
            return Err(Failure::new(Cause::Protocol, "bytes after the deflate stream"));
        }
        rest = inflate(coding, rest, &mut out).await?;
    }
    Ok(Body::Full(out.finish()))
}

/// Decodes the first stream in `coded`, and returns what follows it.
async fn inflate<'a>(
    coding: Coding,
    coded: &'a [u8],
    out: &mut BodyCollector,
) -> Result<&'a [u8], Failure> {
    // As in zlib, adding 16 to the window's bits asks for the header of gzip.
    let mut decoder = Inflate::new(true, if let Coding::Gzip = coding { 15 + 16 } else { 15 });
    slices::add(START_COST);
    loop {
        let (start, before) = (decoder.total_in() as usize, decoder.total_out());
        let input = &coded[start..coded.len().min(start + STEP_IN)];

        let status = OUTPUT.with_borrow_mut(|output| {
            let status = decoder.decompress(input, output, InflateFlush::NoFlush);
            let reason = |error: InflateError| decoder.error_message().unwrap_or(error.as_str());
            let status = status.map_err(|error| Failure::new(Cause::Protocol, reason(error)))?;
            out.push(&output[..(decoder.total_out() - before) as usize]).map(|()| status)
        })?;

        let end = decoder.total_in() as usize;
        let (read, made) = (end - start, (decoder.total_out() - before) as usize);
        slices::spend(made + read * if made < read / 2 { EMPTY_COST } else { INPUT_COST }).await;
        match status {
            Status::StreamEnd => return Ok(&coded[end..]),
            _ if read + made == 0 => {
                return Err(Failure::new(Cause::Protocol, "unexpected end of file"));
            }
            _ => {}
        }
    }
}
