//! The configuration, while nginx reads and merges it.

use std::ffi::{OsStr, c_char, c_void};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nginx_sys::{
    NGX_HTTP_VAR_NOCACHEABLE, ngx_add_path, ngx_array_push, ngx_conf_full_name, ngx_conf_t,
    ngx_hash_key_t, ngx_http_add_variable, ngx_http_core_loc_conf_t, ngx_http_get_variable_index,
    ngx_http_get_variable_pt, ngx_http_phases_NGX_HTTP_POST_READ_PHASE, ngx_http_request_t,
    ngx_http_variable_t, ngx_int_t, ngx_parse_offset, ngx_parse_size, ngx_parse_time, ngx_path_t,
    ngx_str_t,
};
use ngx::core::{NGX_CONF_ERROR, NGX_CONF_OK};
use ngx::http::{HttpModuleLocationConf, HttpModuleMainConf, NgxHttpCoreModule};

use super::error::{Error, NoMemory};
use super::ffi::{check, guard, shim};
use super::log::ErrorLog;
use super::memory::MemoryPool;
use super::resolver::NginxResolver;
use crate::log::{Level, Writer};

pub type Handler = unsafe extern "C" fn(*mut ngx_http_request_t) -> ngx_int_t;

pub struct Conf(*mut ngx_conf_t);

/// Where a directive stands, for errors that are found after the whole file is read.
#[derive(Clone, Debug, Default)]
pub struct Position(pub String);

/// One of nginx's variables, or a capture.
#[derive(Clone, Copy)]
pub enum VariableId {
    Indexed(usize),
    /// This is an indexed variable that holds a request's header or cookie.
    Header(usize),
    Capture(usize),
}

impl Conf {
    /// # Safety
    /// `cf` must be what nginx passed to the running callback, inside the `http` block.
    pub unsafe fn new(cf: *mut ngx_conf_t) -> Self {
        Self(cf)
    }

    pub(super) fn as_ptr(&self) -> *mut ngx_conf_t {
        self.0
    }

    pub(super) fn pool(&self) -> MemoryPool {
        // SAFETY: the configuration's pool outlives the callback.
        unsafe { MemoryPool::new((*self.0).pool) }
    }

    /// Runs a callback, and turns its error into the message and the result that nginx expects.
    pub fn report<E: fmt::Display>(&self, callback: impl FnOnce() -> Result<(), E>) -> *mut c_char {
        let error = match guard(callback) {
            Some(Ok(())) => return NGX_CONF_OK,
            Some(Err(error)) => error.to_string(),
            None => "fanout: internal error".into(),
        };
        // SAFETY: the log outlives the callback.
        unsafe { ErrorLog::new((*self.0).log) }.write(Level::Emerg, format_args!("{error}"));
        NGX_CONF_ERROR.cast()
    }

