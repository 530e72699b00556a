//! The table of directives.

use std::ffi::{CStr, c_char, c_void};
use std::time::Duration;

use nginx_sys::{
    NGX_CONF_1MORE, NGX_CONF_2MORE, NGX_CONF_NOARGS, NGX_CONF_TAKE1, NGX_CONF_TAKE2,
    NGX_CONF_TAKE3, NGX_CONF_TAKE12, NGX_HTTP_LIF_CONF, NGX_HTTP_LMT_CONF, NGX_HTTP_LOC_CONF,
    NGX_HTTP_LOC_CONF_OFFSET, NGX_HTTP_MAIN_CONF, NGX_HTTP_SRV_CONF, ngx_command_t, ngx_conf_t,
    ngx_str_t,
};
use ngx::http::{HttpModule, HttpModuleMainConf};

use super::config::values::{
    self, choice, count, flag, once, parameter, percent, positive, size, time, timeout,
};
use super::config::{Error, LocationConf, MainConf};
use super::handler;
use super::lookup::Module;
use crate::engine::{Concurrency, Require, Retries, RetryBudget, Stragglers, Trigger};
use crate::format;
use crate::location::IgnoreAbort;
use crate::nginx::conf::Conf;
use crate::nginx::tls;
use crate::proto::{Bind, Statuses};
use crate::response::Cause;
use crate::spool::SpoolOptions;
use crate::upstream::Breaker;
use crate::zone::Rate;

const HTTP: u32 = NGX_HTTP_MAIN_CONF;
const INHERITED: u32 = NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF;
const CONTENT: u32 = NGX_HTTP_LOC_CONF | NGX_HTTP_LIF_CONF | NGX_HTTP_LMT_CONF;

/// A directive's name, its nginx flags, and the function that reads it.
struct Directive(&'static CStr, u32, fn(&mut DirectiveLine) -> Result<(), Error>);

/// A directive as it was written, and what it may change. nginx has counted the arguments.
struct DirectiveLine<'a> {
    name: &'a str,
    args: &'a [&'a str],
    conf: &'a Conf,
    main: &'a mut MainConf,
    location: &'a mut LocationConf,
}

/// A directive that sets one inherited value from one argument.
macro_rules! setting {
    ($name:literal, $field:ident, $parse:expr) => {
        Directive($name, INHERITED | NGX_CONF_TAKE1, |line| {
            once(&mut line.location.overrides.$field, $parse(line.args[0])?, line.name)
        })
    };
}

