use std::borrow::Cow;
use std::collections::HashSet;

use fastrand::Rng;

use super::check;
use crate::engine::Results;
use crate::fixtures::*;
use crate::format::Format;
use crate::format::exposition::{Exposition, first_line};
use crate::format::prometheus::{Prometheus, escape_label};
use crate::format::tidy::{UP, assert_parser_agrees};
use crate::response::{Cause, Outcome};

fn text(results: &Results) -> String {
    let mut results = Vec::from_iter(results.iter().cloned());
    for record in &mut results {
        if let Outcome::Responded(response) = &mut record.outcome {
            response.body = checked(&Prometheus, &response.body).unwrap().into();
        }
    }
    render(&Prometheus, &crate::fixtures::results(results))
}

/// Returns the answer up to the `fanout_up` family.
fn joined(bodies: &[&str]) -> String {
    text(&successes(bodies)).split("# HELP fanout_up").next().unwrap().into()
}

#[test]
fn families_are_joined_in_first_seen_order() {
    let first = "# HELP z Zs.\n# TYPE z counter\nz{a=\"1\"} 1\n# a remark\n\nb 2 1700000000000\n";
    let second = "# HELP b Bs.\n# TYPE b gauge\nb 3\n# HELP z Other.\n# TYPE z counter\nz 4\n";
    let expected = r#"# HELP z Zs.
# TYPE z counter
z{a="1",fanout_task="t0"} 1
z{fanout_task="t1"} 4
# HELP b Bs.
# TYPE b gauge
b{fanout_task="t0"} 2 1700000000000
b{fanout_task="t1"} 3
"#;
    assert_eq!(joined(&[first, second]), expected);
}

#[test]
fn histograms_and_summaries_stay_together() {
    let bare = "h_count 1\nx_count 2\ns_sum 3\n";
    let typed = "# TYPE s summary\ns{quantile=\"0.5\"} 4\ns_bucket 5\n\
                 # TYPE h histogram\nh_bucket{le=\"+Inf\"} 6\nh_sum 7\n";
    let expected = r#"# TYPE h histogram
h_count{fanout_task="t0"} 1
h_bucket{le="+Inf",fanout_task="t1"} 6
h_sum{fanout_task="t1"} 7
x_count{fanout_task="t0"} 2
# TYPE s summary
s_sum{fanout_task="t0"} 3
s{quantile="0.5",fanout_task="t1"} 4
s_bucket{fanout_task="t1"} 5
"#;
    assert_eq!(joined(&[bare, typed]), expected);
}

#[test]
fn the_first_real_type_decides() {
    let out = joined(&["# TYPE a untyped\n", "# TYPE a gauge\n", "# TYPE a counter\na 1\n"]);
    assert_eq!(out, "# TYPE a gauge\na{fanout_task=\"t2\"} 1\n");

    let out = joined(&["# HELP a_sum A.\n# TYPE a_sum gauge\na_sum 1\n", "# TYPE a summary\n"]);
    assert_eq!(out, "# TYPE a summary\na_sum{fanout_task=\"t0\"} 1\n");
}

#[test]
fn loose_layout_is_tidied() {
    let body = "\u{feff}#\tTYPE  a  GAUGE\r\n  a { x = \"} # \\\"\\\\\\n\" , }\t-nan \r\na{}1e999";
    let expected = r#"# TYPE a gauge
a{x="} # \"\\\n",fanout_task="t0"} NaN
a{fanout_task="t0"} +Inf
"#;
    assert_eq!(joined(&[body]), expected);
}

#[test]
fn a_tidy_scrape_is_not_copied() {
    let body =
        "# TYPE a gauge\n\na 1\na{b=\"é\\n\",c=\"\",} -1.5e3 1700000000000\nb{c=\"}\"} +Inf\n";
    let tidied = count_polls(Prometheus.check(body.into())).0.unwrap();
    assert_eq!(tidied.as_ptr_range(), body.as_bytes().as_ptr_range());
}

#[test]
fn quoted_names_get_underscores() {
    let body = "# TYPE \"a.b:c\" gauge\n{\"1é.x\"=\"v.w\", \"a.b:c\"} 1\n";
    assert_eq!(joined(&[body]), "# TYPE a_b:c gauge\na_b:c{___x=\"v.w\",fanout_task=\"t0\"} 1\n");
}

