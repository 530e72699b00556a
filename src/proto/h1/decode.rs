//! Reads one response, in whatever pieces it comes.

use http::{Method, StatusCode};

use super::error::{Error, MAX_HEAD};
use super::fields;
use super::framing::{self, Framing};
use super::lines::{self, Lines};
use super::status::{self, StatusLine};
use crate::proto::response::{FieldList, Fields, ParsedHead, ResponseEvent};

/// This limit includes the chunk's extensions.
const MAX_CHUNK_LINE: usize = 16 * 1024;

/// This much of an unfinished head is checked, so that a server which speaks something else, and
/// then waits, fails at once.
const PREVIEW: usize = 32;

#[derive(Debug)]
pub struct Decoder {
    state: DecoderState,
    lines: Lines,
    head_only: bool,
    keep_alive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum DecoderState {
    /// Holds how many bytes the head may take, after any interim responses.
    Head(usize),
    /// Holds how many bytes are still to come, as `ChunkData` does.
    Sized(u64),
    UntilClose,
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    Trailers,
    Done,
}

impl Decoder {
    /// Makes a decoder for the response to a request with this method.
    pub fn new(method: &Method) -> Self {
        let head_only = method == Method::HEAD;
        let state = DecoderState::Head(MAX_HEAD);
        Self { state, lines: Lines::default(), head_only, keep_alive: true }
    }

    pub fn is_done(&self) -> bool {
        self.state == DecoderState::Done
    }

    /// Whether the response has ended, and leaves its connection fit for another request.
    pub fn keeps_alive(&self) -> bool {
        self.is_done() && self.keep_alive
    }

    /// Passes to `emit` the events that the next bytes complete. An error is final.
    pub fn decode<E: From<Error>>(
        &mut self,
        mut input: &[u8],
        emit: &mut impl FnMut(ResponseEvent) -> Result<(), E>,
    ) -> Result<(), E> {
        while !input.is_empty() && !self.is_done() {
            self.state = self.step(&mut input, emit)?;
        }
        // Extra bytes would be mistaken for the next response.
        self.keep_alive &= input.is_empty();
        Ok(())
    }

    /// Tells the decoder that the server has closed the connection.
    pub fn close(&mut self) -> Result<(), Error> {
        self.keep_alive = false;
        match std::mem::replace(&mut self.state, DecoderState::Done) {
            DecoderState::Done | DecoderState::UntilClose => Ok(()),
            _ => Err(Error::Incomplete),
        }
    }

    /// Takes at least a byte of `input`, and returns the next state.
    fn step<E: From<Error>>(
        &mut self,
        input: &mut &[u8],
        emit: &mut impl FnMut(ResponseEvent) -> Result<(), E>,
    ) -> Result<DecoderState, E> {
        let mut data = |wanted: u64| {
            let chunk;
            (chunk, *input) = input.split_at(wanted.min(input.len() as u64) as usize);
            emit(ResponseEvent::Chunk(chunk)).map(|()| wanted - chunk.len() as u64)
        };

        Ok(match self.state {
            DecoderState::Head(limit) => self.head(input, limit, emit)?,
            DecoderState::Sized(left) => match data(left)? {
                0 => DecoderState::Done,
                left => DecoderState::Sized(left),
            },
            DecoderState::UntilClose => data(u64::MAX).map(|_| DecoderState::UntilClose)?,
            DecoderState::ChunkSize => match self.lines.gather(input, MAX_CHUNK_LINE, |_| true) {
                Some(line) => match framing::chunk_size(&line)? {
                    0 => DecoderState::Trailers,
                    size => DecoderState::ChunkData(size),
                },
                None => self.wait(MAX_CHUNK_LINE, Error::Chunk)?,
            },
            DecoderState::ChunkData(left) => match data(left)? {
                0 => DecoderState::ChunkEnd,
                left => DecoderState::ChunkData(left),
            },
            DecoderState::ChunkEnd => match self.lines.gather(input, 2, |_| true).as_deref() {
                Some(b"\r\n") => DecoderState::ChunkSize,
                None if self.lines.held() == b"\r" => DecoderState::ChunkEnd,
                _ => return Err(Error::Chunk.into()),
            },
            DecoderState::Trailers => match self.lines.gather(input, MAX_HEAD, lines::is_blank) {
                Some(text) if lines::is_blank(&text) => DecoderState::Done,
                Some(text) => {
                    fields::parse(&text, |fields| emit(ResponseEvent::Trailers(fields)))??;
                    DecoderState::Done
                }
                None => self.wait(MAX_HEAD, Error::TooLarge)?,
            },
            DecoderState::Done => DecoderState::Done,
        })
    }

