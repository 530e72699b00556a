//! Clients that use up what a worker shares: its connections, runners, detached jobs, memory and time.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::check::Tally;

/// Makes trouble for about a second in four, at least once and until `is_over`.
pub async fn run(port: u16, tally: &RefCell<Tally>, is_over: impl Fn() -> bool) -> Result<()> {
    loop {
        let hanging = try_join_all((0..20).map(|_| ask(port, "hang", 100, r#""sent":false"#)));
        let hoarding = try_join_all((0..10).map(|_| ask(port, "hoard", 15, r#""overloaded""#)));
        let purging = try_join_all((0..50).map(|_| purge(port, 20, tally)));
        let computing = try_join_all(["time", "memory", "stack"].map(|kind| compute(port, kind)));
        let (unsent, overloaded, ..) = tokio::try_join!(hanging, hoarding, purging, computing)?;
        tally.borrow_mut().unsent += unsent.iter().sum::<u64>();
        tally.borrow_mut().overloaded += overloaded.iter().sum::<u64>();

        for _ in 0..30 {
            if is_over() {
                return Ok(());
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Asks for a list of `tasks`, reads nothing for a while, and then counts a `mark` in the answer.
async fn ask(port: u16, location: &str, tasks: usize, mark: &str) -> Result<u64> {
    let ids = Vec::from_iter((0..tasks).map(|id| id.to_string())).join(",");
    let answer = get(port, &format!("/{location}?ids={ids}"), Duration::from_secs(1)).await?;
    if answer.matches(r#""start_ms""#).count() != tasks {
        return Err(format!("/{location} lost a task: {answer:.300}").into());
    }
    Ok(answer.matches(mark).count() as u64)
}

/// Calls every server of an upstream so many `times`. The first hangs, and the other three must answer.
async fn purge(port: u16, times: usize, tally: &RefCell<Tally>) -> Result<()> {
    for _ in 0..times {
        let answer = get(port, "/purge", Duration::ZERO).await?;
        if !answer.contains(r#""succeeded":3"#) {
            return Err(format!("a purge missed a healthy server: {answer}").into());
        }
        tally.borrow_mut().purges += 1;
    }
    Ok(())
}

/// Starts a program that never ends, and leaves. Then starts it again, and waits until it is stopped.
async fn compute(port: u16, kind: &str) -> Result<()> {
    let uri = format!("/endless?kind={kind}");
    let _ = timeout(Duration::from_millis(20), get(port, &uri, Duration::ZERO)).await;
    let answer = get(port, &uri, Duration::ZERO).await?;
    let is_stopped = answer.contains(r#""code":"program""#);
    if is_stopped { Ok(()) } else { Err(format!("{uri} was not stopped: {answer:.300}").into()) }
}

/// Returns the whole answer, of which it reads nothing during the `pause`.
async fn get(port: u16, uri: &str, pause: Duration) -> Result<String> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    stream.write_all(format!("GET {uri} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    sleep(pause).await;

    let mut answer = String::new();
    stream.read_to_string(&mut answer).await?;
    Ok(answer)
}