const DIRECTIVES: &[Directive] = &[
    Directive(c"fanout_task", CONTENT | NGX_CONF_2MORE, declare),
    Directive(c"fanout_each", CONTENT | NGX_CONF_1MORE, declare),
    Directive(c"fanout_map", CONTENT | NGX_CONF_2MORE, declare),
    Directive(c"fanout_set", CONTENT | NGX_CONF_TAKE3, declare),
    Directive(c"fanout_batch", CONTENT | NGX_CONF_1MORE, declare),
    Directive(c"fanout_compute", CONTENT | NGX_CONF_1MORE, declare),
    Directive(c"fanout_metrics", CONTENT | NGX_CONF_NOARGS, |line| {
        line.main.add_metrics(line.conf, Module::module())?;
        declare(line)
    }),
    Directive(c"fanout_admin", NGX_HTTP_LOC_CONF | NGX_CONF_NOARGS | NGX_CONF_TAKE1, declare),
    Directive(c"fanout_job", CONTENT | NGX_CONF_TAKE1, declare),
    Directive(c"fanout_every", NGX_HTTP_LOC_CONF | NGX_CONF_TAKE1, |line| {
        once(&mut line.location.period, (timeout(line.args[0])?, line.conf.position()), line.name)
    }),
    setting!(c"fanout_concurrency", concurrency, concurrency),
    setting!(c"fanout_timeout", timeout, timeout),
    setting!(c"fanout_answer_timeout", answer_timeout, timeout),
    setting!(c"fanout_task_timeout", task_timeout, |text| timeout(text).map(Some)),
    setting!(c"fanout_connect_timeout", connect_timeout, timeout),
    setting!(c"fanout_read_timeout", read_timeout, timeout),
    setting!(c"fanout_program_timeout", program_timeout, timeout),
    setting!(c"fanout_http_version", http_version, values::http_version),
    setting!(c"fanout_buffering", buffering, flag),
    setting!(c"fanout_require", require, require),
    Directive(c"fanout_stragglers", INHERITED | NGX_CONF_TAKE1, stragglers),
    setting!(c"fanout_stagger", stagger, time),
    setting!(c"fanout_ignore_client_abort", ignore_client_abort, ignore_abort),
    Directive(c"fanout_format", INHERITED | NGX_CONF_TAKE12, format),
    setting!(c"fanout_intercept_errors", intercept_errors, flag),
    setting!(c"fanout_report_body", report_body, flag),
    setting!(c"fanout_report_timing", report_timing, flag),
    Directive(c"fanout_log", INHERITED | NGX_CONF_1MORE, |line| {
        line.location.watching.read_log(line.args, line.conf)
    }),
    Directive(c"fanout_trace", INHERITED | NGX_CONF_1MORE, |line| {
        line.location.watching.read_trace(line.args, line.conf)
    }),
    setting!(c"fanout_max_body", max_body, size),
    setting!(c"fanout_max_buffered", max_buffered, size),
    setting!(c"fanout_max_tasks", max_tasks, positive),
    setting!(c"fanout_max_depth", max_depth, positive),
    setting!(c"fanout_ssl_verify", ssl_verify, flag),
    setting!(c"fanout_ssl_trusted_certificate", ssl_trusted_certificate, text),
    setting!(c"fanout_ssl_name", ssl_name, text),
    setting!(c"fanout_ssl_certificate", ssl_certificate, text),
    setting!(c"fanout_ssl_certificate_key", ssl_certificate_key, text),
    setting!(c"fanout_ssl_session_reuse", ssl_session_reuse, flag),
    setting!(c"fanout_ssl_ciphers", ssl_ciphers, |list| text(list).map(Some)),
    setting!(c"fanout_ssl_crl", ssl_crl, text),
    setting!(c"fanout_ssl_verify_depth", ssl_verify_depth, count),
    Directive(c"fanout_ssl_password_file", INHERITED | NGX_CONF_TAKE1, |line| {
        let file = line.main.tls.read_passwords(line.args[0], line.conf)?;
        once(&mut line.location.overrides.ssl_password_file, Some(file), line.name)
    }),
    Directive(c"fanout_ssl_protocols", INHERITED | NGX_CONF_1MORE, ssl_protocols),
    Directive(c"fanout_ssl_conf_command", INHERITED | NGX_CONF_TAKE2, |line| {
        let command = [line.args[0].into(), line.args[1].into()];
        line.location.overrides.ssl_conf_commands.get_or_insert_default().push(command);
        Ok(())
    }),
    Directive(c"fanout_bind", INHERITED | NGX_CONF_TAKE12, bind),
    Directive(c"fanout_success", INHERITED | NGX_CONF_1MORE, |line| {
        once(&mut line.location.overrides.success, statuses(line.args)?, line.name)
    }),
    Directive(c"fanout_success_if", INHERITED | NGX_CONF_TAKE1, |line| {
        let script = values::script_or_off(line.args[0], line.conf)?;
        once(&mut line.location.overrides.success_if, script, line.name)
    }),
    Directive(c"fanout_agree", INHERITED | NGX_CONF_TAKE1, |line| {
        let script = values::script_or_off(line.args[0], line.conf)?;
        once(&mut line.location.overrides.agree, script, line.name)
    }),
    Directive(c"fanout_pass_status", INHERITED | NGX_CONF_1MORE, |line| {
        once(&mut line.location.overrides.pass_status, statuses(unless_off(line.args))?, line.name)
    }),
    Directive(c"fanout_pass_header", INHERITED | NGX_CONF_1MORE, pass_header),
    Directive(c"fanout_retries", INHERITED | NGX_CONF_1MORE, retries),
    Directive(c"fanout_breaker", INHERITED | NGX_CONF_TAKE12, breaker),
    Directive(c"fanout_rate", INHERITED | NGX_CONF_TAKE12, rate),
    Directive(c"fanout_set_header", INHERITED | NGX_CONF_TAKE2, |line| {
        let header = values::header(line.args[0], line.args[1])?;
        line.location.overrides.headers.get_or_insert_default().push(header);
        Ok(())
    }),
    Directive(c"fanout_report_headers", INHERITED | NGX_CONF_1MORE, |line| {
        add_names(line.location.overrides.report_headers.get_or_insert_default(), line.args)
    }),
    Directive(c"fanout_keepalive", HTTP | NGX_CONF_TAKE12, keepalive),
    Directive(c"fanout_spool", HTTP | NGX_CONF_1MORE, spool),
    Directive(c"fanout_max_runners", HTTP | NGX_CONF_TAKE1, |line| {
        once(&mut line.main.max_runners, count(line.args[0])?, line.name)
    }),
    Directive(c"fanout_max_memory", HTTP | NGX_CONF_TAKE1, |line| {
        once(&mut line.main.max_memory, size(line.args[0])?, line.name)
    }),
    Directive(c"fanout_cache_size", HTTP | NGX_CONF_TAKE1, |line| {
        once(&mut line.main.cache_size, values::cache_size(line.args[0])?, line.name)
    }),
    Directive(c"fanout_max_detached", HTTP | NGX_CONF_TAKE1, |line| {
        once(&mut line.main.max_detached, count(line.args[0])?, line.name)
    }),
];

