//! Buffers for the tests of this folder.

use bytes::Bytes;

use super::Buffer;

pub const SIZE: usize = 64 * 1024;

pub fn body(size: usize) -> Buffer<u8> {
    let mut buffer = Buffer::default();
    buffer.reserve_among(size, size).unwrap();
    buffer
}

pub fn frozen(size: usize) -> Bytes {
    Buffer::try_from(vec![1; size]).unwrap().freeze()
}
