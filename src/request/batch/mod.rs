//! Requests in the JSON batch format of OData 4.01 and Microsoft Graph.

mod body;
mod bounds;
mod document;
mod error;
mod gateway;
mod item;
mod outline;
#[cfg(test)]
mod tests;

pub use bounds::Bounds;
pub use document::parse;
pub use error::Error;
pub use gateway::Gateway;
pub use item::Item;
