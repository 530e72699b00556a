//! The soak's clients. They ask for every kind of fan-out in tools/soak/nginx.conf, sometimes leave
//! early, check each answer, and print what they saw as JSON. A wrong answer ends the run.

mod check;
mod nuisance;
mod order;

use std::cell::RefCell;
use std::error::Error;
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use pico_args::Arguments;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use check::Tally;
use order::Order;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Connection = SendRequest<Full<Bytes>>;

const CLIENTS: usize = 100;
/// Far past every deadline in the configuration: an answer this late is not coming.
const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run(Arguments::from_env()).await else { return ExitCode::SUCCESS };
    eprintln!("soak: {error}");
    ExitCode::FAILURE
}

async fn run(mut args: Arguments) -> Result<()> {
    let port = args.value_from_str("--port")?;
    let tasks = args.value_from_str("--tasks")?;

    let tally = RefCell::<Tally>::default();
    let clients = try_join_all((0..CLIENTS).map(|_| client(port, tasks, &tally)));
    tokio::try_join!(clients, nuisance::run(port, &tally, || tally.borrow().tasks >= tasks))?;
    println!("{}", serde_json::to_string(&tally)?);
    Ok(())
}

/// Sends requests until the clients have, between them, checked so many tasks that ended.
async fn client(port: u16, tasks: u64, tally: &RefCell<Tally>) -> Result<()> {
    let mut kept = None;

    while tally.borrow().tasks < tasks {
        let reused = kept.is_some();
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => connect(port).await?,
        };

        let order = Order::random();
        let leaves = fastrand::u8(..20) == 0;
        let patience = if leaves { Duration::from_millis(fastrand::u64(..20)) } else { PATIENCE };
        let blame = |error| format!("/{} {}: {error}", order.location, order.id);

        match timeout(patience, exchange(&mut connection, &order)).await {
            Ok(Ok(Some((status, body)))) => {
                check::answer(&order, status, &body, &mut tally.borrow_mut()).map_err(blame)?;
                kept = (fastrand::u8(..4) > 0).then_some(connection);
            }
            // A reload closes idle connections, and this request may have crossed the close.
            Ok(Ok(None)) if reused => tally.borrow_mut().crossed += 1,
            Ok(Ok(None)) => return Err(blame("closed without an answer".into()).into()),
            Ok(Err(_)) if order.streams() => tally.borrow_mut().cut += 1,
            Ok(Err(error)) => return Err(blame(error).into()),
            Err(_) if leaves => tally.borrow_mut().left += 1,
            Err(_) => return Err(blame("no answer".into()).into()),
        }
    }
    Ok(())
}

async fn connect(port: u16) -> Result<Connection> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    stream.set_nodelay(true)?;
    // Half of the clients end with a reset.
    if fastrand::bool() {
        stream.set_zero_linger()?;
    }
    let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(connection)
}

/// Returns the status and body, or `None` if the connection closed before any answer.
async fn exchange(connection: &mut Connection, order: &Order) -> Result<Option<(u16, Bytes)>> {
    let request = order.request()?;
    let sent = async {
        connection.ready().await?;
        connection.send_request(request).await
    };
    let response = match sent.await {
        Ok(response) => response,
        Err(error) if error.is_parse() => return Err(error.into()),
        Err(_) => return Ok(None),
    };

    if fastrand::u8(..10) == 0 {
        sleep(Duration::from_millis(fastrand::u64(..100))).await;
    }
    let status = response.status().as_u16();
    Ok(Some((status, response.collect().await?.to_bytes())))
}
