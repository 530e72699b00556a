//! An open connection to a server.

use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Waker};

use hyper::rt::{Read, ReadBuf};

use super::pool::Reusable;
use super::room::Seat;

pub(super) struct Connection<S> {
    pub stream: S,
    pub seat: Seat,
}

impl<S: Read + Unpin> Reusable for Connection<S> {
    /// Not if anything has arrived, be it only the end of the stream.
    fn is_reusable(&mut self, waker: &Waker) -> bool {
        let mut space = [MaybeUninit::uninit()];
        let mut byte = ReadBuf::uninit(&mut space);
        let cx = &mut Context::from_waker(waker);
        Pin::new(&mut self.stream).poll_read(cx, byte.unfilled()).is_pending()
    }
}