/// The same table in nginx's form. An empty entry marks its end.
pub static mut COMMANDS: [ngx_command_t; DIRECTIVES.len() + 1] = {
    let mut commands = [ngx_command_t::empty(); DIRECTIVES.len() + 1];
    let mut index = 0;
    while index < DIRECTIVES.len() {
        let Directive(name, flags, _) = DIRECTIVES[index];
        commands[index] = ngx_command_t {
            name: ngx_str_t { len: name.count_bytes(), data: name.as_ptr().cast_mut().cast() },
            type_: flags as _,
            set: Some(read),
            conf: NGX_HTTP_LOC_CONF_OFFSET,
            offset: index,
            post: std::ptr::null_mut(),
        };
        index += 1;
    }
    commands
};

unsafe extern "C" fn read(
    cf: *mut ngx_conf_t,
    command: *mut ngx_command_t,
    location: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx passes the configuration that it is reading, one of `COMMANDS`, and the
    // location configuration that this module made for the block.
    let (conf, index, main, location) = unsafe {
        let main = Module::main_conf_mut(&*cf);
        (Conf::new(cf), (*command).offset, main, &mut *location.cast::<LocationConf>())
    };

    let Directive(name, _, read_line) = DIRECTIVES[index];
    let name = &*name.to_string_lossy();
    let run = || {
        let (words, main) = (conf.words()?, main.ok_or(Error::NoHttp)?);
        read_line(&mut DirectiveLine { name, args: &words[1..], conf: &conf, main, location })
    };
    let describe = |error: Error| Error::Directive(name.into(), error.into()).at(&conf.position());
    conf.report(|| run().map_err(describe))
}

/// Reads a directive that gives its location content.
fn declare(line: &mut DirectiveLine) -> Result<(), Error> {
    line.location.claim(line.conf, handler::content)?.read(line.name, line.args, line.conf)
}

fn text(text: &str) -> Result<String, Error> {
    Ok(text.to_owned())
}

