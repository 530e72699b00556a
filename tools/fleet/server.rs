//! One server: reads requests, and answers them well, late or badly.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::answer::{self, Request};
use crate::behaviour::{Behaviour, Fault, stats};
use crate::http2;

pub async fn accept(listener: TcpListener, port: u16, behaviour: Behaviour) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        // A client that goes away ends its own connection and nothing else.
        tokio::spawn(serve(stream, port, behaviour));
    }
}

async fn serve(mut stream: TcpStream, port: u16, behaviour: Behaviour) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut start = [0; 3];
    stream.peek(&mut start).await?;
    if start == *b"PRI" {
        return http2::serve(stream, port, behaviour).await.map_err(io::Error::other);
    }

    let mut input = Vec::with_capacity(1024);
    let mut body = Vec::new();
    let mut output = Vec::new();

    loop {
        let Some(request) = Request::parse(&input)? else {
            if stream.read_buf(&mut input).await? == 0 {
                return Ok(());
            }
            continue;
        };

        if request.target == "/stats" {
            answer::response(&mut output, &request, stats().as_bytes())?;
        } else {
            behaviour.take_time().await;
            answer::body(&mut body, request.target, request.body, port, behaviour.body_bytes)?;
            answer::response(&mut output, &request, &body)?;
            if let Some(fault) = behaviour.fault() {
                return misbehave(stream, &output, fault).await;
            }
        }

        stream.write_all(&output).await?;
        if request.last {
            return Ok(());
        }
        input.drain(..request.length);
    }
}

/// Sends none or part of the response, and then stalls, resets or closes.
async fn misbehave(mut stream: TcpStream, response: &[u8], fault: Fault) -> io::Result<()> {
    let sent = if fastrand::bool() { 0 } else { fastrand::usize(..response.len()) };
    stream.write_all(&response[..sent]).await?;

    match fault {
        Fault::Stall => tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop),
        Fault::Break if fastrand::bool() => stream.set_zero_linger(),
        Fault::Break => Ok(()),
    }
}