#[test]
fn labels_that_never_end_are_one_line() {
    for end in ["\"# EOF", "# EOF"] {
        let body = "\"{\"\n".repeat(100) + end;
        assert_eq!(first_line(body.as_bytes()), Some(body.as_bytes()));
    }
}

#[test]
fn no_comment_smuggles_in_a_sample() {
    assert_eq!(joined(&["\r#{\"\n<html>\"}\na 1\n"]), "a{fanout_task=\"t0\"} 1\n");
}

#[test]
fn help_keeps_only_valid_escapes() {
    let out = joined(&[r#"# HELP a C:\dir \\n \n \"quoted\" \"#]);
    assert_eq!(out.trim_end(), r#"# HELP a C:\\dir \\n \n "quoted" \\"#);
}

#[test]
fn open_metrics_becomes_the_text_format() {
    let body = "# HELP c Cs.\n# TYPE c counter\n# UNIT c bytes\n\
                c_total 1 1700000000.25 # {trace=\"a b\"} 0.5\n\
                # TYPE build info\nbuild_info{v=\"1\"} 1\n# TYPE u unknown\nu 2 # {} 1\n# EOF\n";
    let expected = r#"# HELP c_total Cs.
# TYPE c_total counter
c_total{fanout_task="t0"} 1 1700000000250
# TYPE build_info gauge
build_info{v="1",fanout_task="t0"} 1
# TYPE u untyped
u{fanout_task="t0"} 2
"#;
    assert_eq!(joined(&[body]), expected);
}

#[test]
fn every_task_is_up_or_down() {
    let results = results([
        record("a\"b\\c\nd", response(200, "", "fanout_up 0\n")),
        record("broken", response(500, "", "errors 1\n")),
        record("dead", failure(Cause::Connect, "")),
    ]);
    let expected = r#"# HELP fanout_up Whether the task's metrics were gathered.
# TYPE fanout_up gauge
fanout_up{fanout_task="a\"b\\c\nd"} 1
fanout_up{fanout_task="broken"} 0
fanout_up{fanout_task="dead"} 0
"#;
    assert_eq!(text(&results), expected);
}

#[test]
fn each_level_of_a_tree_keeps_its_label() {
    let level = |body: String, key| text(&results([record(key, response(200, "", body))]));
    let expected = r#"a{exported_exported_fanout_task="pod",exported_fanout_task="rack",fanout_task="zone"} 1
# HELP fanout_up Whether the task's metrics were gathered.
# TYPE fanout_up gauge
fanout_up{exported_exported_fanout_task="pod",exported_fanout_task="rack",fanout_task="zone"} 1
fanout_up{exported_fanout_task="rack",fanout_task="zone"} 1
fanout_up{fanout_task="zone"} 1
"#;
    assert_eq!(["pod", "rack", "zone"].into_iter().fold("a 1".into(), level), expected);
}

#[test]
fn what_would_spoil_the_scrape_is_refused() {
    for (line, cause) in [
        ("<html>", "invalid metric name"),
        (r#"{"ok":true}"#, "invalid label name"),
        (r#"{b="1"} 1"#, "invalid metric name"),
        ("a-b 1", "invalid value"),
        ("1a 1", "invalid metric name"),
        ("OK", "invalid value"),
        ("a 0x10", "invalid value"),
        ("a 1 1.5", "invalid timestamp"),
        ("a 1 -1", "invalid timestamp"),
        ("a 1 2 3", "text after the timestamp"),
        (r#"a{b:c="1"} 1"#, "invalid label value"),
        (r#"a{,} 1"#, "invalid label name"),
        (r#"a{b=1} 1"#, "invalid label value"),
        (r#"a{b="1\"} 1"#, "invalid label value"),
        (r#"a{b="1" 1"#, "invalid label name"),
        (r#"a{b="1",b="2"} 1"#, "duplicate label"),
        (r#"a{__name__="b"} 1"#, "duplicate label"),
    ] {
        let error = check(&Prometheus, format!("fine 1\n{line}\n")).unwrap_err();
        assert!(error.ends_with(&format!("{cause} in line 2")), "{line}: {error}");
    }
    assert!(check(&Prometheus, b"a{b=\"\xff\"} 1").is_err());
    check(&Prometheus, b"").unwrap();
}

fn exposition(rng: &mut Rng) -> String {
    let line = |_| {
        let name = pick(rng, &["a", "a_sum", "a_bucket", "b:c", "b:c_count", "d_total"]);
        let label = pick(rng, &["x", "fanout_task", "exported_fanout_task"]);
        match rng.u8(..7) {
            0 => format!("# HELP {name} {}\n", escape_label(&awkward(rng))),
            1 => format!("# TYPE {name} {}\n", pick(rng, &["gauge", "histogram", "summary"])),
            2 => format!("{name} {} {}\r\n", rng.f64(), rng.u32(..)),
            3 => format!("{name}{{y=\"\",{label}=\"}}#\",}} {:e}\n", rng.f64()),
            4 => format!("{name} {} {}\n", rng.u64(..), rng.u32(..)),
            _ => format!("{name}{{{label}=\"{}\"}} 1\n", escape_label(&awkward(rng))),
        }
    };
    (0..8).map(line).collect()
}

/// Returns the name, the label values and the value of each sample.
fn samples(text: &str) -> Vec<(Cow<'_, str>, Vec<&str>, &str)> {
    let exposition = Exposition::new(text.as_bytes());
    let sample = |line| {
        let it = exposition.sample(line).unwrap()?;
        Some((it.name, it.labels.iter().map(|label| label.1).collect(), it.value))
    };
    text.as_bytes().split_inclusive(|&byte| byte == b'\n').filter_map(sample).collect()
}

#[test]
fn no_sample_is_lost_and_no_family_is_split() {
    for_seeds(1500, |rng| {
        let keys: Vec<_> = (0..3).map(|index| format!("{index}{}", awkward(rng))).collect();
        let bodies: Vec<_> = keys.iter().map(|_| exposition(rng)).collect();
        let tasks = keys.iter().zip(&bodies);
        let out = text(&results(tasks.map(|(key, body)| record(key, response(200, "", body)))));

        let labels: Vec<_> = keys.iter().map(|key| escape_label(key)).collect();
        let mut expected = Vec::new();
        for (label, body) in labels.iter().zip(&bodies) {
            expected.push((UP.into(), vec![label.as_str()], "1"));
            for (name, values, value) in samples(body) {
                expected.push((name, [values, vec![label.as_str()]].concat(), value));
            }
        }
        let mut found = samples(&out);
        expected.sort();
        found.sort();
        assert_eq!(found, expected);

        // Within a family HELP comes first, then TYPE, then samples, so its lines never go back.
        let mut order = Vec::new();
        for line in out.lines() {
            let words: Vec<_> = line.split([' ', '{']).collect();
            order.push(match words[..] {
                ["#", "HELP", name, ..] => (name, 0),
                ["#", "TYPE", name, ..] => (name, 1),
                _ => (family_in(&out, words[0]), 2),
            });
        }
        let mut seen = HashSet::new();
        for family in order.chunk_by(|a, b| a.0 == b.0) {
            assert!(seen.insert(family[0].0), "{out}");
            assert!(family.windows(2).all(|p| p[0].1 < p[1].1 || p[1].1 == 2), "{out}");
        }
    });
}

fn family_in<'a>(text: &str, name: &'a str) -> &'a str {
    let parts = [("_bucket", "histogram"), ("_sum", "histogram"), ("_count", "histogram")];
    let parts = parts.into_iter().chain([("_sum", "summary"), ("_count", "summary")]);
    let mut stems = parts.filter_map(|(suffix, kind)| Some((name.strip_suffix(suffix)?, kind)));
    let declared = stems.find(|(stem, kind)| text.contains(&format!("# TYPE {stem} {kind}\n")));
    declared.map_or(name, |(stem, _)| stem)
}

#[test]
fn any_body_that_passes_the_check_gives_output_that_does() {
    for_seeds(5000, |rng| {
        let body = exposition(rng) + pick(rng, &["", "# EOF\n"]);
        let body = damage(rng, body);
        assert_parser_agrees(&body);
        if check(&Prometheus, &body).is_ok() {
            check(&Prometheus, text(&successes(&[body]))).unwrap();
        }
    });
}
