//! Values in shared memory, which workers share and reloads keep.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;

use nginx_sys::{
    ngx_int_t, ngx_module_t, ngx_pagesize, ngx_shared_memory_add, ngx_shm_zone_t, ngx_slab_alloc,
};

use super::conf::Conf;
use super::error::NoMemory;
use super::ffi::{ERROR, OK};

/// # Safety
/// The type must consist of atomic integers alone, so that zeros are a valid value and any process
/// may write to it at any time.
pub unsafe trait Shareable: Sync {}

// SAFETY: it is an atomic integer.
unsafe impl Shareable for AtomicU64 {}

/// nginx's slab allocator keeps its own tables in the zone. They take these pages, and one part in 65.
const SPARE_PAGES: usize = 8;

pub struct Zone<T> {
    zone: *mut ngx_shm_zone_t,
    count: usize,
    values: PhantomData<T>,
}

impl<T: Shareable> Zone<T> {
    /// Adds a zone of `count` values. A reload keeps them, unless it changes their number.
    pub fn add(
        conf: &Conf,
        name: &str,
        count: usize,
        owner: &'static ngx_module_t,
    ) -> Result<Self, NoMemory> {
        let mut name = conf.pool().string(name.as_bytes())?;
        // SAFETY: the name is in the configuration's pool, and the tag is only compared.
        unsafe {
            let size = (count * size_of::<T>()).div_ceil(64) * 65 + SPARE_PAGES * ngx_pagesize;
            let tag = std::ptr::from_ref(owner).cast_mut().cast();
            let zone = ngx_shared_memory_add(conf.as_ptr(), &mut name, size, tag);
            zone.as_mut().ok_or(NoMemory)?.init = Some(init);
            Ok(Self { zone, count, values: PhantomData })
        }
    }

    /// Returns `None` until nginx has read the whole configuration and mapped the zone.
    pub fn get(&self) -> Option<&[T]> {
        // SAFETY: `data` is null or set by `init`, and stays mapped as long as the configuration.
        unsafe { std::ptr::slice_from_raw_parts((*self.zone).data.cast(), self.count).as_ref() }
    }
}

unsafe extern "C" fn init(zone: *mut ngx_shm_zone_t, previous: *mut c_void) -> ngx_int_t {
    // SAFETY: nginx has mapped the zone and put a slab pool at its start; `previous` is the value
    // from the last configuration if the mapping is the same one.
    unsafe {
        if !previous.is_null() {
            (*zone).data = previous;
            return OK;
        }
        let size = ((*zone).shm.size - SPARE_PAGES * ngx_pagesize) / 65 * 64;
        (*zone).data = ngx_slab_alloc((*zone).shm.addr.cast(), size);
        let Some(first) = (*zone).data.cast::<u8>().as_ref() else { return ERROR };
        // A new mapping is all zeros, and takes no memory until it is written to. Only an nginx that
        // was built with NGX_DEBUG_MALLOC has filled it.
        if *first != 0 {
            (*zone).data.write_bytes(0, size);
        }
        OK
    }
}