fn concurrency(text: &str) -> Result<Concurrency, Error> {
    match text.ends_with('%') {
        true => percent(text, 1..=100).map(Concurrency::Percent),
        false => positive(text).map(Concurrency::Count),
    }
}

fn require(text: &str) -> Result<Require, Error> {
    choice(text, &[("all", Require::All), ("majority", Require::Majority)])
        .or_else(|_| count(text).map(Require::Count))
        .map_err(|_| values::invalid(text, "all, majority or a number"))
}

fn stragglers(line: &mut DirectiveLine) -> Result<(), Error> {
    use Stragglers::{Cancel, Detach, Drain, Wait};
    let all = [
        ("wait", Wait),
        ("cancel", Cancel),
        ("drain", Drain),
        ("detach", Detach),
        ("persist", Detach),
    ];
    let overrides = &mut line.location.overrides;
    overrides.persists = Some(line.args[0].eq_ignore_ascii_case("persist"));
    once(&mut overrides.stragglers, choice(line.args[0], &all)?, line.name)
}

fn ignore_abort(text: &str) -> Result<IgnoreAbort, Error> {
    use IgnoreAbort::{Off, On, Writes};
    choice(text, &[("on", On), ("off", Off), ("writes", Writes)])
}

fn statuses(args: &[&str]) -> Result<Statuses, Error> {
    args.iter().map(|text| values::statuses(text)).collect::<Result<_, _>>().map(Statuses)
}

fn format(line: &mut DirectiveLine) -> Result<(), Error> {
    let name = choice(line.args[0], &format::Name::ALL)?;
    line.location.overrides.shape = Some(match (name, line.args.get(1)) {
        (format::Name::Jq, Some(program)) => Some(values::script(program, line.conf)?),
        (format::Name::Jq, None) => {
            return Err(values::invalid(line.args[0], "followed by a program"));
        }
        (_, Some(other)) => return Err(Error::Parameter(other.to_string())),
        (_, None) => None,
    });
    once(&mut line.location.overrides.format, name, line.name)
}

fn pass_header(line: &mut DirectiveLine) -> Result<(), Error> {
    for text in line.args {
        if values::header_name(text)?.is_of_transfer() {
            return Err(Error::ReservedHeader(text.to_string()));
        }
    }
    add_names(line.location.overrides.pass_headers.get_or_insert_default(), unless_off(line.args))
}

