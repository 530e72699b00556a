//! Reads directives, and compiles them into what each location does.

mod adjustments;
mod balancing;
mod checks;
mod compile;
mod declared;
mod declared_fetching;
mod error;
mod fetching;
mod location;
mod main;
mod privacy;
mod proxy;
mod sets;
mod tls;
pub mod values;
mod variables;
mod watching;

pub use compile::compile_content;
pub use error::Error;
pub use location::{Content, LocationConf};
pub use main::{FanoutConf, MainConf};
pub use watching::Watching;
