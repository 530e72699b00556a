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

pub enum Content {
    AsSent(Collector),
    /// With whether any byte has come: the answer to HEAD has the header and no body.
    Gzip(Box<MultiGzDecoder<Collector>>, bool),
    Deflate(Box<Inflater>),
    /// With the coding's name. Only an empty body can be read.
    Unknown(Box<str>),
}

/// flate2's writer for this format takes a stream that is cut short for a whole one.
pub struct Inflater {
    state: Decompress,
    ended: bool,
    out: Collector,
}

impl Content {
    pub fn new(head: &ParsedHead, options: &Options) -> Result<Self, Failure> {
        let codings: Vec<_> = (head.fields.iter().filter(|header| header.is("content-encoding")))
            .flat_map(Header::elements)
            .filter(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"))
            .map(|coding| String::from_utf8_lossy(coding).to_ascii_lowercase())
            .collect();
        let mut out = Collector::new(options);

        // A range is one of the coded bytes, and cannot be decoded alone.
        let whole = head.status != StatusCode::PARTIAL_CONTENT;
        Ok(match (&*codings.join(", "), options.body) {
            ("gzip" | "x-gzip", KeepBody::Decoded) => Self::gzip(out),
            ("gzip" | "x-gzip", KeepBody::Relayed) if whole => Self::gzip(out),
            ("deflate", KeepBody::Decoded) => {
                Self::Deflate(Inflater { state: Decompress::new(true), ended: false, out }.into())
            }
            (other, KeepBody::Decoded) if !other.is_empty() => Self::Unknown(other.into()),
            _ => {
                out.expect(head.length.unwrap_or(0))?;
                Self::AsSent(out)
            }
        })
    }

    fn gzip(out: Collector) -> Self {
        Self::Gzip(MultiGzDecoder::new(out).into(), false)
    }

    pub fn is_decoded(&self) -> bool {
        matches!(self, Self::Gzip(..) | Self::Deflate(_))
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        match self {
            Self::AsSent(collector) => collector.push(bytes),
            Self::Gzip(decoder, fed) => {
                *fed = true;
                decoder.write_all(bytes).map_err(corrupt)
            }
            Self::Deflate(inflater) => inflater.push(bytes).map_err(corrupt),
            Self::Unknown(coding) => Err(Error::Coding(coding.clone()).into()),
        }
    }

    pub fn finish(self) -> Result<Body, Failure> {
        Ok(match self {
            Self::AsSent(collector) => collector.finish(),
            Self::Gzip(decoder, true) => decoder.finish().map_err(corrupt)?.finish(),
            Self::Deflate(inflater) if inflater.ended => inflater.out.finish(),
            Self::Deflate(inflater) if inflater.state.total_in() > 0 => {
                return Err(corrupt(ErrorKind::UnexpectedEof.into()));
            }
            _ => Body::default(),
        })
    }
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

/// An error of a decoder, or of the collector behind it.
fn corrupt(error: io::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| Error::Decoding(error).into())
}
