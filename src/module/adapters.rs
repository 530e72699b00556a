//! Implements the crate's traits for nginx's responder, upstreams and resolver.

use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::job::{self, Sink};
use crate::nginx::body::StreamedBody;
use crate::nginx::resolver::NginxResolver;
use crate::nginx::response::Responder;
use crate::nginx::upstream::UpstreamBlock;
use crate::proto::{Head, Headers, PeerConfig};
use crate::upstream;

impl Sink for Responder {
    type Writer<'a> = StreamedBody<'a>;

    fn poll_closed(&self, cx: &Context) -> Poll<()> {
        self.poll_ended(cx)
    }

    fn close_on_abort(&self) {
        self.end_on_abort();
    }

    fn send(&self, head: &Head, body: Vec<Bytes>) {
        self.answer(head, body);
    }

    fn fail(&self, head: &Head) {
        self.fail(head.status, head.headers.get("allow").or(head.headers.get(job::FANOUT_JOB)));
    }

    fn start(&self, head: &Head, length: Option<usize>, flush: bool) -> StreamedBody<'_> {
        StreamedBody::start(self, head, length, flush)
    }
}

impl job::BodyWriter for StreamedBody<'_> {
    fn write(&mut self, pieces: Vec<Bytes>) {
        self.write(pieces);
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<()> {
        self.poll_flush(cx)
    }

    fn wants_body(&self) -> bool {
        self.wants_body()
    }

    fn finish(self, trailers: Option<&Headers>) {
        self.finish(trailers);
    }

    fn abort(self) {
        self.abort();
    }
}

impl upstream::Upstream for UpstreamBlock {
    fn entries(&self) -> Vec<PeerConfig> {
        self.entries()
    }

    fn version(&self) -> usize {
        self.version()
    }

    fn has_zone(&self) -> bool {
        self.has_zone()
    }
}

impl upstream::Resolver for NginxResolver {
    fn resolve(&self, name: Rc<str>) -> LocalBoxFuture<'static, io::Result<Vec<IpAddr>>> {
        let resolver = *self;
        async move { resolver.resolve(&name).await.map_err(io::Error::other) }.boxed_local()
    }
}
