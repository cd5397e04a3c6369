//! What the world reads when it is first asked for, and then remembers.

use std::any::Any;
use std::cell::OnceCell;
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

/// Facts of any type, told apart by the type `Key`. It is a list that only grows, so a fact can be
/// added while others are borrowed.
#[derive(Default)]
pub(super) struct AnyFacts(OnceCell<Box<(Box<dyn Any>, AnyFacts)>>);

impl AnyFacts {
    pub fn fact<Key: 'static, T: 'static>(&self) -> &Fact<T> {
        let new = || Box::new((PhantomData::<Key>, Fact::<T>::default())) as Box<dyn Any>;
        let (first, rest) = &**self.0.get_or_init(|| Box::new((new(), Self::default())));
        match first.downcast_ref::<(PhantomData<Key>, Fact<T>)>() {
            Some((_, fact)) => fact,
            None => rest.fact::<Key, T>(),
        }
    }
}
