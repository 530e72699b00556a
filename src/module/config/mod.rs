//! From directives to what each location does.

mod compile;
mod content;
mod declared;
mod error;
mod location;
mod main;
mod tls;
pub mod values;

pub use content::Content;
pub use declared::Declared;
pub use error::Error;
pub use location::LocationConf;
pub use main::MainConf;
