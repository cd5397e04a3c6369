//! What a handler finds left to do.

use serde::Serialize;

use super::Digest;

pub struct Plan<Effect, Condition> {
    pub inputs: Digest,
    /// Effects that mend what was seen to be missing or different.
    pub repairs: Vec<Effect>,
    /// The repairs follow from a change that `inputs` leaves out, and not from work being undone.
    pub is_update: bool,
    /// Effects whose result cannot be seen. They run after the repairs, unless the flag is
    /// already set for these inputs.
    pub once: Vec<Effect>,
    /// What keeps the work from being done, once the repairs are made.
    pub held_by: Option<Condition>,
    /// Conditions for the status, though the work counts as done.
    pub notes: Vec<Condition>,
}

impl<Effect, Condition> Default for Plan<Effect, Condition> {
    fn default() -> Self {
        Self {
            inputs: Digest::default(),
            repairs: Vec::new(),
            is_update: false,
            once: Vec::new(),
            held_by: None,
            notes: Vec::new(),
        }
    }
}

impl<Effect, Condition> Plan<Effect, Condition> {
    pub fn for_inputs(inputs: &(impl Serialize + ?Sized)) -> Self {
        Self {
            inputs: Digest::of(inputs),
            ..Self::default()
        }
    }

    /// The plan of a handler whose flag, if it has one, depends on no inputs.
    pub fn of(repairs: impl IntoIterator<Item = Effect>) -> Self {
        Self::default().repair(repairs)
    }

    pub fn repair(mut self, effects: impl IntoIterator<Item = Effect>) -> Self {
        self.repairs.extend(effects);
        self
    }

    pub fn once(mut self, effects: impl IntoIterator<Item = Effect>) -> Self {
        self.once.extend(effects);
        self
    }

    pub fn hold(mut self, condition: Condition) -> Self {
        self.held_by = Some(condition);
        self
    }

    pub fn note(mut self, notes: impl IntoIterator<Item = Condition>) -> Self {
        self.notes.extend(notes);
        self
    }
}
