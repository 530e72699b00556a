//! Has nginx check a batch's item as it would check the batch's caller.

use http::StatusCode;
use nginx_sys::{NGX_DECLINED, ngx_http_request_t, ngx_int_t};

use crate::nginx::guard;
use crate::nginx::request::ClientRequest;
use crate::request::batch::caller;

/// Runs for every request, if any location has `fanout_batch`.
pub unsafe extern "C" fn handler(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    let request = unsafe { ClientRequest::new(r) };
    match guard(|| restore_address(&request)).unwrap_or(Err(StatusCode::INTERNAL_SERVER_ERROR)) {
        Ok(()) => NGX_DECLINED as ngx_int_t,
        Err(status) => status.as_u16() as ngx_int_t,
    }
}

fn restore_address(request: &ClientRequest) -> Result<(), StatusCode> {
    let proof = request.take_header(caller::HEADER).filter(|_| request.is_from_this_machine());
    let Some(proof) = proof else { return Ok(()) };

    // During a binary upgrade the other master has another key. Its items must not pass as local.
    let address = caller::verify(&proof).ok_or(StatusCode::FORBIDDEN)?;
    request.set_remote_address(address).or(Err(StatusCode::INTERNAL_SERVER_ERROR))
}
