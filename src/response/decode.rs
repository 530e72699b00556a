//! Undoes a body's content coding. A body is decoded only once it is whole, when that work can pause.

use std::io::{self, ErrorKind, Write};

use flate2::write::MultiGzDecoder;
use flate2::{Decompress, FlushDecompress, Status};

use super::collector::BodyCollector;
use super::failure::{Cause, Failure};
use super::message::Body;
use crate::proto::Coding;
use crate::slices;

/// This much input is decoded between two chances to pause. It can grow a thousandfold.
const STEP: usize = 512;

/// Decodes deflate. flate2's own writer is not used, because it accepts a truncated stream.
struct Inflater {
    state: Decompress,
    ended: bool,
    out: BodyCollector,
}

pub async fn decode(coding: Coding, coded: &[u8], out: BodyCollector) -> Result<Body, Failure> {
    let out = match coding {
        Coding::Gzip => gunzip(coded, out).await,
        Coding::Deflate => inflate(coded, out).await,
    };
    // The error is either the collector's own failure or the decoder's.
    let failure =
        |error: io::Error| error.downcast().unwrap_or_else(|it| Failure::new(Cause::Protocol, it));
    out.map(|out| Body::Full(out.finish())).map_err(failure)
}

/// Returns the work of a step that `made` this many bytes. A step with little output may have
/// been a run of empty blocks or streams, each of which needs new tables.
fn cost(made: usize) -> usize {
    made + if made < STEP / 2 { 64 * STEP } else { 16 * STEP }
}

async fn gunzip(coded: &[u8], out: BodyCollector) -> io::Result<BodyCollector> {
    let mut decoder = MultiGzDecoder::new(out);
    for part in coded.chunks(STEP) {
        let before = decoder.get_ref().size();
        decoder.write_all(part)?;
        slices::spend(cost(decoder.get_ref().size() - before)).await;
    }
    decoder.finish()
}

async fn inflate(coded: &[u8], out: BodyCollector) -> io::Result<BodyCollector> {
    let mut inflater = Inflater { state: Decompress::new(true), ended: false, out };
    for part in coded.chunks(STEP) {
        let before = inflater.out.size();
        inflater.push(part)?;
        slices::spend(cost(inflater.out.size() - before)).await;
    }
    if inflater.ended { Ok(inflater.out) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

impl Inflater {
    fn push(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let mut buffer = [0; 16 * 1024];

        while !self.ended {
            let before = (self.state.total_in(), self.state.total_out());
            let status = self.state.decompress(bytes, &mut buffer, FlushDecompress::None)?;
            let (read, made) =
                (self.state.total_in() - before.0, self.state.total_out() - before.1);

            bytes = &bytes[read as usize..];
            self.out.write_all(&buffer[..made as usize])?;
            self.ended = status == Status::StreamEnd;
            if read + made == 0 {
                break;
            }
        }
        if bytes.is_empty() {
            Ok(())
        } else {
            Err(io::Error::other("bytes after the deflate stream"))
        }
    }
}
