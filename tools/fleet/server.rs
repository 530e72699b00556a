//! One server: reads requests, and answers them well, late or badly.

use std::io;
use std::num::NonZeroU32;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::answer::{self, Request};

static REQUESTS: AtomicU64 = AtomicU64::new(0);
static STALLED: AtomicU64 = AtomicU64::new(0);
static BROKEN: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct Behaviour {
    pub delay: Duration,
    pub body_bytes: usize,
    pub slow_one_in: Option<NonZeroU32>,
    pub slow_delay: Duration,
    pub fault_one_in: Option<NonZeroU32>,
}

pub async fn accept(listener: TcpListener, port: u16, behaviour: Behaviour) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        // A client that goes away ends its own connection and nothing else.
        tokio::spawn(serve(stream, port, behaviour));
    }
}

async fn serve(mut stream: TcpStream, port: u16, behaviour: Behaviour) -> io::Result<()> {
    stream.set_nodelay(true)?;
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
            REQUESTS.fetch_add(1, Relaxed);
            let slow = happens(behaviour.slow_one_in);
            let delay = if slow { behaviour.slow_delay } else { behaviour.delay };
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            answer::body(&mut body, &request, port, behaviour.body_bytes)?;
            answer::response(&mut output, &request, &body)?;
            if happens(behaviour.fault_one_in) {
                return misbehave(stream, &output).await;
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
async fn misbehave(mut stream: TcpStream, response: &[u8]) -> io::Result<()> {
    let sent = if fastrand::bool() { 0 } else { fastrand::usize(..response.len()) };
    stream.write_all(&response[..sent]).await?;

    if fastrand::u8(..3) == 0 {
        STALLED.fetch_add(1, Relaxed);
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    } else {
        BROKEN.fetch_add(1, Relaxed);
        if fastrand::bool() {
            stream.set_zero_linger()?;
        }
    }
    Ok(())
}

fn happens(one_in: Option<NonZeroU32>) -> bool {
    one_in.is_some_and(|n| fastrand::u32(..n.get()) == 0)
}

fn stats() -> String {
    let [requests, stalled, broken] = [&REQUESTS, &STALLED, &BROKEN].map(|n| n.load(Relaxed));
    format!(r#"{{"requests":{requests},"stalled":{stalled},"broken":{broken}}}"#)
}
