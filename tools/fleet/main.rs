//! Many small servers in one process, for the demo, the benchmark and the soak. Each speaks
//! HTTP/1.1, and by prior knowledge HTTP/2 and gRPC.
//!
//! Each answers any request with JSON that names its port and the request, so that a client can
//! tell whose answer it holds. `GET /stats` on any port says what all of them have done.

mod answer;
mod behaviour;
mod http2;
mod server;

use std::error::Error;
use std::io;
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::time::Duration;

use pico_args::Arguments;
use tokio::net::TcpSocket;
use tokio::task::JoinSet;

use behaviour::Behaviour;

const USAGE: &str = "\
usage: fleet --port FIRST [OPTION]...
  --count N         servers, on consecutive ports of 127.0.0.1 (1)
  --delay-ms MS     wait before each answer (0)
  --body-bytes N    fill each body to this size (0)
  --slow-one-in N   1 answer in N waits for --slow-ms instead (never)
  --slow-ms MS      (200)
  --fault-one-in N  1 answer in N stalls, is reset or is cut short (never)";

/// One fan-out may open thousands of connections before the first is accepted.
const BACKLOG: u32 = 4096;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run(Arguments::from_env()).await else { return ExitCode::SUCCESS };
    eprintln!("fleet: {error}");
    if !error.is::<io::Error>() {
        eprintln!("{USAGE}");
    }
    ExitCode::FAILURE
}

async fn run(mut args: Arguments) -> Result<(), Box<dyn Error>> {
    let first: u16 = args.value_from_str("--port")?;
    let count: u16 = args.opt_value_from_str("--count")?.unwrap_or(1);
    let behaviour = Behaviour {
        delay: Duration::from_millis(args.opt_value_from_str("--delay-ms")?.unwrap_or(0)),
        body_bytes: args.opt_value_from_str("--body-bytes")?.unwrap_or(0),
        slow_one_in: args.opt_value_from_str("--slow-one-in")?,
        slow_delay: Duration::from_millis(args.opt_value_from_str("--slow-ms")?.unwrap_or(200)),
        fault_one_in: args.opt_value_from_str("--fault-one-in")?,
    };
    if let Some(unknown) = args.finish().first() {
        return Err(format!("unknown argument {unknown:?}").into());
    }

    let mut servers = JoinSet::new();
    for offset in 0..count {
        let port = first.checked_add(offset).ok_or("there are no ports past 65535")?;
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket
            .bind((Ipv4Addr::LOCALHOST, port).into())
            .map_err(|error| io::Error::other(format!("port {port}: {error}")))?;
        servers.spawn(server::accept(socket.listen(BACKLOG)?, port, behaviour));
    }
    println!("ready");

    while let Some(ended) = servers.join_next().await {
        ended??;
    }
    Ok(())
}
