//! Undoes a body's content coding (RFC 9110, section 8.4).

use std::io::{self, ErrorKind, Write};

use flate2::write::MultiGzDecoder;
use flate2::{Decompress, FlushDecompress, Status};
use http::StatusCode;

use super::collector::Collector;
use super::error::Error;
use super::options::{KeepBody, Options};
use crate::engine::{Body, Failure};
use crate::proto::{Header, ParsedHead};
use crate::slices;

/// The input that is decoded between two looks at the work done. It can grow a thousandfold.
const STEP: usize = 512;

#[derive(Clone, Copy)]
pub enum Coding {
    Gzip,
    Deflate,
}

/// A body that is arriving. It is decoded only once it is whole, when that work can pause.
pub enum Content {
    Known(Collector, Option<Coding>),
    /// With the coding's name. Only an empty body can be read.
    Unknown(Box<str>),
}

/// flate2's writer for this format takes a stream that is cut short for a whole one.
struct Inflater {
    state: Decompress,
    ended: bool,
    out: Collector,
}

impl Content {
    pub fn new(head: &ParsedHead, options: &Options) -> Self {
        // A range is one of the coded bytes, and cannot be decoded alone.
        let whole = head.status != StatusCode::PARTIAL_CONTENT;
        let keep = options.keeps(head.status);
        let coding = match (Coding::of(head.fields.iter()), keep) {
            (Ok(coding), KeepBody::Decoded) => coding,
            (Ok(Some(Coding::Gzip)), KeepBody::Relayed) if whole => Some(Coding::Gzip),
            (Err(name), KeepBody::Decoded) => return Self::Unknown(name),
            _ => None,
        };

        let out = if coding.is_some() {
            Collector::coded(options)
        } else {
            Collector::new(options, keep)
        };
        Self::Known(out, coding)
    }

    /// Fails at once if a body of this length could not be taken.
    pub fn expect(&mut self, length: u64) -> Result<(), Failure> {
        if let Self::Known(collector, _) = self { collector.expect(length) } else { Ok(()) }
    }

    pub fn coding(&self) -> Option<Coding> {
        if let Self::Known(_, coding) = self { *coding } else { None }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        match self {
            Self::Known(collector, _) => collector.push(bytes),
            Self::Unknown(coding) => Err(Error::Coding(coding.clone()).into()),
        }
    }

    /// The body as it came.
    pub fn finish(self) -> Body {
        if let Self::Known(collector, _) = self { collector.finish() } else { Body::default() }
    }
}

impl Coding {
    /// What these headers name, or else the name of a coding that cannot be undone.
    pub fn of<'a>(headers: impl Iterator<Item = Header<'a>>) -> Result<Option<Self>, Box<str>> {
        let codings: Vec<_> = (headers.filter(|header| header.is("content-encoding")))
            .flat_map(Header::elements)
            .filter(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"))
            .map(|coding| String::from_utf8_lossy(coding).to_ascii_lowercase())
            .collect();

        match &*codings.join(", ") {
            "" => Ok(None),
            "gzip" | "x-gzip" => Ok(Some(Self::Gzip)),
            "deflate" => Ok(Some(Self::Deflate)),
            other => Err(other.into()),
        }
    }

    pub async fn decode(self, coded: &[u8], out: Collector) -> Result<Body, Failure> {
        let out = match self {
            Self::Gzip => gunzip(coded, out).await,
            Self::Deflate => inflate(coded, out).await,
        };
        // It is an error of the decoder, or of the collector behind it.
        let failure =
            |error: io::Error| error.downcast().unwrap_or_else(|it| Error::Decoding(it).into());
        out.map(Collector::finish).map_err(failure)
    }
}

/// What a step that `made` so much is worth in bytes. One that made next to nothing may have been a run
/// of empty blocks or streams, each of which takes new tables.
fn cost(made: usize) -> usize {
    made + if made < STEP / 2 { 64 * STEP } else { 16 * STEP }
}

async fn gunzip(coded: &[u8], out: Collector) -> io::Result<Collector> {
    let mut decoder = MultiGzDecoder::new(out);
    for part in coded.chunks(STEP) {
        let before = decoder.get_ref().size();
        decoder.write_all(part)?;
        slices::spend(cost(decoder.get_ref().size() - before)).await;
    }
    decoder.finish()
}

async fn inflate(coded: &[u8], out: Collector) -> io::Result<Collector> {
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
        bytes
            .is_empty()
            .then_some(())
            .ok_or_else(|| io::Error::other("bytes after the deflate stream"))
    }
}
