//! A request with an id of its own, and what its answer must hold.

use bytes::Bytes;
use http::header::HOST;
use http::{Method, Request};
use http_body_util::Full;
use serde_json::json;

/// The sizes of the upstreams that tools/soak/run starts.
const FLEET: usize = 50;
const REPLICAS: usize = 5;

/// The location in which no task may fail.
pub const HEALTHY: &str = "healthy";

/// The one whose answer a program makes.
pub const SHAPED: &str = "shaped";

/// The locations whose tasks use the cache and share attempts.
pub const SHARING: [&str; 2] = ["cached", "bulk"];

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Report,
    Lines,
    Batch,
    /// One server's response, and for gRPC its one message.
    Raw,
    Grpc,
}

pub struct Order {
    pub location: &'static str,
    /// Every task's target is this id, with a suffix if it is an item of a list.
    pub id: String,
    pub tasks: usize,
    /// Successes that make the answer a 200.
    pub required: usize,
    pub format: Format,
    /// Whether tasks are keyed by their server, and not by their item.
    pub each: bool,
    /// Whether tasks may be reported as cancelled or pending.
    pub stragglers: bool,
    /// The checksum of the body that each server must have received.
    pub crc32: Option<u32>,
    uri: String,
    body: Bytes,
}

impl Order {
    pub fn random() -> Self {
        match fastrand::u8(..142) {
            0..5 => Self::list(HEALTHY, 20),
            5..25 => Self::each("gather", FLEET),
            25..40 => Self::list("map", 200),
            40..43 => Self::list("judged", 100),
            43..45 => Self::list(SHAPED, 16).decided_by(1),
            45..55 => Self::list("stream", 200).format(Format::Lines),
            55..56 => Self::list("stream-large", 200).format(Format::Lines),
            56..61 => Self::list("https", 20),
            61..68 => Self::batch(),
            68..75 => Self::each("forward", REPLICAS).with_body(),
            75..80 => Self::each("fail-fast", FLEET).decided_by(FLEET),
            80..90 => Self::each("hedge", REPLICAS).decided_by(1),
            90..96 => Self::each("quorum", REPLICAS).with_body().decided_by(REPLICAS / 2 + 1),
            96..100 => Self::each("forget", REPLICAS).with_body().decided_by(0),
            100..110 => Self::list("http2", 200),
            110..113 => Self::list("https2", 20),
            113..117 => Self::each("hedge2", REPLICAS).with_body().decided_by(1),
            117..121 => Self::each("grpc", REPLICAS).with_body().decided_by(3).format(Format::Grpc),
            121..125 => Self::each("winner", REPLICAS).format(Format::Raw),
            125..129 => Self::each("winner-grpc", REPLICAS).with_body().format(Format::Grpc),
            129..130 => Self::each("winner-large", 2).format(Format::Raw),
            130.. => Self::popular_list(SHARING[fastrand::usize(..SHARING.len())]),
        }
    }

    pub fn request(&self) -> http::Result<Request<Full<Bytes>>> {
        let method = if self.body.is_empty() { Method::GET } else { Method::POST };
        let mut request = Request::builder().method(method).uri(&self.uri).header(HOST, "soak");
        if self.format == Format::Batch {
            request = request.header("content-type", "application/json");
        }
        request.body(Full::new(self.body.clone()))
    }

    /// Whether a server's fault may break the answer.
    pub fn streams(&self) -> bool {
        self.location.starts_with("winner")
    }

    pub fn item(&self, index: usize) -> String {
        format!("{}-{index}", self.id)
    }

    fn each(location: &'static str, tasks: usize) -> Self {
        let id = format!("{:x}", fastrand::u64(..));
        Self {
            uri: format!("/{location}?id={id}"),
            location,
            id,
            tasks,
            required: tasks,
            format: Format::Report,
            each: true,
            stragglers: false,
            crc32: None,
            body: Bytes::new(),
        }
    }

    fn list(location: &'static str, longest: usize) -> Self {
        Self::each(location, fastrand::usize(1..=longest)).with_items()
    }

    /// Other orders have the same items, so they meet in the cache and share attempts.
    fn popular_list(location: &'static str) -> Self {
        let id = format!("p{}", fastrand::u8(..32) >> fastrand::u8(..5));
        Self { id, ..Self::each(location, fastrand::usize(1..=100)) }.with_items()
    }

    fn with_items(self) -> Self {
        let items: Vec<_> = (0..self.tasks).map(|index| self.item(index)).collect();
        Self { uri: format!("/{}?ids={}", self.location, items.join(",")), each: false, ..self }
    }

    fn batch() -> Self {
        let order = Self::each("batch", fastrand::usize(1..=100));
        let requests = (0..order.tasks).map(|index| {
            let id = order.item(index);
            let mut request = json!({"id": id, "method": "GET", "url": id});
            if index > 0 && fastrand::bool() {
                request["dependsOn"] = json!([order.item(fastrand::usize(..index))]);
            }
            request
        });
        let body = json!({"requests": requests.collect::<Vec<_>>()}).to_string().into();
        Self { body, each: false, format: Format::Batch, ..order }
    }

    fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    fn decided_by(self, required: usize) -> Self {
        Self { required, stragglers: true, ..self }
    }

    /// About half of these are too large for nginx's buffer, and go through a temporary file.
    fn with_body(self) -> Self {
        let mut body = vec![0; fastrand::usize(1..32 * 1024)];
        fastrand::Rng::new().fill(&mut body);
        Self { crc32: Some(crc32fast::hash(&body)), body: body.into(), ..self }
    }
}
