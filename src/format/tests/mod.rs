mod batch;
mod html;
mod merge;
mod prometheus;
mod report;

use super::{Batch, Format, Name};
use crate::fixtures::{answer, count_polls, everything, record, response, results};
use crate::request::batch::Dialect;
use crate::slices::SLICE;

fn check(format: &dyn Format, body: impl AsRef<[u8]>) -> Result<(), String> {
    count_polls(format.check(body.as_ref().to_vec().into()))
        .0
        .map(drop)
        .map_err(|error| error.to_string())
}

#[test]
fn a_large_answer_is_written_in_slices() {
    let one = |media, body: Vec<u8>| results([record("a", response(200, media, body))]);
    let text = one("text/plain", "é\n😀".repeat(SLICE).into());
    let binary = one("", vec![0xff; 8 * SLICE]);
    let array = one("application/json", format!("[{}1]", "123456,\n".repeat(SLICE)).into());
    let members: String = (0..SLICE / 2).map(|key| format!(r#""{key:09}":{{}},"#)).collect();
    let object = one("", format!(r#"{{{members}"":1}}"#).into());
    let scrape = one("", "metric 1\n".repeat(SLICE / 2).into());
    let many = results((0..20_000).map(|key| record(&format!("{key:099}"), response(204, "", ""))));

    let batch = |streams| Box::new(Batch { streams, bodies: true, dialect: Dialect::Mixed }) as _;
    let named = |name: Name| name.format(everything());
    let lists = [Name::Json, Name::Ndjson, Name::Bodies].map(named).into_iter();
    let lists =
        lists.chain([false, true].map(batch)).map(|it| (it, vec![&text, &binary, &array, &many]));

    for (format, cases) in lists.chain([
        (named(Name::Merge), vec![&array, &object]),
        (named(Name::Prometheus), vec![&scrape]),
        (named(Name::Html), vec![&many]),
    ]) {
        for case in cases {
            // A response remembers that it is JSON, so each format gets a fresh copy.
            let (out, polls) = answer(&*format, &results(case.iter().cloned()));
            let size = out.concat().len();
            assert!(size > 6 * SLICE && size / polls < 2 * SLICE, "{size} bytes in {polls} polls");
        }
    }
}
