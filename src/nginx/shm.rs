//! One value in shared memory, which workers share and reloads keep.

use std::ffi::c_void;
use std::marker::PhantomData;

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

pub struct Zone<T>(*mut ngx_shm_zone_t, PhantomData<T>);

impl<T: Shareable> Zone<T> {
    pub fn add(conf: &Conf, name: &str, owner: &'static ngx_module_t) -> Result<Self, NoMemory> {
        let mut name = conf.pool().string(name.as_bytes())?;
        // SAFETY: the name is in the configuration's pool, and the tag is only compared.
        unsafe {
            // The size includes space for the slab allocator's own tables.
            let size = size_of::<T>() + size_of::<T>() / 64 + 8 * ngx_pagesize;
            let tag = std::ptr::from_ref(owner).cast_mut().cast();
            let zone = ngx_shared_memory_add(conf.as_ptr(), &mut name, size, tag);
            zone.as_mut().ok_or(NoMemory)?.init = Some(init::<T>);
            Ok(Self(zone, PhantomData))
        }
    }

    /// Returns `None` until nginx has read the whole configuration and mapped the zone.
    pub fn get(&self) -> Option<&T> {
        // SAFETY: `data` is null or set by `init`, and stays mapped as long as the configuration.
        unsafe { (*self.0).data.cast::<T>().as_ref() }
    }
}

unsafe extern "C" fn init<T>(zone: *mut ngx_shm_zone_t, previous: *mut c_void) -> ngx_int_t {
    // SAFETY: nginx has mapped the zone and put a slab pool at its start; `previous` is the value
    // from the last configuration if the mapping is the same one.
    unsafe {
        if !previous.is_null() {
            (*zone).data = previous;
            return OK;
        }
        (*zone).data = ngx_slab_alloc((*zone).shm.addr.cast(), size_of::<T>());
        let Some(first) = (*zone).data.cast::<u8>().as_ref() else { return ERROR };
        // A new mapping is all zeros, and takes no memory until it is written to. Only an nginx that
        // was built with NGX_DEBUG_MALLOC has filled it.
        if *first != 0 {
            (*zone).data.write_bytes(0, size_of::<T>());
        }
        OK
    }
}
