//! How callbacks find the module's configuration.

use nginx_sys::ngx_module_t;
use ngx::http::{HttpModule, HttpModuleLocationConf, HttpModuleMainConf};

use super::config::{LocationConf, MainConf};

unsafe extern "C" {
    /// The definition imports every callback, so callbacks use the symbol to avoid an import cycle.
    static mut ngx_http_fanout_module: ngx_module_t;
}

pub struct Module;

impl HttpModule for Module {
    fn module() -> &'static ngx_module_t {
        let module = &raw const ngx_http_fanout_module;
        // SAFETY: nginx writes to it only while loading modules, before any callback.
        unsafe { &*module }
    }
}

// SAFETY: nginx has the module create a value of this type.
unsafe impl HttpModuleMainConf for Module {
    type MainConf = MainConf;
}

// SAFETY: nginx has the module create a value of this type.
unsafe impl HttpModuleLocationConf for Module {
    type LocationConf = LocationConf;
}
