use fastrand::Rng;
use http::Method;

use super::error::{MAX_HEAD, MAX_HEADERS};
use super::*;
use crate::fixtures::{Reading, damage, for_seeds, pick, read, splice};

const OK: &str = "HTTP/1.1 200 OK\r\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

fn get(response: &str) -> Reading {
    read(Method::GET, [response.as_bytes()])
}

#[test]
fn names_keep_their_case_and_order_and_the_reason_stays() {
    let response = "HTTP/1.1 299 Fine \x01by\tme\r\nx-b: 1\r\nETag:  2 \r\nX-B: 3\r\n\
                    transfer-encoding: Chunked\r\n\r\n2;a=b\r\nhe\r\n003\r\nllo\r\n0\r\nSUM: 4\r\n\r\n";
    let events =
        "<299 Fine by\\tme|x-b=1;ETag=2;X-B=3;transfer-encoding=Chunked;>hello<SUM=4;><end>";
    assert_eq!(get(response), (events.into(), Ok(true)));
}

#[test]
fn loose_heads_are_read() {
    for (head, expected) in [
        ("HTTP/1.1 204\n\n", "204 |"),
        ("\r\n\nHTTP/20.27   204 None\r\n\r\n", "204 None|"),
        ("HTTP/1.1 204.13 Substatus\r\n\r\n", "204 |"),
        ("HTTP/1.1 204\r\r\nA: 1\r\r\n\r\r\n", "204 |A=1;"),
        ("HTTP/1.1 204\r\nA : 1\r\nflag\r\n b\r\nb(c): 2\r\nD:\r\n\r\n", "204 |A=1;D=;"),
        ("HTTP/1.1 204\r\nA: 1 \r\n\t2\r\n \r\n 3\r\nB: 4\r\n\r\n", "204 |A=1 2 3;B=4;"),
        ("HTTP/1.1 103\r\nContent-Length: 9\r\n\r\nHTTP/1.1 100\n\nHTTP/1.1 204\n\n", "204 |"),
    ] {
        assert_eq!(get(head), (format!("<{expected}><end>"), Ok(true)), "{head:?}");
    }
}

#[test]
fn what_is_malformed_or_ambiguous_is_refused() {
    for (response, error) in [
        ("SSH-2.0".into(), Error::StatusLine),
        ("HTTP/1.1 20 OK\r\n".into(), Error::StatusLine),
        ("HTTP/1.1 2000\r\n\r\n".into(), Error::StatusLine),
        ("HTTP/1.1 099\r\n\r\n".into(), Error::StatusLine),
        ("HTTP/0.9 200\r\n\r\n".into(), Error::StatusLine),
        ("HTTP/1.1 101\r\n\r\n".into(), Error::Upgrade),
        (format!("{OK}A: \0\r\n\r\n"), Error::Header),
        (format!("{OK}A: 1\rB: 2\r\n\r\n"), Error::Header),
        (format!("{OK}Content-Length: 1\r\nContent-Length: 2\r\n\r\n"), Error::ContentLength),
        (format!("{OK}Content-Length: +1\r\n\r\n"), Error::ContentLength),
        (format!("{OK}Content-Length:\r\n\r\n"), Error::ContentLength),
        (format!("{OK}Content-Length: 18446744073709551616\r\n\r\n"), Error::ContentLength),
        (format!("{OK}Content-Length: 0\r\n{}", &CHUNKED[OK.len()..]), Error::TransferEncoding),
        (format!("{OK}Transfer-Encoding: gzip, chunked\r\n\r\n"), Error::TransferEncoding),
        (format!("{CHUNKED}\r\n"), Error::Chunk),
        (format!("{CHUNKED}1\na"), Error::Chunk),
        (format!("{CHUNKED}1\r\nab"), Error::Chunk),
        (format!("{CHUNKED}10000000000000000\r\n"), Error::Chunk),
        (format!("{CHUNKED}1;{}", "x".repeat(20_000)), Error::Chunk),
        (String::new(), Error::Incomplete),
        (format!("{OK}Content-Length: 2\r\n\r\na"), Error::Incomplete),
        (format!("{CHUNKED}0\r\n"), Error::Incomplete),
    ] {
        assert_eq!(get(&response).1, Err(error), "{response:?}");
    }
}

