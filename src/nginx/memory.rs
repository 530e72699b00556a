//! nginx's memory pools.

use std::ffi::c_void;
use std::ptr::NonNull;

use nginx_sys::{
    ngx_create_pool, ngx_destroy_pool, ngx_log_t, ngx_pcalloc, ngx_pnalloc, ngx_pool_cleanup_add,
    ngx_pool_t, ngx_str_t,
};

use super::error::NoMemory;
use super::ffi::guard;

/// A pool that someone else owns.
#[derive(Clone, Copy)]
pub struct MemoryPool(*mut ngx_pool_t);

impl MemoryPool {
    /// # Safety
    /// `pool` must outlive every use of the result.
    pub unsafe fn new(pool: *mut ngx_pool_t) -> Self {
        Self(pool)
    }

    /// Allocates space for `count` values, filled with zeros.
    pub fn zeroed<T>(self, count: usize) -> Result<*mut T, NoMemory> {
        // SAFETY: the pool is alive, and aligns for any of nginx's own types.
        let memory = unsafe { ngx_pcalloc(self.0, count * size_of::<T>()) };
        NonNull::new(memory.cast()).map(NonNull::as_ptr).ok_or(NoMemory)
    }

    /// Copies `bytes`, and adds the NUL that file names need.
    pub fn string(self, bytes: &[u8]) -> Result<ngx_str_t, NoMemory> {
        // SAFETY: the pool is alive, and the fresh space is longer than `bytes`.
        unsafe {
            let data = NonNull::new(ngx_pnalloc(self.0, bytes.len() + 1).cast::<u8>());
            let data = data.ok_or(NoMemory)?.as_ptr();
            data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            data.add(bytes.len()).write(0);
            Ok(ngx_str_t { len: bytes.len(), data })
        }
    }

    /// Keeps `value` until the pool is destroyed.
    pub fn keep<T: 'static>(self, value: T) -> Result<*mut T, NoMemory> {
        self.keep_with(value, release::<T>)
    }

    /// Works like `keep`. `handler` must call `release`, and identifies the value for a later search.
    pub fn keep_with<T: 'static>(
        self,
        value: T,
        handler: unsafe extern "C" fn(*mut c_void),
    ) -> Result<*mut T, NoMemory> {
        // SAFETY: the pool is alive, and a non-null entry is ours to fill.
        let cleanup = unsafe { ngx_pool_cleanup_add(self.0, 0).as_mut() }.ok_or(NoMemory)?;
        let value = Box::into_raw(Box::new(value));
        cleanup.handler = Some(handler);
        cleanup.data = value.cast();
        Ok(value)
    }
}

/// # Safety
/// `data` must be a `Box<T>` that nothing uses afterwards.
pub unsafe extern "C" fn release<T>(data: *mut c_void) {
    // SAFETY: the caller's promise.
    guard(|| drop(unsafe { Box::from_raw(data.cast::<T>()) }));
}

/// A pool of our own.
pub struct OwnedMemoryPool(NonNull<ngx_pool_t>);

impl OwnedMemoryPool {
    /// # Safety
    /// `log` must outlive the pool.
    pub unsafe fn new(log: *mut ngx_log_t) -> Result<Self, NoMemory> {
        // SAFETY: the size is above NGX_MIN_POOL_SIZE and a multiple of the pool's alignment.
        NonNull::new(unsafe { ngx_create_pool(512, log) }).map(Self).ok_or(NoMemory)
    }

    pub fn as_ptr(&self) -> *mut ngx_pool_t {
        self.0.as_ptr()
    }
}

impl Drop for OwnedMemoryPool {
    fn drop(&mut self) {
        // SAFETY: the pool is ours, and is destroyed once.
        unsafe { ngx_destroy_pool(self.0.as_ptr()) };
    }
}
