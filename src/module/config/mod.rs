//! From directives to what each location does.

mod adjustments;
mod checks;
mod compile;
mod content;
mod declared;
mod error;
mod location;
mod main;
mod persist;
mod privacy;
mod proxy;
mod sets;
mod tls;
mod trace;
pub mod values;
mod variables;
mod watching;

pub use content::{Content, FanoutConf};
pub use declared::Declared;
pub use error::Error;
pub use location::LocationConf;
pub use main::MainConf;
pub use persist::read_spool;
pub use watching::Watching;
