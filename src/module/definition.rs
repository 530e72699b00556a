//! What nginx loads, and the callbacks that it names.

use std::ffi::{c_char, c_void};

use nginx_sys::{
    NGX_HTTP_MODULE, ngx_conf_t, ngx_cycle_t, ngx_http_module_t, ngx_int_t, ngx_module_t,
};
use ngx::core::NGX_CONF_OK;
use ngx::http::{HttpModule, HttpModuleLocationConf, HttpModuleMainConf};

use super::config::{Error, LocationConf, MainConf, compile_content};
use super::lookup::Module;
use super::{directives, handler, variables, worker};
use crate::location::Tasks;
use crate::nginx::commands::{self, Listener};
use crate::nginx::conf::Conf;
use crate::nginx::upstream::UpstreamBlock;
use crate::nginx::{guard, status};
use crate::request::batch;
use crate::upstream::Balancer;

static CONTEXT: ngx_http_module_t = ngx_http_module_t {
    preconfiguration: Some(preconfiguration),
    postconfiguration: Some(postconfiguration),
    create_main_conf: Some(create::<MainConf>),
    init_main_conf: Some(init_main_conf),
    create_srv_conf: None,
    merge_srv_conf: None,
    create_loc_conf: Some(create::<LocationConf>),
    merge_loc_conf: Some(merge_loc_conf),
};

#[cfg(feature = "export-modules")]
ngx::ngx_modules!(ngx_http_fanout_module);

#[unsafe(no_mangle)]
static mut ngx_http_fanout_module: ngx_module_t = ngx_module_t {
    ctx: (&raw const CONTEXT).cast_mut().cast(),
    commands: (&raw mut directives::COMMANDS).cast(),
    type_: NGX_HTTP_MODULE as _,
    init_module: Some(init_module),
    init_process: Some(init_process),
    exit_process: Some(exit_process),
    ..ngx_module_t::default()
};

unsafe extern "C" fn preconfiguration(cf: *mut ngx_conf_t) -> ngx_int_t {
    // SAFETY: nginx passes the configuration that it is reading.
    let conf = unsafe { Conf::new(cf) };
    let start = || {
        variables::add(&conf)?;
        let (is_wanted, on_location, on_balancer) =
            (LocationConf::is_relevant, note_directive, note_balancer);
        commands::intercept(&conf, Listener { is_wanted, on_location, on_balancer })
    };
    status(guard(|| start().is_ok()))
}

/// # Safety
/// `cf` must be the configuration that nginx is reading, inside the `http` block.
unsafe fn note_directive(cf: *mut ngx_conf_t) {
    // SAFETY: the caller guarantees that `cf` is valid.
    let (conf, location) = unsafe { (Conf::new(cf), Module::location_conf_mut(&*cf)) };
    if let Some(location) = location {
        location.note_directive(&conf);
    }
}

/// # Safety
/// As for `note_directive`.
unsafe fn note_balancer(cf: *mut ngx_conf_t, upstream: String, words: &[String]) {
    // SAFETY: the caller guarantees that `cf` is valid.
    let main = Module::main_conf_mut(unsafe { &*cf });
    if let Some((main, balancer)) = main.zip(Balancer::read(words)) {
        let last = main.balancers.entry(upstream).or_default();
        // `sticky` stands above any method, wherever it is written.
        if *last != Balancer::Unknown("sticky".into()) {
            *last = balancer;
        }
    }
}

unsafe extern "C" fn postconfiguration(cf: *mut ngx_conf_t) -> ngx_int_t {
    // SAFETY: nginx passes the configuration that it has merged.
    let (conf, main) = unsafe { (Conf::new(cf), Module::main_conf_mut(&*cf)) };
    let finish = || {
        let main = main.ok_or(Error::NoHttp)?;
        main.ranks_tasks = conf.uses_variable(variables::SERVER_TIMING);
        if main.fanouts.iter().any(|fanout| matches!(fanout.location.tasks, Tasks::Batch(_))) {
            batch::caller::make_key();
            conf.add_first_handler(handler::post_read)?;
        }
        main.add_tables(&conf, Module::module())?;
        main.add_cache(&conf, Module::module())?;
        main.proxy_settings.iter().try_for_each(|setting| setting.check())
    };
    status(Some(conf.report(finish) == NGX_CONF_OK))
}

unsafe extern "C" fn create<T: Default + 'static>(cf: *mut ngx_conf_t) -> *mut c_void {
    // SAFETY: nginx passes the configuration that it is reading.
    guard(|| unsafe { Conf::new(cf) }.keep(T::default())).unwrap_or(std::ptr::null_mut())
}

unsafe extern "C" fn init_main_conf(cf: *mut ngx_conf_t, main: *mut c_void) -> *mut c_char {
    // SAFETY: nginx passes the configuration that it has read, and what `create` made.
    let (conf, main, http) =
        unsafe { (Conf::new(cf), &mut *main.cast::<MainConf>(), Module::location_conf(&*cf)) };
    conf.report(|| {
        for upstream in UpstreamBlock::all(&conf) {
            let name = upstream.name();
            let balancer = main.balancers.remove(&name).unwrap_or_default();
            main.hosts.add_upstream(&name, Box::new(upstream), balancer);
        }
        // The `http` block is never merged, so its collector is made here.
        let http = http.ok_or(Error::NoHttp)?;
        main.add_collector(&http.watching, &http.overrides, &conf)
    })
}

unsafe extern "C" fn merge_loc_conf(
    cf: *mut ngx_conf_t,
    parent: *mut c_void,
    child: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx passes the configuration that it has read, and two values that `create` made.
    let (conf, main, parent, child) = unsafe {
        let main = Module::main_conf_mut(&*cf);
        (Conf::new(cf), main, &*parent.cast::<LocationConf>(), &mut *child.cast::<LocationConf>())
    };
    conf.report(|| {
        let main = main.ok_or(Error::NoHttp)?;
        child.merge(parent, main, &conf, handler::content)?;
        compile_content(child, main, &conf).map(|content| child.content = content)
    })
}

unsafe extern "C" fn init_module(cycle: *mut ngx_cycle_t) -> ngx_int_t {
    // SAFETY: nginx passes the new cycle.
    let main = Module::main_conf(unsafe { &*cycle });
    status(guard(|| main.inspect(|main| main.label_metrics())).map(|_| true))
}

unsafe extern "C" fn init_process(cycle: *mut ngx_cycle_t) -> ngx_int_t {
    // SAFETY: nginx passes the cycle, which lasts as long as the process.
    let main = Module::main_conf(unsafe { &*cycle });
    status(guard(|| main.filter(|main| main.in_use).is_none_or(worker::start)))
}

unsafe extern "C" fn exit_process(_: *mut ngx_cycle_t) {
    guard(worker::stop);
}
