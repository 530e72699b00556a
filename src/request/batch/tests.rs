use http::Method;
use serde_json::{Value, json};

use super::error::{MAX_DEPTH, MAX_HEADERS, MAX_MEMBER};
use super::*;
use crate::fixtures::*;

fn parse(text: &[u8], most: usize) -> Result<Vec<BatchItem>, Error> {
    count_polls(super::parse(text.to_vec().into(), most, Dialect::Mixed)).0
}

/// A batch of POSTs with the ids `0`, `1`…, each with `members` laid over it.
fn batch(items: impl IntoIterator<Item = Value>) -> Value {
    let request = |(index, members): (usize, Value)| {
        let mut request = json!({"id": index.to_string(), "method": "POST", "url": "/a"});
        request.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
        request
    };
    json!({"requests": items.into_iter().enumerate().map(request).collect::<Value>()})
}

fn items(items: impl IntoIterator<Item = Value>) -> Result<Vec<BatchItem>, Error> {
    parse(batch(items).to_string().as_bytes(), 100_000)
}

fn item(members: Value) -> BatchItem {
    items([members]).unwrap().remove(0)
}

fn header_lines(item: &BatchItem) -> Vec<String> {
    item.headers.iter().map(|it| format!("{}: {}", it.name().escape_ascii(), it.text())).collect()
}

