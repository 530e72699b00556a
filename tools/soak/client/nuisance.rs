//! Clients that use up what a worker shares: its connections and runners, and its memory.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::Result;
use crate::check::Tally;

/// Makes trouble for about a second in four, at least once and until `is_over`.
pub async fn run(port: u16, tally: &RefCell<Tally>, is_over: impl Fn() -> bool) -> Result<()> {
    loop {
        let hanging = try_join_all((0..20).map(|_| ask(port, "hang", 100, r#""sent":false"#)));
        let hoarding = try_join_all((0..10).map(|_| ask(port, "hoard", 15, r#""overloaded""#)));
        let (unsent, overloaded) = tokio::try_join!(hanging, hoarding)?;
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
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    stream.write_all(format!("GET /{location}?ids={ids} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    sleep(Duration::from_secs(1)).await;

    let mut answer = String::new();
    stream.read_to_string(&mut answer).await?;
    if answer.matches(r#""start_ms""#).count() != tasks {
        return Err(format!("/{location} lost a task: {answer:.300}").into());
    }
    Ok(answer.matches(mark).count() as u64)
}
