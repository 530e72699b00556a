//! What each `$name` in a location's arguments and programs stands for.

use indexmap::IndexMap;

use super::declared::{Declared, SetSource};
use super::error::Error;
use crate::location::{Argument, Call, Script};
use crate::nginx::conf::{Conf, Position, VariableId};
use crate::request::{Slot, Template};

pub struct Variables<'a> {
    declared: &'a Declared,
    conf: &'a Conf,
    nginx: IndexMap<String, VariableId>,
    /// Whether `$fanout_page` may be used.
    pub has_pages: bool,
}

/// Which of the module's own variables may be used.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Reach {
    None,
    Sets,
    Item,
}

impl<'a> Variables<'a> {
    pub fn new(declared: &'a Declared, conf: &'a Conf) -> Self {
        Self { declared, conf, nginx: IndexMap::new(), has_pages: false }
    }

    /// Returns the nginx variables in use. `Slot::Variable` is an index into this list.
    pub fn finish(self) -> Vec<VariableId> {
        self.nginx.into_values().collect()
    }

    /// Returns the names of the nginx variables in use so far, in the same order.
    pub fn names(&self) -> Vec<String> {
        self.nginx.keys().cloned().collect()
    }

    pub fn template(&mut self, source: &str, reach: Reach) -> Result<Template, Error> {
        Template::parse(source, |name| self.lookup(name, reach))
    }

    pub fn optional(
        &mut self,
        source: Option<&str>,
        reach: Reach,
    ) -> Result<Option<Template>, Error> {
        source.map(|source| self.template(source, reach)).transpose()
    }

    /// Binds the variables of a directive's program. `result` names its `Argument::Result`, if any.
    pub fn call(
        &mut self,
        name: &str,
        script: &Script,
        reach: Reach,
        result: Option<&str>,
    ) -> Result<Call, Error> {
        let mut bind = |variable: &str| {
            if Some(variable) == result {
                return Ok(Argument::Result);
            }
            // nginx would also refuse an unknown variable, but could not say where it stands.
            match self.lookup(variable, reach)? {
                Slot::Variable(_) if !self.conf.has_variable(&variable.to_ascii_lowercase()) => {
                    Err(Error::UnknownVariable(variable.into()))
                }
                slot => Ok(Argument::Slot(slot)),
            }
        };
        let arguments = script.program.variables.iter().map(|variable| {
            bind(&variable.name)
                .map_err(|error| Error::InProgram(error.into(), variable.place.clone()))
        });
        let arguments = arguments.collect::<Result<_, _>>().map_err(|error| {
            Error::Directive(name.into(), error.into()).at(&Position(script.position.clone()))
        })?;

        Ok(Call { name: name.into(), program: script.program.clone(), arguments })
    }

    pub fn lookup(&mut self, name: &str, reach: Reach) -> Result<Slot, Error> {
        let name = name.to_ascii_lowercase();
        let slot = match self.declared.set_names.get(&name) {
            Some(&set) if self.declared.sets[set].source == SetSource::Item => Slot::Field(set),
            Some(&set) => Slot::Set(set),
            None if name == "fanout_item" => Slot::Item,
            None if name == "fanout_page" && self.has_pages => Slot::Page,
            None => return self.nginx_variable(name),
        };

        match reach {
            Reach::None | Reach::Sets if slot.is_of_item() => Err(Error::ItemOutsideMap(name)),
            Reach::None => Err(Error::SetOutsideTask(name)),
            _ => Ok(slot),
        }
    }

    /// `name` must be in lower case.
    pub fn nginx_variable(&mut self, name: String) -> Result<Slot, Error> {
        Ok(Slot::Variable(match self.nginx.get_index_of(&name) {
            Some(index) => index,
            None => self.nginx.insert_full(name.clone(), self.conf.variable(&name)?).0,
        }))
    }
}
