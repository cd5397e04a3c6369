//! Answers that are read when first asked for, and then remembered.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::marker::PhantomData;

use crate::condition::{Condition, Reason, Seen};

/// One answer. A failure is remembered too, so that nothing is waited for twice. A want of time is
/// not, as the next phase of the hook has time of its own.
pub(super) struct Fact<T>(OnceCell<Seen<T>>);

impl<T> Default for Fact<T> {
    fn default() -> Self {
        Self(OnceCell::new())
    }
}

impl<T> Fact<T> {
    pub fn known(value: T) -> Self {
        Self(Ok(value).into())
    }

    pub fn get(&self, read: impl FnOnce() -> Seen<T>) -> Seen<&T> {
        let answer = match self.0.get() {
            Some(known) => known,
            None => match read() {
                Err(cut) if cut.reason == Reason::OutOfTime => return Err(cut),
                answer => self.0.get_or_init(|| answer),
            },
        };
        answer.as_ref().map_err(Condition::from)
    }

    pub fn if_known(&self) -> Option<&T> {
        self.0.get()?.as_ref().ok()
    }

    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.0.get_mut()?.as_mut().ok()
    }
}

/// The answers to one kind of question. A failure is not remembered.
pub(super) struct Answers<Q, A>(RefCell<BTreeMap<Q, A>>);

impl<Q, A> Default for Answers<Q, A> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<Q: Ord, A: Clone> Answers<Q, A> {
    pub fn get(&self, question: Q, ask: impl FnOnce() -> Seen<A>) -> Seen<A> {
        if let Some(known) = self.0.borrow().get(&question) {
            return Ok(known.clone());
        }
        ask().inspect(|answer| drop(self.0.borrow_mut().insert(question, answer.clone())))
    }
}

/// Facts of any type, told apart by the type `Key`. It is a list that only grows, so a fact can be
/// added while others are borrowed.
#[derive(Default)]
pub(super) struct Cache(OnceCell<Box<(Box<dyn Any>, Cache)>>);

impl Cache {
    pub fn fact<Key: 'static, T: 'static>(&self) -> &Fact<T> {
        let new = || Box::new((PhantomData::<Key>, Fact::<T>::default())) as Box<dyn Any>;
        let (first, rest) = &**self.0.get_or_init(|| Box::new((new(), Self::default())));
        match first.downcast_ref::<(PhantomData<Key>, Fact<T>)>() {
            Some((_, fact)) => fact,
            None => rest.fact::<Key, T>(),
        }
    }
}
