//! Answers that are read when first asked for, and then remembered.

use std::cell::{RefCell, RefMut};
use std::collections::HashMap;
use std::hash::Hash;

/// The answers to one kind of question. A failure is not remembered.
pub struct Cache<Q, A>(RefCell<HashMap<Q, A>>);

impl<Q, A> Default for Cache<Q, A> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<Q: Eq + Hash, A: Clone> Cache<Q, A> {
    pub fn get<E>(&self, question: Q, ask: impl FnOnce() -> Result<A, E>) -> Result<A, E> {
        if let Some(known) = self.known().get(&question) {
            return Ok(known.clone());
        }
        ask().inspect(|answer| drop(self.known().insert(question, answer.clone())))
    }

    pub fn known(&self) -> RefMut<'_, HashMap<Q, A>> {
        self.0.borrow_mut()
    }
}
