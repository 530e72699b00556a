//! The head of a response, as nginx's filters expect it.

use std::ptr::{self, NonNull};

use http::StatusCode;
use nginx_sys::{NGX_HTTP_HEAD, ngx_http_request_t, ngx_list_push, ngx_table_elt_t};

use super::error::NoMemory;
use super::ffi::{OK, shim};
use super::memory::MemoryPool;
use crate::proto::Head;

/// # Safety
/// `r` must be alive.
pub unsafe fn set_head(
    r: *mut ngx_http_request_t,
    head: &Head,
    length: Option<usize>,
) -> Result<(), NoMemory> {
    // SAFETY: the caller's promise; the names and values are copied into the request's pool.
    unsafe {
        // The client's conditions are for the servers to judge.
        shim::ngx_shim_disable_not_modified(r);
        let (pool, out) = (MemoryPool::new((*r).pool), &raw mut (*r).headers_out);
        (*out).status = head.status.as_u16().into();
        (*out).content_length_n = length.map_or(-1, |length| length as _);
        if !head.reason.is_empty() {
            let line = [head.status.as_str().as_bytes(), b" ", &head.reason].concat();
            (*out).status_line = pool.string(&line)?;
        }

        // These state the length of a body that they do not have, if they state any.
        let head_only =
            (*r).method == NGX_HTTP_HEAD as usize || head.status == StatusCode::NOT_MODIFIED;
        let bodiless = head_only && length == Some(0);
        if bodiless {
            (*out).content_length_n = -1;
        }

        for field in head.headers.iter() {
            let value = pool.string(field.value())?;
            if field.is("content-type") {
                let essence = value.as_bytes().split(|&byte| byte == b';').next();
                (*out).content_type_len = essence.unwrap_or_default().trim_ascii_end().len();
                (*out).content_type = value;
                (*out).content_type_lowcase = ptr::null_mut();
            } else if field.is("content-length") {
                let stated = value.to_str().ok().and_then(|digits| digits.parse().ok());
                (*out).content_length_n =
                    stated.filter(|_| bodiless).unwrap_or((*out).content_length_n);
            } else {
                let (key, name) = (pool.string(field.name())?, field.lower_case_name());
                let lowcase_key = pool.string(name.as_ref())?.data;
                let header = ngx_list_push(&mut (*out).headers).cast::<ngx_table_elt_t>();
                let header = NonNull::new(header).ok_or(NoMemory)?.as_ptr();
                header.write(ngx_table_elt_t {
                    hash: 1,
                    key,
                    value,
                    lowcase_key,
                    ..std::mem::zeroed()
                });

                // Filters such as gzip and `expires` look for these.
                match &*name {
                    "content-encoding" => (*out).content_encoding = header,
                    "etag" => (*out).etag = header,
                    "expires" => (*out).expires = header,
                    "last-modified" => (*out).last_modified = header,
                    "cache-control" => {
                        (shim::ngx_shim_link_cache_control(r, header) == OK)
                            .then_some(())
                            .ok_or(NoMemory)?;
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(())
}
