//! Dates and times, all in UTC. jq leaves their formats to the C library, and so does this file.

use std::ffi::{CString, c_int};
use std::time::SystemTime;

use crate::program::meter;
use crate::program::value::{Kind, List, Outcome, Signal, Value, utf8};

/// The C library cannot pause, so it gets no longer text or format than this.
const MAX_TEXT: usize = 4096;

/// `strptime` leaves these in the weekday and the day of the year if it does not know them.
const UNKNOWN: (c_int, c_int) = (8, 367);

pub fn now() -> Value {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Value::Float(since.as_micros() as f64 / 1e6)
}

fn zero() -> libc::tm {
    // SAFETY: the structure has only numbers, and a pointer that may be null.
    unsafe { std::mem::zeroed() }
}

fn c_string(value: &Value) -> Outcome<CString> {
    let text = value.expect_string()?;
    if text.len() > MAX_TEXT {
        return Err(Signal::expected(&format!("at most {MAX_TEXT} bytes"), value));
    }
    meter::tick(8 + text.len())?;
    Ok(CString::new(text.split(|&byte| byte == 0).next().unwrap_or_default()).unwrap_or_default())
}

/// Makes jq's "broken down" time.
fn broken_down(time: &libc::tm, fraction: f64) -> Vec<Value> {
    let libc::tm { tm_year, tm_mon, tm_mday, tm_hour, tm_min, tm_sec, tm_wday, tm_yday, .. } =
        *time;
    let mut fields =
        [tm_year, tm_mon, tm_mday, tm_hour, tm_min, tm_sec, tm_wday, tm_yday].map(f64::from);
    (fields[0], fields[5]) = (fields[0] + 1900.0, fields[5] + fraction);
    fields.map(Value::Float).into()
}

/// Reads a broken down time. Returns it with its fields in their ranges, and as seconds since 1970.
fn normalize(value: Value) -> Outcome<(libc::tm, i64)> {
    let mut time = zero();
    let libc::tm { tm_year, tm_mon, tm_mday, tm_hour, tm_min, tm_sec, tm_wday, tm_yday, .. } =
        &mut time;
    let fields = [tm_year, tm_mon, tm_mday, tm_hour, tm_min, tm_sec, tm_wday, tm_yday];

    for (position, (field, number)) in
        fields.into_iter().zip(value.expect_array()?.members()).enumerate()
    {
        let float = number.float().filter(|it| !it.is_nan());
        let float =
            float.ok_or_else(|| Signal::expected("a number in a broken down time", &number))?;
        *field = if position == 0 { float - 1900.0 } else { float } as c_int;
    }
    meter::tick(8)?;
    // SAFETY: it reads and writes only the structure.
    let seconds = unsafe { libc::timegm(&mut time) };
    Ok((time, seconds as i64))
}

pub fn mktime(value: Value) -> Outcome {
    // C returns -1 for a failure, so jq refuses that second too.
    match normalize(value.clone())? {
        (_, -2..=-1) => Err(Signal::expected("a time that has a number", &value)),
        (_, seconds) => Ok(Value::Float(seconds as f64)),
    }
}

pub fn gmtime(value: Value) -> Outcome {
    let (seconds, mut time) = (value.expect_float()?, zero());
    meter::tick(8)?;
    // SAFETY: it reads the number, and writes only the structure.
    if seconds.is_nan() || unsafe { libc::gmtime_r(&(seconds as _), &mut time) }.is_null() {
        return Err(Signal::expected("the seconds of a date", &value));
    }
    Ok(List::from(broken_down(&time, seconds - seconds.floor())).into())
}

pub fn strftime(value: Value, format: Value) -> Outcome {
    let (time, _) = normalize(if value.kind() == Kind::Number { gmtime(value)? } else { value })?;
    let c_format = c_string(&format)?;
    // This is all the room that jq gives it.
    let mut text = vec![0u8; c_format.count_bytes() + 100];
    // SAFETY: it writes no more than the length that it is given, and the format ends in a NUL.
    let len =
        unsafe { libc::strftime(text.as_mut_ptr().cast(), text.len(), c_format.as_ptr(), &time) };
    if len == 0 && !c_format.is_empty() {
        return Err(Signal::expected("a format that makes a shorter text", &format));
    }
    Ok(utf8::repair(&text[..len])?.into())
}

pub fn strptime(value: Value, format: Value) -> Outcome {
    let (text, c_format, mut time) = (c_string(&value)?, c_string(&format)?, zero());
    (time.tm_wday, time.tm_yday) = UNKNOWN;
    // SAFETY: both texts end in a NUL, and it writes only the structure.
    let end = unsafe { libc::strptime(text.as_ptr(), c_format.as_ptr(), &mut time) };

    let rest =
        end.addr().checked_sub(text.as_ptr().addr()).and_then(|at| text.as_bytes().get(at..));
    let Some(rest) =
        rest.filter(|it| it.first().is_none_or(|&next| b" \t\n\x0B\x0C\r".contains(&next)))
    else {
        return Err(Signal::error(format_args!(
            "the date {value} does not have the format {format}"
        )));
    };

    if time.tm_mday != 0 {
        let (day, _) = normalize(
            List::from(broken_down(&libc::tm { tm_hour: 0, tm_sec: 0, ..time }, 0.0)).into(),
        )?;
        time.tm_wday = if time.tm_wday == UNKNOWN.0 { day.tm_wday } else { time.tm_wday };
        time.tm_yday = if time.tm_yday == UNKNOWN.1 { day.tm_yday } else { time.tm_yday };
    }
    let mut fields = broken_down(&time, 0.0);
    if !rest.is_empty() {
        fields.push(utf8::repair(rest)?.into());
    }
    Ok(List::from(fields).into())
}