#[test]
fn reads_every_member() {
    let body = br#"{"@note":1,"requests":[
        {"id":"b","method":"patch","url":"me?x=1","dependsOn":["a","a"],"@odata.x":{},
         "headers":{"If-Match":" W/\"1\" "},"body":{"z": 9007199254740993, "a": [1.10, "x y"]}},
        {"id":"a","method":"Get","url":"/"}]}"#;
    let items = parse(body, 2).unwrap();

    assert_eq!((&*items[0].id, &items[0].method, &*items[0].url), ("b", &Method::PATCH, "me?x=1"));
    assert_eq!(header_lines(&items[0]), ["If-Match: W/\"1\"", "Content-Type: application/json"]);
    assert_eq!(items[0].body, r#"{"z":9007199254740993,"a":[1.10,"x y"]}"#);
    assert_eq!(items[0].after, [1]);
    assert!(items[1].headers.size() == 0 && items[1].body.is_empty() && items[1].after.is_empty());
    assert_eq!(parse(br#"{"requests":[]}"#, 0).unwrap(), []);
}

#[test]
fn a_body_is_decoded_by_its_type() {
    for (content_type, body, expected) in [
        ("Application/Merge-Patch+JSON; v=1", json!("é"), "\"é\"".as_bytes()),
        ("text/plain", json!("é\r\n"), "é\r\n".as_bytes()),
        ("text/plain;charset=UTF-8", json!({"a": 1}), br#"{"a":1}"#),
        ("image/png", json!("-_8"), b"\xfb\xff"),
        ("image/png", json!("-_8="), b"\xfb\xff"),
        ("image/png", json!("+/8="), b"\xfb\xff"),
    ] {
        let item = item(json!({"headers": {"Content-Type": content_type}, "body": body}));
        assert_eq!(item.body, expected, "{content_type}");
        assert_eq!(item.headers.iter().count(), 1);
    }
}

#[test]
fn the_habits_of_real_clients_are_accepted() {
    let nulls = json!({"body": null, "headers": null, "dependsOn": null, "atomicityGroup": null});
    assert_eq!(item(nulls), item(json!({})));
    assert_eq!(item(json!({"method": "GET", "body": {}})), item(json!({"method": "GET"})));

    let headers = json!({"a": 1, "b": ["x", "y"], "c": null, "d": "é"});
    assert_eq!(header_lines(&item(json!({"headers": headers}))), ["a: 1", "b: x", "b: y", "d: é"]);

    for second in [json!({"dependsOn": [7]}), json!({"DependsOn": "7"}), json!({"depends_on": [7]})]
    {
        assert_eq!(items([json!({"id": 7}), second]).unwrap()[1].after, [0]);
    }
    assert!(items([json!({"id": "metadata"}), json!({"url": "$metadata"})]).is_ok());
}

#[test]
fn a_refusal_names_the_item_and_the_cause() {
    let typed =
        |media: Value, body: Value| json!({"headers": {"content-type": media}, "body": body});
    let deep = (0..=MAX_DEPTH).fold(json!(1), |value, _| json!([value]));

    for (members, cause) in [
        (json!({"id": null}), r#""id" is missing"#),
        (json!({"id": ""}), r#""id" must be a string"#),
        (json!({"id": {}}), r#""id" must be a string"#),
        (json!({"id": "0"}), r#"(id "0"): duplicate id, also in requests[0]"#),
        (json!({"url": null}), r#"(id "1"): "url" is missing"#),
        (json!({"url": "a".repeat(MAX_MEMBER)}), r#""url" is longer than"#),
        (json!({"url": 1}), r#""url" must be a string"#),
        (json!({"URL": "/b"}), r#""url" is given twice"#),
        (json!({"url": "$0/orders"}), r#"reference to "0" needs that id in "dependsOn""#),
        (json!({"headers": {"if-match": "$0"}}), r#"reference to "0" needs"#),
        (json!({"method": "GET /"}), r#"invalid method "GET /""#),
        (json!({"method": "connect"}), "method CONNECT is not allowed"),
        (json!({"method": "Trace"}), "method TRACE is not allowed"),
        (json!({"atomicityGroup": "0"}), r#"atomicityGroup "0" also names requests[0]"#),
        (json!({"atomicityGroup": []}), r#""atomicityGroup" must be a string"#),
        (json!({"if": "$0/$succeeded"}), r#""if" is not supported"#),
        (json!({"dependsOn": ["x"]}), r#"unknown id "x""#),
        (json!({"dependsOn": [["0"]]}), "must be an array of ids"),
        (json!({"dependsOn": ["1"]}), "cycle"),
        (json!({"headers": []}), r#""headers" must be an object"#),
        (json!({"headers": {"a b": "c"}}), r#"invalid header name "a b""#),
        (json!({"headers": {"a": "b\r\nc: d"}}), r#"invalid value of header "a""#),
        (json!({"headers": {"a": vec![1; MAX_HEADERS + 1]}}), "more than 100 headers"),
        (json!({"method": "get", "body": [1]}), r#""body" is not allowed with method GET"#),
        (json!({"body": deep}), r#""body" is nested deeper than 128 levels"#),
        (typed(json!("image/png"), json!("?")), "must be a base64url string"),
        (typed(json!("image/png"), json!(1)), "must be a base64url string"),
        (typed(json!(["a/b", "text/c"]), json!("")), r#""content-type" is given twice"#),
    ] {
        let error = items([json!({}), members]).unwrap_err().to_string();
        assert!(error.starts_with("requests[1]") && error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_malformed_document_is_refused() {
    for (body, cause) in [
        (&b""[..], "unexpected end at line 1"),
        (b"[[]]", "expected a JSON object"),
        (b"{}", r#"one "requests" array"#),
        (br#"{"requests":[],"Requests":[]}"#, r#"one "requests" array"#),
        (br#"[{"requests":1},[]]"#, r#"one "requests" array"#),
        (br#"{"requests":{}}"#, r#"one "requests" array"#),
        (br#"{"requests":[]} x"#, "batch: unexpected byte at line 1 column 17"),
        (br#"{"requests":[1]}"#, "requests[0]: expected a JSON object"),
        (br#"{"requests":[{},{"a" 1}]}"#, "requests[1]: unexpected byte at line 1 column 22"),
        (b"{\"requests\":[\"\xff\"]}", "unexpected byte at line 1 column 15"),
        (br#"{"requests":[{},{},{}]}"#, "3 requests exceed fanout_max_tasks (2)"),
    ] {
        let error = parse(body, 2).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn neither_depth_nor_length_uses_the_stack() {
    let (open, close) = ("[".repeat(200_000), "]".repeat(200_000));
    let deep = format!(r#"{{"requests":[{{"id":"a","body":{open}{close}}}]}}"#);
    assert!(parse(deep.as_bytes(), 1).unwrap_err().to_string().contains("nested deeper"));

    let chain = |last| (1..20_000).map(|next| json!({"dependsOn": [next]})).chain([last]);
    assert_eq!(items(chain(json!({}))).unwrap()[19_998].after, [19_999]);
    assert!(items(chain(json!({"dependsOn": [0]}))).unwrap_err().to_string().contains("cycle"));
}

fn random_batch(rng: &mut fastrand::Rng) -> Value {
    batch((0..rng.usize(1..4)).map(|index| {
        json!({
            "url": awkward(rng),
            "headers": {"content-type": pick(rng, &["application/json", "text/plain"])},
            "body": document(rng, 3),
            "dependsOn": (0..index).filter(|_| rng.bool()).collect::<Value>(),
        })
    }))
}

#[test]
fn how_a_batch_was_saved_makes_no_difference() {
    for_seeds(500, |rng| {
        let batch = random_batch(rng);
        let saved = format!("\u{feff}{batch:#}\n").replace('\n', "\r\n");
        let clean = parse(batch.to_string().as_bytes(), 9).unwrap();
        assert_eq!(parse(saved.as_bytes(), 9).unwrap(), clean);
    });
}

#[test]
fn damage_is_refused_or_leaves_a_sound_batch() {
    for_seeds(5000, |rng| {
        let batch = random_batch(rng).to_string();
        let items = parse(&damage(rng, batch), 9).unwrap_or_default();
        for (index, item) in items.iter().enumerate() {
            assert!(item.after.iter().all(|&other| other < items.len() && other != index));
            assert!(items[..index].iter().all(|other| other.id != item.id));
        }
    });
}

#[test]
fn a_large_body_is_decoded_whole_and_in_slices() {
    let count = crate::slices::SLICE;
    for (media, body, expected) in [
        ("application/json", json!(vec!["a b"; count]), json!(vec!["a b"; count]).to_string()),
        ("text/plain", json!("é\n".repeat(count)), "é\n".repeat(count)),
        ("image/png", json!("YWJj".repeat(count)), "abc".repeat(count)),
    ] {
        let text =
            format!("{:#}", batch([json!({"headers": {"content-type": media}, "body": body})]));
        let (items, polls) = count_polls(super::parse(text.into(), 1, Dialect::Mixed));
        assert!(items.unwrap()[0].body == expected && polls > 8, "{media}: {polls}");
    }
}