    /// Keeps `value` as long as the configuration lives. Returns null if there is no memory.
    pub fn keep<T: 'static>(&self, value: T) -> *mut c_void {
        self.pool().keep(value).map_or(std::ptr::null_mut(), <*mut T>::cast)
    }

    fn args(&self) -> &[ngx_str_t] {
        // SAFETY: while a directive is read, `args` holds its words.
        unsafe { (*(*self.0).args).as_slice() }
    }

    /// The name and the arguments of the directive being read.
    pub fn words(&self) -> Result<Vec<&str>, Error> {
        let invalid = |word: &ngx_str_t| Error::NotUtf8(word.as_bytes().into());
        self.args().iter().map(|word| word.to_str().map_err(|_| invalid(word))).collect()
    }

    /// Works like `words`, whatever their bytes.
    pub fn lossy_words(&self) -> Vec<String> {
        self.args().iter().map(ngx_str_t::to_string).collect()
    }

    pub fn position(&self) -> Position {
        // SAFETY: inside the `http` block there is a file.
        let file = unsafe { &*(*self.0).conf_file };
        Position(format!("{}:{}", file.file.name, file.line))
    }

    /// `name` is that of a variable or a capture. nginx checks later that it exists.
    pub fn variable(&self, name: &str) -> Result<VariableId, Error> {
        if let [digit @ b'1'..=b'9'] = name.as_bytes() {
            return Ok(VariableId::Capture(usize::from(digit - b'0')));
        }
        // SAFETY: nginx copies the name.
        let index = unsafe { ngx_http_get_variable_index(self.0, &mut borrow(name)) };
        let is_header = name.starts_with("http_") || name.starts_with("cookie_");
        let kind = if is_header { VariableId::Header } else { VariableId::Indexed };
        index.try_into().map(kind).map_err(|_| Error::Variable(name.into()))
    }

    /// Whether any module or directive defines the variable. This is known only when merging.
    pub fn has_variable(&self, name: &str) -> bool {
        // SAFETY: inside the `http` block the core module has these two lists, of these types.
        unsafe {
            let core = NgxHttpCoreModule::main_conf(&*self.0).expect("inside the http block");
            let names: &[ngx_hash_key_t] = (*core.variables_keys).keys.as_slice();
            let prefixes: &[ngx_http_variable_t] = core.prefix_variables.as_slice();
            names.iter().any(|it| it.key.as_bytes().eq_ignore_ascii_case(name.as_bytes()))
                || prefixes.iter().any(|it| name.as_bytes().starts_with(it.name.as_bytes()))
        }
    }

    /// Whether any directive uses the variable. This is known only after all merging.
    pub fn uses_variable(&self, name: &str) -> bool {
        // SAFETY: inside the `http` block the core module has this list, of this type.
        unsafe {
            let core = NgxHttpCoreModule::main_conf(&*self.0).expect("inside the http block");
            let used: &[ngx_http_variable_t] = core.variables.as_slice();
            used.iter().any(|it| it.name.as_bytes() == name.as_bytes())
        }
    }

    /// Reads a file whose path may be relative to the configuration's folder.
    pub fn read_file(&self, path: &str) -> std::io::Result<String> {
        // SAFETY: the cycle that is being configured outlives the callback.
        let folder = unsafe { (*(*self.0).cycle).conf_prefix };
        std::fs::read_to_string(Path::new(OsStr::from_bytes(folder.as_bytes())).join(path))
    }

    /// Has nginx make a directory for the workers, as it does `proxy_temp_path`. Returns its full path.
    pub fn add_directory(&self, path: &str) -> Result<PathBuf, Error> {
        let terminated = self.pool().string(format!("{path}\0").as_bytes())?;
        // SAFETY: a path starts out as zeros, and nginx keeps it and its name, which are in the pool.
        unsafe {
            let file = &*(*self.0).conf_file;
            let (conf_file, line) = (file.file.name.data, file.line);
            let name = ngx_str_t { len: path.len(), ..terminated };
            let mut added =
                self.pool().keep(ngx_path_t { name, conf_file, line, ..std::mem::zeroed() })?;
            // With this, nginx refuses to share it with a cache or with temporary files.
            (*added).data = added.cast();

            let error = || Error::Unusable(format!("directory \"{path}\""));
            check(ngx_conf_full_name((*self.0).cycle, &raw mut (*added).name, 0), error)?;
            check(ngx_add_path(self.0, &mut added), error)?;
            Ok(OsStr::from_bytes((*added).name.as_bytes()).into())
        }
    }

    /// Returns the first name and one address of the enclosing `server`. Call it only when merging.
    pub fn server(&self) -> [String; 2] {
        // SAFETY: the core module has merged, so every server has a name and an address.
        let texts =
            unsafe { [shim::ngx_shim_server_name(self.0), shim::ngx_shim_server_address(self.0)] };
        texts.map(|text| String::from_utf8_lossy(text.as_bytes()).into())
    }

    /// Adds a variable that is evaluated each time it is used; `get` receives `data`.
    pub fn add_variable(
        &self,
        name: &str,
        get: ngx_http_get_variable_pt,
        data: usize,
    ) -> Result<(), NoMemory> {
        let mut name = self.pool().string(name.as_bytes())?;
        let flags = NGX_HTTP_VAR_NOCACHEABLE as _;
        // SAFETY: the name is in the pool, and a non-null variable is ours to fill.
        let variable = unsafe { ngx_http_add_variable(self.0, &mut name, flags).as_mut() };
        let variable = variable.ok_or(NoMemory)?;
        variable.get_handler = get;
        variable.data = data;
        Ok(())
    }

    /// Has nginx call `handler` for each request, as soon as its head has been read. It runs before
    /// the handlers that were added earlier, such as that of the realip module.
    pub fn add_first_handler(&self, handler: Handler) -> Result<(), NoMemory> {
        // SAFETY: once all is merged, the core module has an array of handlers for each phase.
        unsafe {
            let core = NgxHttpCoreModule::main_conf_mut(&*self.0).expect("inside the http block");
            let phase = &mut core.phases[ngx_http_phases_NGX_HTTP_POST_READ_PHASE as usize];
            let place = ngx_array_push(&mut phase.handlers).cast::<Option<Handler>>();
            *place.as_mut().ok_or(NoMemory)? = Some(handler);
        }
        Ok(())
    }

    /// Has the workers keep the right to bind to another machine's address.
    pub fn allow_transparent(&self) -> Result<(), Error> {
        // SAFETY: the configuration is being read.
        let status = unsafe { shim::ngx_shim_allow_transparent(self.0) };
        check(status, || Error::NoTransparent)
    }

    /// Returns the block that is being read or merged.
    pub fn block(&self) -> Block<'_> {
        // SAFETY: every block inside `http` has the core module's location configuration.
        let core = NgxHttpCoreModule::location_conf_mut(unsafe { &*self.0 });
        Block(core.expect("inside the http block"))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What nginx's core knows of a location.
