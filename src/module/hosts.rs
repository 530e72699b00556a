//! nginx's upstreams and resolver, as the table of hosts wants them.

use std::io;
use std::net::IpAddr;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::nginx::resolver::NginxResolver;
use crate::nginx::upstream::UpstreamBlock;
use crate::proto::PeerConfig;
use crate::upstream;

impl upstream::Upstream for UpstreamBlock {
    fn entries(&self) -> Vec<PeerConfig> {
        self.entries()
    }

    fn version(&self) -> usize {
        self.version()
    }

    fn is_fixed(&self) -> bool {
        !self.has_zone()
    }
}

impl upstream::Resolver for NginxResolver {
    fn resolve(&self, name: Rc<str>) -> LocalBoxFuture<'static, io::Result<Vec<IpAddr>>> {
        let resolver = *self;
        async move { resolver.resolve(&name).await.map_err(io::Error::other) }.boxed_local()
    }
}
