use percent_encoding::percent_decode_str;

use super::{Values, lookup};
use crate::fixtures::*;
use crate::request::target::{Target, path_and_query, split};
use crate::response::{Cause, Failure};

/// Returns the origin and the request target.
fn fill(target: &Target, values: &Values) -> Result<(String, String), Failure> {
    let url = target.render(&values.scope())?;
    Ok((url.origin.to_string(), String::from_utf8_lossy(&path_and_query(url.uri)?).into()))
}

fn url(source: &str, values: &Values) -> Result<(String, String), Failure> {
    fill(&Target::parse(source, lookup).unwrap(), values)
}

/// Calls `property` with each URL that random values make of `source`. Some must be accepted.
fn for_urls(source: &str, property: impl Fn(&Values, &str, &str)) {
    let target = Target::parse(source, lookup).unwrap();
    let mut accepted = 0;

    for_seeds(3000, |rng| {
        let values = Values::random(rng);
        match fill(&target, &values) {
            Ok((origin, uri)) => {
                accepted += 1;
                property(&values, &origin, &uri);
            }
            Err(failure) => assert_eq!(failure.cause, Cause::Invalid),
        }
    });
    assert!(accepted > 30, "{source}");
}

#[test]
fn variables_fill_what_the_operator_left_open() {
    for (source, values, origin, uri) in [
        ("http://users$a", ["", "", ""], "http://users", "/"),
        ("http://users$a$b", ["?", "x=1", ""], "http://users", "/?x=1"),
        ("HTTPS://Users:8443$a", ["/a b/é#", "", ""], "https://users:8443", "/a%20b/%C3%A9%23"),
        ("http://users/$a/$b", ["100%", "%41", ""], "http://users", "/100%25/%41"),
        ("http://users/$item", ["", "", "a/b?%41"], "http://users", "/a%2Fb%3F%2541"),
        ("http://$a$b", ["[::1]:81", "/x", ""], "http://[::1]:81", "/x"),
        ("http://$item/x", ["", "", "127.0.0.1:81"], "http://127.0.0.1:81", "/x"),
        ("http://shard-$a.internal:$b/", ["7", "81", ""], "http://shard-7.internal:81", "/"),
        ("http://shard$a.internal/", ["7", "", ""], "http://shard7.internal", "/"),
        ("http://unix:/run/s:$a", ["/x", "", ""], "http://unix:/run/s:", "/x"),
    ] {
        assert_eq!(url(source, &Values::of(values)), Ok((origin.into(), uri.into())), "{source}");
    }
}

#[test]
fn no_value_changes_a_complete_host() {
    for origin in ["http://users", "https://users:81", "http://127.0.0.1", "http://[::1]"] {
        for rest in ["$a", "$a$b", "$a/x$b", "$a?x=$b", "$item", "$a$item", "/$a$b$item"] {
            for_urls(&format!("{origin}{rest}"), |values, reached, _| {
                assert_eq!(reached, origin, "{rest} with {values:?}");
            });
        }
    }
}

#[test]
fn no_value_cuts_off_the_end_of_a_host() {
    for (source, end) in [
        ("http://$a.internal/", ".internal"),
        ("http://$item.internal/", ".internal"),
        ("http://shard-$a.internal/", ".internal"),
        ("http://shard$a.internal/", ".internal"),
        ("http://$a$b.internal/", ".internal"),
        ("http://$a-$b.internal/", ".internal"),
        ("http://$a:8080/", ":8080"),
        ("http://users$a:8080/", "//users:8080"),
    ] {
        for_urls(source, |values, origin, _| {
            assert!(origin.ends_with(end), "{source} reached {origin} with {values:?}");
        });
    }
}

#[test]
fn a_request_target_is_one_word_with_no_dot_segment() {
    for source in ["http://h$a$b", "http://h/x/$a$b/y", "http://h/.$item", "http://h/%2$a?$b"] {
        for_urls(source, |_, _, uri| {
            assert!(uri.starts_with('/') && !uri.contains('#'), "{uri}");
            assert!(uri.bytes().all(|byte| byte.is_ascii_graphic() || !byte.is_ascii()), "{uri}");

            let path = percent_decode_str(uri.split('?').next().unwrap()).decode_utf8_lossy();
            assert!(path.split('/').all(|segment| segment != "." && segment != ".."), "{uri}");
        });
    }
}

#[test]
fn an_item_arrives_whole() {
    for_urls("http://h/x/${item}z?q=$item&r", |values, _, uri| {
        let parts: Vec<_> = uri.split(['/', '?', '=', '&', '+']).collect();
        let ["", "x", in_path, "q", in_query, "r"] = parts[..] else { panic!("{uri}") };

        for encoded in [in_path.strip_suffix('z').unwrap(), in_query] {
            assert_eq!(Vec::from_iter(percent_decode_str(encoded)), values.0[2].bytes);
        }
    });
}

#[test]
fn every_byte_can_be_sent() {
    for byte in 0..=u8::MAX {
        let values = Values([&[byte][..], b"", b""].map(Into::into));
        for (source, head) in [("http://h/x$a", "/x"), ("http://h/?$a", "/?")] {
            let (_, uri) = url(source, &values).unwrap();
            assert_eq!(Vec::from_iter(percent_decode_str(&uri[head.len()..])), [byte]);
        }
    }
}

#[test]
fn any_target_is_refused_or_keeps_the_origin_that_it_promised() {
    let pieces = [
        "h", "1", ".", "-", ":", ":81", "/", "?", "@", "[", "]", "::1", "unix:", "é", " ", "%",
        "$", "${", "}", "$a", "${a}", "$b", "$item", "$1",
    ];

    for_seeds(30_000, |rng| {
        let scheme = pick(rng, &["http://", "https://", "http://h", "http:", ""]);
        let source = format!("{scheme}{}", splice(rng, &pieces, 5));
        if let Ok((origin, uri)) = split(&source) {
            assert!(source.ends_with(uri));
            assert_eq!(split(&origin.to_string()).unwrap().0, origin);
        }

        let Ok(target) = Target::parse(&source, lookup) else { return };
        let Ok((origin, _)) = fill(&target, &Values::random(rng)) else { return };
        assert!(target.fixed_origin().is_none_or(|fixed| fixed.to_string() == origin));
    });
}