pub struct Block<'a>(&'a mut ngx_http_core_loc_conf_t);

impl Block<'_> {
    pub fn name(&self) -> String {
        String::from_utf8_lossy(self.0.name.as_bytes()).into_owned()
    }

    /// Whether this is an `if` or a `limit_except`.
    pub fn is_conditional(&self) -> bool {
        self.0.noname() != 0
    }

    /// Whether the block is a location that matches each path which begins with its name.
    pub fn is_prefix(&self) -> bool {
        // SAFETY: the shim only reads the block.
        unsafe { shim::ngx_shim_prefix_location(&*self.0) != 0 }
    }

    pub fn name_size(&self) -> usize {
        self.0.name.len
    }

    pub fn is_exact(&self) -> bool {
        self.0.exact_match() != 0
    }

    /// This is known only when merging.
    pub fn error_log(&self) -> ErrorLog {
        // SAFETY: it is a part of the configuration.
        unsafe { ErrorLog::new(self.0.error_log) }
    }

    pub fn is_limit_except(&self) -> bool {
        self.0.lmt_excpt() != 0
    }

    pub fn handler(&self) -> Option<Handler> {
        self.0.handler
    }

    pub fn set_handler(&mut self, handler: Handler) {
        self.0.handler = Some(handler);
    }

    /// Makes `location /a/` redirect `/a` to itself, as it does with `proxy_pass`.
    pub fn redirect_to_slash(&mut self) {
        if self.0.name.as_bytes().ends_with(b"/") {
            self.0.set_auto_redirect(1);
        }
    }

    /// This is known only when merging.
    pub fn resolver(&self) -> Option<NginxResolver> {
        // SAFETY: the core module merges before any other; until then the pointer is null or real.
        unsafe { NginxResolver::of(self.0) }
    }
}

pub fn parse_time(text: &str) -> Option<Duration> {
    // SAFETY: nginx only reads the text.
    let millis = unsafe { ngx_parse_time(&mut borrow(text), 0) };
    millis.try_into().ok().map(Duration::from_millis)
}

pub fn parse_size(text: &str) -> Option<usize> {
    // SAFETY: nginx only reads the text, starting with its last byte.
    (!text.is_empty()).then(|| unsafe { ngx_parse_size(&mut borrow(text)) })?.try_into().ok()
}

pub fn parse_offset(text: &str) -> Option<u64> {
    // SAFETY: as above.
    (!text.is_empty()).then(|| unsafe { ngx_parse_offset(&mut borrow(text)) })?.try_into().ok()
}

fn borrow(text: &str) -> ngx_str_t {
    ngx_str_t { len: text.len(), data: text.as_ptr().cast_mut() }
}