    fn head<E: From<Error>>(
        &mut self,
        input: &mut &[u8],
        limit: usize,
        emit: &mut impl FnMut(ResponseEvent) -> Result<(), E>,
    ) -> Result<DecoderState, E> {
        // Most heads come in one read, and need no search for their end.
        let (new, mut usual) = (&input[..input.len().min(limit)], FieldList::new());
        if let Some(Ok((line, rest))) = self.lines.held().is_empty().then(|| status::parse(new)) {
            if let Some(size) = fields::parse_usual(rest, &mut usual) {
                let size = new.len() - rest.len() + size;
                *input = &input[size..];
                return self.begin(line, Fields(&usual), limit - size, emit);
            }
        }
        self.gather_head(input, limit, emit)
    }

    #[cold]
    fn gather_head<E: From<Error>>(
        &mut self,
        input: &mut &[u8],
        limit: usize,
        emit: &mut impl FnMut(ResponseEvent) -> Result<(), E>,
    ) -> Result<DecoderState, E> {
        let Some(text) = self.lines.gather(input, limit, lines::is_blank) else {
            let start = self.lines.held().chunks(PREVIEW).next().unwrap_or_default();
            return match status::parse(start) {
                Err(Error::StatusLine) if !lines::is_blank(start) => Err(Error::StatusLine.into()),
                _ => Ok(self.wait(limit, Error::TooLarge)?),
            };
        };

        if lines::is_blank(&text) {
            return Ok(DecoderState::Head(limit - text.len()));
        }
        let (line, rest) = status::parse(&text)?;
        fields::parse(rest, |fields| self.begin(line, fields, limit - text.len(), emit))?
    }

    /// Acts on a whole head. If it is an interim one, the next may have the bytes that are `left`.
    #[inline(always)]
    fn begin<E: From<Error>>(
        &mut self,
        StatusLine { http_1_0, status, reason }: StatusLine,
        fields: Fields,
        left: usize,
        emit: &mut impl FnMut(ResponseEvent) -> Result<(), E>,
    ) -> Result<DecoderState, E> {
        match status {
            StatusCode::SWITCHING_PROTOCOLS => return Err(Error::Upgrade.into()),
            _ if status.is_informational() => return Ok(DecoderState::Head(left)),
            _ => {}
        }
        let bodiless = matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let (framing, closes) = framing::of(fields, !(self.head_only || bodiless))?;
        let (state, length) = match framing {
            Framing::Length(0) => (DecoderState::Done, Some(0)),
            Framing::Length(length) => (DecoderState::Sized(length), Some(length)),
            Framing::Chunked => (DecoderState::ChunkSize, None),
            Framing::UntilClose => (DecoderState::UntilClose, None),
        };
        self.keep_alive = !http_1_0 && !closes;
        let version = if http_1_0 { "1.0" } else { "1.1" };
        emit(ResponseEvent::Head(ParsedHead { version, status, reason, fields, length }))?;
        Ok(state)
    }

    /// Stays in this state for more lines, unless they have reached `limit`.
    fn wait(&self, limit: usize, error: Error) -> Result<DecoderState, Error> {
        if self.lines.held().len() < limit { Ok(self.state) } else { Err(error) }
    }
}
