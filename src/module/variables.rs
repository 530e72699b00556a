//! The `$fanout_*` variables.

use nginx_sys::{ngx_http_request_t, ngx_http_variable_value_t, ngx_int_t};

use crate::nginx::conf::Conf;
use crate::nginx::request::ClientRequest;
use crate::nginx::{NoMemory, guard, status};
use crate::telemetry::Summary;

type VariableGetter = fn(&Summary) -> String;

pub const SERVER_TIMING: &str = "fanout_server_timing";

pub const VARIABLES: [(&str, VariableGetter); 5] = [
    ("fanout_succeeded", |summary| summary.succeeded().to_string()),
    ("fanout_failed", |summary| summary.failed().to_string()),
    ("fanout_failed_tasks", Summary::failed_tasks),
    ("fanout_time", Summary::seconds),
    (SERVER_TIMING, Summary::server_timing),
];

pub fn add(conf: &Conf) -> Result<(), NoMemory> {
    let mut variables = VARIABLES.iter().enumerate();
    variables.try_for_each(|(index, (name, _))| conf.add_variable(name, Some(get), index))
}

unsafe extern "C" fn get(
    r: *mut ngx_http_request_t,
    value: *mut ngx_http_variable_value_t,
    index: usize,
) -> ngx_int_t {
    // SAFETY: nginx passes a live request, and the place for the result.
    let (request, value) = unsafe { (ClientRequest::new(r), &mut *value) };
    status(guard(|| {
        let text = request.attached().map(|summary| VARIABLES[index].1(&summary));
        request.set_variable(value, text.as_deref()).is_ok()
    }))
}
