//! Reads one response, in whatever pieces it comes.

use http::{Method, StatusCode};

use super::error::{Error, MAX_HEAD};
use super::framing::{self, Framing};
use super::lines::{self, Lines};
use super::{fields, status};
use crate::proto::event::{Event, ParsedHead};
use crate::proto::headers::Header;

/// With its extensions.
const MAX_CHUNK_LINE: usize = 16 * 1024;

/// This much of an unfinished head is checked, so that a server which speaks something else, and
/// then waits, fails at once.
const PREVIEW: usize = 32;

#[derive(Debug)]
pub struct Decoder {
    state: State,
    lines: Lines,
    head_only: bool,
    keep_alive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// With the bytes that interim responses have left for it.
    Head(usize),
    /// With the bytes still to come, here and in `ChunkData`.
    Sized(u64),
    UntilClose,
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    Trailers,
    Done,
}

impl Decoder {
    /// For the response to a request with this method.
    pub fn new(method: &Method) -> Self {
        let head_only = method == Method::HEAD;
        Self { state: State::Head(MAX_HEAD), lines: Lines::default(), head_only, keep_alive: true }
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Whether the response has ended, and leaves its connection fit for another request.
    pub fn keeps_alive(&self) -> bool {
        self.is_done() && self.keep_alive
    }

    /// Passes to `emit` the events that the next bytes complete. An error is final.
    pub fn decode<E: From<Error>>(
        &mut self,
        mut input: &[u8],
        emit: &mut impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        while !input.is_empty() && !self.is_done() {
            self.state = self.step(&mut input, emit)?;
            if self.is_done() {
                emit(Event::End)?;
            }
        }
        // Bytes that nobody asked for would pass for the next response.
        self.keep_alive &= input.is_empty();
        Ok(())
    }

    /// The server has closed the connection.
    pub fn close<E: From<Error>>(
        &mut self,
        emit: &mut impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        self.keep_alive = false;
        match std::mem::replace(&mut self.state, State::Done) {
            State::Done => Ok(()),
            State::UntilClose => emit(Event::End),
            _ => Err(Error::Incomplete.into()),
        }
    }

    /// Takes at least a byte of `input`, and returns the next state.
    fn step<E: From<Error>>(
        &mut self,
        input: &mut &[u8],
        emit: &mut impl FnMut(Event) -> Result<(), E>,
    ) -> Result<State, E> {
        let mut data = |wanted: u64| {
            let chunk;
            (chunk, *input) = input.split_at(wanted.min(input.len() as u64) as usize);
            emit(Event::Chunk(chunk)).map(|()| wanted - chunk.len() as u64)
        };

        Ok(match self.state {
            State::Head(limit) => self.head(input, limit, emit)?,
            State::Sized(left) => match data(left)? {
                0 => State::Done,
                left => State::Sized(left),
            },
            State::UntilClose => data(u64::MAX).map(|_| State::UntilClose)?,
            State::ChunkSize => match self.lines.gather(input, MAX_CHUNK_LINE, |_| true) {
                Some(line) => match framing::chunk_size(&line)? {
                    0 => State::Trailers,
                    size => State::ChunkData(size),
                },
                None => self.wait(MAX_CHUNK_LINE, Error::Chunk)?,
            },
            State::ChunkData(left) => match data(left)? {
                0 => State::ChunkEnd,
                left => State::ChunkData(left),
            },
            State::ChunkEnd => match self.lines.gather(input, 2, |_| true).as_deref() {
                Some(b"\r\n") => State::ChunkSize,
                None if self.lines.held() == b"\r" => State::ChunkEnd,
                _ => return Err(Error::Chunk.into()),
            },
            State::Trailers => match self.lines.gather(input, MAX_HEAD, lines::is_blank) {
                Some(text) if lines::is_blank(&text) => State::Done,
                Some(text) => {
                    fields::parse(&text, |fields| emit(Event::Trailers(fields)))??;
                    State::Done
                }
                None => self.wait(MAX_HEAD, Error::TooLarge)?,
            },
            State::Done => State::Done,
        })
    }

    fn head<E: From<Error>>(
        &mut self,
        input: &mut &[u8],
        limit: usize,
        emit: &mut impl FnMut(Event) -> Result<(), E>,
    ) -> Result<State, E> {
        let Some(text) = self.lines.gather(input, limit, lines::is_blank) else {
            let start = self.lines.held().chunks(PREVIEW).next().unwrap_or_default();
            return match status::parse(start) {
                Err(Error::StatusLine) if !lines::is_blank(start) => Err(Error::StatusLine.into()),
                _ => Ok(self.wait(limit, Error::TooLarge)?),
            };
        };

        let next_head = State::Head(limit - text.len());
        if lines::is_blank(&text) {
            return Ok(next_head);
        }

        let (line, rest) = status::parse(&text)?;
        let (status, reason) = (line.status, line.reason);
        fields::parse(rest, |fields| match status {
            StatusCode::SWITCHING_PROTOCOLS => Err(Error::Upgrade.into()),
            _ if status.is_informational() => Ok(next_head),
            _ => {
                let bodiless = matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
                let (state, length) = match framing::of(fields, !(self.head_only || bodiless))? {
                    Framing::Length(0) => (State::Done, Some(0)),
                    Framing::Length(length) => (State::Sized(length), Some(length)),
                    Framing::Chunked => (State::ChunkSize, None),
                    Framing::UntilClose => (State::UntilClose, None),
                };
                self.keep_alive = !line.http_1_0 && !fields.iter().any(Header::closes);
                let version = if line.http_1_0 { "1.0" } else { "1.1" };
                emit(Event::Head(ParsedHead { version, status, reason, fields, length }))
                    .map(|()| state)
            }
        })?
    }

    /// Stays in this state for more lines, unless they have reached `limit`.
    fn wait(&self, limit: usize, error: Error) -> Result<State, Error> {
        if self.lines.held().len() < limit { Ok(self.state) } else { Err(error) }
    }
}
