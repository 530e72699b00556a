//! The JSON batch format of OData 4.01 and Microsoft Graph.

mod bounds;
mod item;
mod request;
mod response;
#[cfg(test)]
mod tests;

pub use bounds::{Bounds, Placed, Prefix};
pub use item::Item;
pub use request::parse;
pub use response::{render, write_response};