#[test]
fn a_connection_is_reused_only_when_it_is_clean() {
    for (response, reusable) in [
        (format!("{OK}Content-Length: 1, 01\r\n\r\na"), true),
        (format!("{OK}Content-Length: 1\r\n\r\nab"), false),
        (format!("{OK}Connection: x, Close\r\nContent-Length: 0\r\n\r\n"), false),
        (format!("{OK}\r\nuntil the end"), false),
        ("HTTP/1.0 204\r\nConnection: keep-alive\r\n\r\n".into(), false),
        ("HTTP/1.1 304\r\nContent-Length: 9\r\n\r\n".into(), true),
    ] {
        assert_eq!(get(&response).1, Ok(reusable), "{response:?}");
    }
    assert_eq!(read(Method::HEAD, [CHUNKED.as_bytes()]).1, Ok(true));
}

#[test]
fn limits_hold_to_the_byte_and_the_line() {
    let interim = "HTTP/1.1 100\r\n\r\n";
    let sized = |size: usize| format!("HTTP/1.1 204\nA: {}\n\n", "a".repeat(size - 18));
    let lines = |count| format!("HTTP/1.1 204\n{}\n", "A: 1\n".repeat(count));

    for (fits, over) in [
        (sized(MAX_HEAD), sized(MAX_HEAD + 1)),
        (lines(MAX_HEADERS), lines(MAX_HEADERS + 1)),
        (interim.repeat(4000) + &lines(0), interim.repeat(4097)),
        ("\n".repeat(65_000) + &lines(0), "\n".repeat(MAX_HEAD + 1)),
        (
            format!("{CHUNKED}0\r\nA: {:65000}\n\n", 1),
            format!("{CHUNKED}0\r\nA: {}", "1".repeat(66_000)),
        ),
    ] {
        assert_eq!((get(&fits).1, get(&over).1), (Ok(true), Err(Error::TooLarge)));
    }
}

fn random_response(rng: &mut Rng) -> Vec<u8> {
    let interim = splice(rng, &["", "", "\r\n", "HTTP/1.1 100 Go on\r\nA: 1\r\n\r\n"], 2);
    let line = pick(rng, &[OK, OK, "HTTP/1.0  404.1\n", "HTTP/1.1 204 \r\r\n"]);
    let fields = ["A: 1\r\n", "b :2\n", " 3\r\n", "C: 4\r\r\n", "flag\r\n", "Connection: close\n"];
    let (headers, trailers) = (splice(rng, &fields, 4), splice(rng, &fields, 2));
    let chunks = splice(rng, &["1\r\n\n\r\n", "0a;x\r\n0\r\n\r\nHTTP/\r\n"], 3);
    let rest = match rng.u8(..4) {
        0 => "Content-Length: 4\r\n\r\n\r\n\r\n".into(),
        1 => "\r\nuntil the end".into(),
        _ => format!("Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n{trailers}\r\n"),
    };

    let response = format!("{interim}{line}{headers}{rest}");
    if rng.bool() { damage(rng, response) } else { response.into() }
}

#[test]
fn any_split_into_reads_gives_the_same_events() {
    let mut results = Vec::new();

    for_seeds(10_000, |rng| {
        let (response, method) = (random_response(rng), pick(rng, &[Method::GET, Method::HEAD]));
        let whole = read(method.clone(), [&response[..]]);

        let shown = response.escape_ascii();
        assert_eq!(read(method.clone(), response.chunks(1)), whole, "{shown}");
        let pieces = response.split_inclusive(|_| rng.u8(..16) == 0);
        assert_eq!(read(method, pieces), whole, "{shown}");
        results.push(whole.1);
    });

    let errors = [Error::StatusLine, Error::Header, Error::Chunk, Error::Incomplete].map(Err);
    assert!(errors.iter().chain(&[Ok(true), Ok(false)]).all(|result| results.contains(result)));
}
