//! Requests in the JSON batch format of OData 4.01 and Microsoft Graph.

mod body;
mod bounds;
pub mod caller;
mod document;
mod entity;
mod error;
mod gateway;
mod item;
mod outline;
#[cfg(test)]
mod tests;

pub use bounds::{Bounds, Dialect};
pub use document::parse;
pub use entity::Entity;
pub use error::Error;
pub use gateway::{Entities, Gateway};
pub use item::BatchItem;
