//! The same answers over HTTP/2, and to a gRPC call as its one message.

use std::error::Error;
use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Response};
use tokio::net::TcpStream;

use crate::answer;
use crate::behaviour::{Behaviour, Fault, HTTP2_CONNECTIONS, happens};

const GRPC: &str = "application/grpc";

/// A faulty server also allows few streams, refuses some and sends GOAWAY, none of which may show.
pub async fn serve(stream: TcpStream, port: u16, behaviour: Behaviour) -> Result<(), h2::Error> {
    HTTP2_CONNECTIONS.fetch_add(1, Relaxed);
    let mut connection = Builder::new()
        .max_concurrent_streams(if behaviour.fault_one_in.is_some() { 8 } else { 1000 })
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None)
        .handshake(stream)
        .await?;

    while let Some((request, mut respond)) = connection.accept().await.transpose()? {
        if happens(behaviour.fault_one_in) {
            connection.graceful_shutdown();
        }
        if happens(behaviour.fault_one_in) {
            respond.send_reset(Reason::REFUSED_STREAM);
        } else {
            tokio::spawn(exchange(request, respond, port, behaviour));
        }
    }
    Ok(())
}

async fn exchange(
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    port: u16,
    behaviour: Behaviour,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let ((head, mut upload), mut sent) = (request.into_parts(), Vec::new());
    while let Some(piece) = upload.data().await.transpose()? {
        upload.flow_control().release_capacity(piece.len())?;
        sent.extend_from_slice(&piece);
    }
    behaviour.take_time().await;

    let is_grpc = head.headers.get(CONTENT_TYPE).is_some_and(|it| it == GRPC);
    let (mut body, message) = (Vec::new(), &sent[if is_grpc { 5 } else { 0 }..]);
    answer::body(&mut body, head.uri.path(), message, port, behaviour.body_bytes)?;
    let mut response = Response::builder();
    if is_grpc {
        body = [&[0], &u32::try_from(body.len())?.to_be_bytes()[..], &body].concat();
        response = response.header(CONTENT_TYPE, GRPC);
    } else {
        response = response.header(CONTENT_TYPE, "application/json");
        response = response.header("server", "fleet").header("content-length", body.len());
    }

    let fault = behaviour.fault();
    let mut out = respond.send_response(response.body(())?, false)?;
    if let Some(fault) = fault {
        body.truncate(fastrand::usize(..body.len()));
        out.send_data(body.into(), false)?;
        match fault {
            Fault::Stall => drop(poll_fn(|cx| out.poll_reset(cx)).await),
            Fault::Break => tokio::task::yield_now().await,
        }
        out.send_reset(Reason::INTERNAL_ERROR);
        return Ok(());
    }

    out.send_data(body.into(), !is_grpc)?;
    if is_grpc {
        out.send_trailers(HeaderMap::from_iter([("grpc-status".parse()?, HeaderValue::from(0))]))?;
    }
    Ok(())
}