fn unless_off<'a>(args: &'a [&'a str]) -> &'a [&'a str] {
    if args == ["off"] { &[] } else { args }
}

fn retries(line: &mut DirectiveLine) -> Result<(), Error> {
    let has_count = !line.args[0].contains('=') && line.args[0] != "non_idempotent";
    line.location.overrides.retry_count = Some(has_count.then(|| count(line.args[0])).transpose()?);

    let mut retries = Retries::default();
    for text in &line.args[usize::from(has_count)..] {
        match parameter(text) {
            ("backoff", Some(value)) => retries.backoff = time(value)?,
            ("max", Some(value)) => once(&mut retries.max, timeout(value)?, text)?,
            ("on", Some(list)) => {
                let triggers = list.split(',').map(trigger).collect::<Result<_, _>>()?;
                once(&mut retries.on, triggers, text)?;
            }
            ("budget", Some(value)) => {
                once(&mut retries.budget, RetryBudget::new(percent(value, 0..=1000)?), text)?;
            }
            ("non_idempotent", None) => retries.non_idempotent = true,
            _ => return Err(Error::Parameter(text.to_string())),
        }
    }
    once(&mut line.location.overrides.retries, retries, line.name)
}

fn trigger(text: &str) -> Result<Trigger, Error> {
    use Cause::{Connect, Overloaded, Protocol, Resolve, Timeout, Tls, Unavailable};
    let causes = [Resolve, Connect, Tls, Timeout, Protocol, Unavailable, Overloaded];
    let expected = "an error such as connect, a status, or a class such as 5xx";

    (choice(text, &causes.map(|it| (it.name(), it))).map(Trigger::Error))
        .or_else(|_| choice(text, &[("rejected", ())]).map(|()| Trigger::Rejected))
        .or_else(|_| values::statuses(text).map(Trigger::Status))
        .map_err(|_| values::invalid(text, expected))
}

fn breaker(line: &mut DirectiveLine) -> Result<(), Error> {
    let time = match line.args.get(1).map(|text| parameter(text)) {
        None => Duration::from_secs(10),
        Some(("time", Some(value))) if line.args[0] != "off" => timeout(value)?,
        Some(_) => return Err(Error::Parameter(line.args[1].into())),
    };
    let errors = (line.args[0] != "off").then(|| positive(line.args[0])).transpose()?;
    let breaker = errors.map(|errors| Breaker { errors, time });
    once(&mut line.location.overrides.breaker, breaker, line.name)
}

fn rate(line: &mut DirectiveLine) -> Result<(), Error> {
    let interval = values::rate_interval(line.args[0])?;
    let burst = match line.args.get(1).map(|text| parameter(text)) {
        None => 1,
        Some(("burst", Some(value))) if interval.is_some() => positive(value)? as u32,
        Some(_) => return Err(Error::Parameter(line.args[1].into())),
    };
    let rate = interval.map(|interval| Rate { interval, burst });
    once(&mut line.location.overrides.rate, rate, line.name)
}

fn add_names(names: &mut Vec<String>, args: &[&str]) -> Result<(), Error> {
    for text in args {
        let name = values::header_name(text)?.lower_case_name();
        if !names.contains(&name) {
            names.push(name);
        }
    }
    Ok(())
}

fn ssl_protocols(line: &mut DirectiveLine) -> Result<(), Error> {
    let protocols = line.location.overrides.ssl_protocols.get_or_insert_default();
    for text in line.args {
        protocols.push(choice(text, &tls::PROTOCOLS.map(|name| (name, name)))?);
    }
    Ok(())
}

fn bind(line: &mut DirectiveLine) -> Result<(), Error> {
    let (address, transparent) = match *line.args {
        ["off"] => ("", false),
        [address, ..] if !address.contains('$') && Bind::parse(address, false).is_none() => {
            return Err(values::invalid(address, "an IP address, with or without a port"));
        }
        [_, other] if other != "transparent" => return Err(Error::Parameter(other.into())),
        _ => (line.args[0], line.args.len() > 1),
    };
    if transparent {
        line.conf.allow_transparent()?;
    }
    once(&mut line.location.overrides.bind, (address.into(), transparent), line.name)
}

fn spool(line: &mut DirectiveLine) -> Result<(), Error> {
    if line.main.spool.is_some() {
        return Err(Error::Duplicate(line.name.into()));
    }
    let (mut max_size, mut keep) = (None, None);
    for text in &line.args[1..] {
        match parameter(text) {
            ("max_size", Some(size)) => once(&mut max_size, values::disk_size(size)?, text)?,
            ("keep", Some(value)) => once(&mut keep, time(value)?, text)?,
            _ => return Err(Error::Parameter(text.to_string())),
        }
    }

    let path = line.args[0].strip_suffix('/').unwrap_or(line.args[0]);
    if path.is_empty() || path.contains('$') {
        return Err(values::invalid(line.args[0], "a directory without variables"));
    }
    line.main.spool = Some(SpoolOptions {
        directory: line.conf.add_directory(path)?,
        max_size: max_size.unwrap_or(1 << 30),
        keep: keep.unwrap_or(Duration::from_secs(24 * 3600)),
    });
    line.main.in_use = true;
    Ok(())
}

fn keepalive(line: &mut DirectiveLine) -> Result<(), Error> {
    let idle = line.args.get(1).map(|text| match parameter(text) {
        ("timeout", Some(value)) => timeout(value),
        _ => Err(Error::Parameter(text.to_string())),
    });
    once(&mut line.main.keepalive, (count(line.args[0])?, idle.transpose()?), line.name)
}
