//! What `make fuzz` holds true of any input. Each check panics where it fails, and tells whether the
//! input was accepted. tools/fuzz/seeds has a folder of inputs for each.

use http::Method;
use percent_encoding::percent_decode_str;
use serde::de::IgnoredAny;
use zlib_rs::DeflateConfig;

use crate::fixtures::*;
use crate::format::{Batch, Detail, Name};
use crate::json;
use crate::limit::Limit;
use crate::proto::Coding;
use crate::request::batch::{self, Bounds, Dialect, Entities, Entity, Gateway};
use crate::request::{Destination, Prefix};
use crate::request::{
    Envelope, Error, Pattern, Request, Scope, Snapshot, Spelling, Target, Template, TlsTemplate,
    Value, Variable, list,
};
use crate::response::{self, BodyCollector};

pub type FuzzCheck = fn(&[u8]) -> bool;

pub const CHECKS: [(&str, FuzzCheck); 7] = [
    ("codec", codec),
    ("codings", codings),
    ("targets", targets),
    ("batches", batches),
    ("scrapes", scrapes),
    ("bodies", bodies),
    ("index", index),
];

/// Separates the texts of an input that holds several.
const SEPARATOR: u8 = b'|';

/// A response reads the same however it is split.
fn codec(response: &[u8]) -> bool {
    let [get, _] = [Method::GET, Method::HEAD].map(|method| {
        let whole = read(method.clone(), [response]);
        for size in [1, 2 + response.len() % 31] {
            assert_eq!(read(method.clone(), response.chunks(size)), whole);
        }
        whole.1
    });
    get.is_ok()
}

/// Decoding ends within its limit, gives back what was coded, and refuses a stream that is cut short.
fn codings(input: &[u8]) -> bool {
    let decode = |coding, coded: &[u8]| {
        let out = BodyCollector::new(1 << 20, Some(&Limit::new(1 << 20)));
        count_polls(response::decode(coding, coded, out)).0.ok().map(|body| body.to_vec())
    };
    let accepted = [(Coding::Gzip, 31), (Coding::Deflate, 15)].map(|(coding, window_bits)| {
        // Repeating the input makes some of it take several steps.
        let plain = input.repeat(1 + input.len() % 40);
        let mut space = vec![0; zlib_rs::compress_bound(plain.len()) + 64];
        let config = DeflateConfig { window_bits, level: input.len() as i32 % 3, ..<_>::default() };
        let coded = &*zlib_rs::compress_slice(&mut space, &plain, config).0;
        assert_eq!(decode(coding, coded), Some(plain));
        assert_eq!(decode(coding, &coded[..input.len() % coded.len()]), None);
        decode(coding, input).is_some()
    });
    accepted.contains(&true)
}

/// A target, a template and three values make one well-formed request to the promised origin, or none.
fn targets(input: &[u8]) -> bool {
    let mut parts = input.splitn(5, |&byte| byte == SEPARATOR);
    let [target, template, a, b, item] = [(); 5].map(|()| parts.next().unwrap_or_default());
    let spelled = |bytes: &[u8]| Variable::new(bytes, SPELLINGS[bytes.len() % SPELLINGS.len()]);
    let (variables, item) = ([a, b].map(spelled), Value { bytes: item, spelling: Spelling::Item });
    let scope = Scope { variables: &variables, item, ..Scope::default() };

    let prepare = |target: &str, template: &str| {
        // `$set` needs a task that has answered.
        let lookup = |name: &str| lookup(if name == "set" { "item" } else { name });
        let template = Template::parse(template, lookup)?;
        let items = list::items(&template, &scope, 100).unwrap_or_default();
        assert!(items.iter().enumerate().all(|(at, it)| items[..at].iter().all(|o| o.0 != it.0)));

        let tls = TlsTemplate { context: 0, name: Template::default(), identity: None };
        let pattern = Pattern {
            target: Destination::Written(Target::parse(target, lookup)?),
            method: None,
            body: Some(template.clone()),
            hash: None,
            forward: false,
            adjustments: <_>::default(),
            envelope: Envelope {
                upstream_keys: Default::default(),
                protocol: <_>::default(),
                headers: vec![("X-Own".into(), template)],
                tls: Some(tls),
            },
        };
        let snapshot = Snapshot { uri: a.into(), ..Snapshot::default() };
        let request = pattern.prepare(&scope, &snapshot, &Default::default())?;

        assert!(pattern.target.fixed_origin().is_none_or(|fixed| *fixed == request.origin));
        let mut lines = head_lines(&request);
        lines.retain(|line| !line.starts_with("X-Own: "));
        assert_eq!(lines.len(), 3, "{lines:?}");
        checked_path(&request);
        Ok::<_, Error>(())
    };
    prepare(&String::from_utf8_lossy(target), &String::from_utf8_lossy(template)).is_ok()
}

