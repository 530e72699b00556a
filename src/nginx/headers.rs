//! The head of a response, as nginx's filters expect it.

use std::ptr::{self, NonNull};

use http::StatusCode;
use nginx_sys::{
    NGX_HTTP_HEAD, ngx_http_request_t, ngx_list_push, ngx_list_t, ngx_str_t, ngx_table_elt_t,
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
        // The servers evaluate the client's conditional headers, so nginx must not.
        shim::ngx_shim_disable_not_modified(r);
        let out = &raw mut (*r).headers_out;
        (*out).status = head.status.as_u16().into();

        // A server's `Content-Length` is kept when the client expects no body. A relayed response
        // that has no `Content-Length` gets none.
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
        let (pool, is_relayed) = (MemoryPool::new((*r).pool), head.relayed);
        if is_relayed {
            // nginx has the line for `200 OK` itself.
            if head.status != StatusCode::OK || *head.reason != *b"OK" {
                let line = [head.status.as_str().as_bytes(), b" ", &head.reason].concat();
                (*out).status_line = pool.string(&line)?;
            }
            check(shim::ngx_shim_upstream_create(r), || NoMemory)?;
        }

        for (header, element) in elements(pool, &head.headers)? {
            if head.keeps_cache_control && header.is("cache-control") {
                // `expires` finds a header only by the link that the other two ways make to it.
                push(&raw mut (*out).headers, element)?;
            } else if is_relayed {
                // nginx's own code for the headers of `proxy_pass` gets them, so that filters,
                // `auth_request` and the `$upstream_http_` variables cannot tell the two apart.
                let passes = !is_hidden(header) && !header.is("content-length");
                check(shim::ngx_shim_upstream_header(r, &element, passes.into()), || NoMemory)?;
            } else {
                add(r, header, element)?;
            }
        }
    }
    Ok(())
}

/// Whether `proxy_pass` keeps this header from the client too.
fn is_hidden(header: Header) -> bool {
    let is_accel = header.name().get(..8).is_some_and(|it| ascii::eq_any_case(it, b"x-accel-"));
    is_accel || header.is_any(&["date", "server", "x-pad"])
}

/// Adds headers to an answer that nginx will make.
pub unsafe fn add_all(r: *mut ngx_http_request_t, headers: &Headers) -> Result<(), NoMemory> {
    // SAFETY: the caller's promise.
    unsafe { elements(MemoryPool::new((*r).pool), headers)?.try_for_each(|it| add(r, it.0, it.1)) }
}

unsafe fn add(
    r: *mut ngx_http_request_t,
    header: Header,
    element: ngx_table_elt_t,
) -> Result<(), NoMemory> {
    // SAFETY: the caller's promise.
    unsafe {
        let out = &raw mut (*r).headers_out;
        if header.is("content-type") {
            (*out).content_type_len = essence(header.value()).len();
            (*out).content_type = element.value;
            (*out).content_type_lowcase = ptr::null_mut();
            return Ok(());
        }

        // nginx needs a pointer to these headers, or it would add them again or its filters would miss them.
        let place = push(&raw mut (*out).headers, element)?;
        match std::slice::from_raw_parts(element.lowcase_key, element.key.len) {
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
        elements(pool, trailers)?.try_for_each(|(_, element)| push(list, element).map(drop))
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

/// Copies the lines into `pool` twice, the second time in lower case, and points into the copies.
#[inline]
fn elements(
    pool: MemoryPool,
    headers: &Headers,
) -> Result<impl Iterator<Item = (Header<'_>, ngx_table_elt_t)>, NoMemory> {
    let (copy, lower) = (pool.string(headers.text())?, pool.string(headers.text())?);
    // SAFETY: the copy is fresh, and has so many bytes.
    unsafe { std::slice::from_raw_parts_mut(lower.data, lower.len) }.make_ascii_lowercase();

    let offset = |part: &[u8]| part.as_ptr().addr() - headers.text().as_ptr().addr();
    // SAFETY: each name and value is a part of the text, and a `:` or a CR follows it there. That byte
    // becomes a NUL, as in nginx's own headers. What else an element may have is a pointer.
    Ok(headers.iter().map(move |header| unsafe {
        let [key, value] = [header.name(), header.value()].map(|part| {
            let data = copy.data.add(offset(part));
            data.add(part.len()).write(0);
            ngx_str_t { len: part.len(), data }
        });
        let lowcase_key = lower.data.add(offset(header.name()));
        (header, ngx_table_elt_t { hash: 1, key, value, lowcase_key, ..std::mem::zeroed() })
    }))
}
