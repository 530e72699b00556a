//! The head of a response, as nginx's filters expect it.

use std::ptr::{self, NonNull};

use http::StatusCode;
use nginx_sys::{
    NGX_HTTP_HEAD, ngx_hash_strlow, ngx_http_request_t, ngx_list_push, ngx_list_t, ngx_table_elt_t,
};

use super::error::NoMemory;
use super::ffi::{check, shim};
use super::memory::MemoryPool;
use crate::ascii;
use crate::proto::{Head, Header, Headers, essence};

/// # Safety
/// `r` must be alive, here and in the functions below.
pub unsafe fn set_head(
    r: *mut ngx_http_request_t,
    head: &Head,
    length: Option<usize>,
) -> Result<(), NoMemory> {
    // SAFETY: the caller's promise; the names and values are copied into the request's pool.
    unsafe {
        // The client's conditions are for the servers to judge.
        shim::ngx_shim_disable_not_modified(r);
        let out = &raw mut (*r).headers_out;
        (*out).status = head.status.as_u16().into();

        // A server's length stands for a body that the client expects to be absent, and where it
        // states none, nor do we.
        let is_absent =
            (*r).method == NGX_HTTP_HEAD as usize || head.status == StatusCode::NOT_MODIFIED;
        let length = match (head.headers.get("content-length"), length) {
            (Some(stated), Some(0)) if is_absent => stated.text().parse().ok(),
            (None, _) if head.relayed => None,
            _ => length,
        };
        (*out).content_length_n = length.and_then(|it| it.try_into().ok()).unwrap_or(-1);

        if let Some(trailers) = &head.trailers {
            shim::ngx_shim_expect_trailers(r);
            add_trailers(r, trailers)?;
        }
        // `expires` finds a header only by the link that `add` and `relay` make to it.
        let is_kept = |header: &Header| head.keeps_cache_control && header.is("cache-control");
        for header in head.headers.iter().take_while(|_| head.keeps_cache_control).filter(is_kept) {
            push(&raw mut (*out).headers, element(MemoryPool::new((*r).pool), header)?)?;
        }
        let mut others = head.headers.iter().filter(|header| !is_kept(header));
        if head.relayed { relay(r, head, others) } else { others.try_for_each(|it| add(r, it)) }
    }
}

/// Hands a server's head to nginx's own code for those of `proxy_pass`, so that filters,
/// `auth_request` and the `$upstream_http_` variables cannot tell the two apart.
unsafe fn relay<'a>(
    r: *mut ngx_http_request_t,
    head: &Head,
    headers: impl Iterator<Item = Header<'a>>,
) -> Result<(), NoMemory> {
    // SAFETY: the caller's promise.
    unsafe {
        let pool = MemoryPool::new((*r).pool);
        // nginx has this line itself.
        if head.status != StatusCode::OK || *head.reason != *b"OK" {
            let line = [head.status.as_str().as_bytes(), b" ", &head.reason].concat();
            (*r).headers_out.status_line = pool.string(&line)?;
        }

        check(shim::ngx_shim_upstream_create(r), || NoMemory)?;
        for header in headers {
            let passes = !is_hidden(header) && !header.is("content-length");
            let status = shim::ngx_shim_upstream_header(r, &element(pool, header)?, passes.into());
            check(status, || NoMemory)?;
        }
    }
    Ok(())
}

/// What `proxy_pass` keeps from the client too.
fn is_hidden(header: Header) -> bool {
    let is_accel = header.name().get(..8).is_some_and(|it| ascii::eq_any_case(it, b"x-accel-"));
    is_accel || header.is_any(&["date", "server", "x-pad"])
}

/// Adds a header to an answer of the module's own.
pub unsafe fn add(r: *mut ngx_http_request_t, header: Header) -> Result<(), NoMemory> {
    // SAFETY: the caller's promise.
    unsafe {
        let (pool, out) = (MemoryPool::new((*r).pool), &raw mut (*r).headers_out);

        if header.is("content-type") {
            (*out).content_type_len = essence(header.value()).len();
            (*out).content_type = pool.string(header.value())?;
            (*out).content_type_lowcase = ptr::null_mut();
            return Ok(());
        }

        let place = push(&raw mut (*out).headers, element(pool, header)?)?;

        // nginx would add a second of these, or its filters look for them.
        match std::slice::from_raw_parts((*place).lowcase_key, header.name().len()) {
            b"cache-control" => check(shim::ngx_shim_link_cache_control(r, place), || NoMemory)?,
            b"date" => (*out).date = place,
            b"etag" => (*out).etag = place,
            b"expires" => (*out).expires = place,
            b"last-modified" => (*out).last_modified = place,
            b"server" => (*out).server = place,
            _ => {}
        }
    }
    Ok(())
}

pub unsafe fn add_trailers(r: *mut ngx_http_request_t, trailers: &Headers) -> Result<(), NoMemory> {
    // SAFETY: the caller's promise.
    unsafe {
        let (pool, list) = (MemoryPool::new((*r).pool), &raw mut (*r).headers_out.trailers);
        trailers.iter().try_for_each(|trailer| push(list, element(pool, trailer)?).map(drop))
    }
}

/// `list` must be a live list of headers.
unsafe fn push(
    list: *mut ngx_list_t,
    element: ngx_table_elt_t,
) -> Result<*mut ngx_table_elt_t, NoMemory> {
    // SAFETY: the caller's promise.
    unsafe {
        let place = NonNull::new(ngx_list_push(list).cast::<ngx_table_elt_t>()).ok_or(NoMemory)?;
        place.write(element);
        Ok(place.as_ptr())
    }
}

fn element(pool: MemoryPool, header: Header) -> Result<ngx_table_elt_t, NoMemory> {
    let [key, value, lower] = pool.strings([header.name(), header.value(), header.name()])?;
    // SAFETY: `lower` has so many bytes. What else an element may have is a pointer.
    unsafe {
        let hash = ngx_hash_strlow(lower.data, lower.data, lower.len);
        Ok(ngx_table_elt_t { hash, key, value, lowcase_key: lower.data, ..std::mem::zeroed() })
    }
}