/// Each item of a batch makes one well-formed request within the bounds, or none.
fn batches(posted: &[u8]) -> bool {
    let [base, allowed] = ["http://h/v1", "http://o/pub"].map(|url| Prefix::parse(url).unwrap());
    let dialect = [Dialect::Mixed, Dialect::Graph, Dialect::OData][posted.len() % 3];
    let bounds = Bounds { base, allowed: vec![allowed], dialect };
    let gateway = Gateway { bounds, envelope: Envelope::default() };
    let snapshot = Snapshot {
        headers: headers([("Authorization", "own")]),
        host: "gateway".into(),
        uri: "/api/$batch".into(),
        ..Snapshot::default()
    };
    let mut entities: Entities = (0..20).map(|index| (index, Entity::default())).collect();

    let (parsed, _) = count_polls(batch::parse(posted.to_vec().into(), 20, dialect));
    let items = parsed.map_err(|error| error.to_string()).unwrap_or_default();
    for (index, item) in items.iter().enumerate() {
        assert!(item.after.iter().all(|&other| other < items.len() && other != index));
        let Ok(request) = gateway.prepare(item, &snapshot, &entities) else { continue };
        // As if its server had answered with the item's own headers.
        entities.insert(index, Entity::new(&request, &item.headers));

        let (lines, path) = (head_lines(&request), checked_path(&request));
        let at_base = lines[0] == "Host: h";
        let rest = path.strip_prefix(if at_base { "/v1" } else { "/pub" }).unwrap();
        assert!(rest.is_empty() || rest.starts_with('/'), "{path}");
        assert!(!at_base || lines.contains(&"Authorization: own".into()), "{lines:?}");
        assert!(sent_bytes(&request, 64).ends_with(&item.body));
    }
    !items.is_empty()
}

/// Scrapes that pass the check join into one that does.
fn scrapes(input: &[u8]) -> bool {
    let format = Name::Prometheus.format(everything());
    crate::format::assert_parser_agrees(input);

    let parts = input.split(|&byte| byte == SEPARATOR);
    let bodies: Vec<_> = parts.filter_map(|it| checked(&*format, it)).collect();
    let joined = render(&*format, &successes(&bodies));
    assert!(checked(&*format, joined.as_bytes()).is_some(), "{joined}");
    !bodies.is_empty()
}

/// The JSON check agrees with serde_json on any processor, and no body makes an answer anything but JSON.
fn bodies(input: &[u8]) -> bool {
    let is_json = |text: &str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    let (walked, _) = count_polls(json::walk(input, &mut ()));
    assert_eq!(walked.is_ok(), json::is_valid(json::without_bom(input)));
    assert_eq!(walked.ok(), json::check_small(input));
    json::assert_portable(input);
    picked("/a/0", input);

    let named =
        [Name::Json, Name::Ndjson, Name::Bodies, Name::Merge].map(|it| it.format(everything()));
    let batch = Batch { streams: false, bodies: true, dialect: Dialect::Mixed };
    for format in named.into_iter().chain([Box::new(batch) as _]) {
        let parts = input.split(|&byte| byte == SEPARATOR);
        let bodies = parts.filter_map(|it| checked(&*format, it)).enumerate();
        let task = |(key, body)| record(&format!("{key}"), response(200, "application/json", body));

        let answer = render(&*format, &results(bodies.map(task)));
        let streams = format.early_head().is_some();
        assert!(if streams { answer.lines().all(is_json) } else { is_json(&answer) }, "{answer}");
    }
    json::is_valid(input)
}

/// Through a body's index a program sees what serde_json reads, by every way to a member.
fn index(input: &[u8]) -> bool {
    let copied = jq("[., (.. | strings | fromjson?, tonumber?)]", input).unwrap();
    assert!(json::is_valid(copied.as_bytes()), "{copied}");

    let parse = serde_json::from_slice::<serde_json::Value>;
    let Ok(expected) = parse(input) else { return false };
    let listed = jq("walk(.)", input).unwrap();
    assert_eq!(parse(listed.as_bytes()).unwrap(), expected);

    let by_key = "def copy: . as $all | reduce keys_unsorted?[] as $key (.; .[$key] = ($all[$key] | copy)); copy";
    assert_eq!(jq(by_key, input).unwrap(), listed);
    true
}

/// Returns the decoded path, and asserts that it has no dot segment.
fn checked_path(request: &Request) -> String {
    let sent = sent_bytes(request, 64);
    let target = String::from_utf8_lossy(sent.split(|&byte| byte == b' ').nth(1).unwrap());
    let path = percent_decode_str(target.split('?').next().unwrap()).decode_utf8_lossy();
    assert!(path.split('/').all(|segment| segment != "." && segment != ".."), "{target}");
    path.into()
}

#[test]
fn each_check_accepts_its_seeds_and_holds_when_they_are_damaged() {
    for (name, check) in CHECKS {
        let folder = format!("{}/tools/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"));
        for file in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let seed = std::fs::read(&file).unwrap();
            assert!(check(&seed), "{file:?}");
            for_seeds(100, |rng| _ = check(&damage(rng, seed.clone())));
        }
    }
}
