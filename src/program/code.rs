//! A program as jaq runs it.

use jaq_core::data::HasLut;
use jaq_core::{DataT, Filter, Lut};
use jaq_json::Val;

pub struct Code {
    pub filter: Filter<Data>,
    /// The paths that the program spells out, such as `.user.id`.
    pub paths: Vec<Vec<Val>>,
}

/// Tells jaq the type of values, and that native functions can see the `Code`.
pub struct Data;

impl DataT for Data {
    type V<'a> = Val;
    type Data<'a> = &'a Code;
}

impl<'a> HasLut<'a, Data> for &'a Code {
    fn lut(&self) -> &'a Lut<Data> {
        &self.filter.lut
    }
}
