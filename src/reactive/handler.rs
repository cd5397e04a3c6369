use std::fmt::Display;

use serde::Serialize;

use super::Digest;

/// Where a flag lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    /// Nowhere: it is recomputed whenever it is asked for.
    Observed,
    /// In the unit's flag store.
    Unit,
    /// In the data that the leader shares with every unit.
    Leader,
}

pub trait Flag: Copy + Ord + Display + 'static {
    fn kind(self) -> Kind;
}

/// What handlers look at and the engine acts on.
pub trait Machine: 'static {
    type Flag: Flag;
    type Effect: Display + PartialEq;
    /// Why something cannot be done or known.
    type Trouble: Display;

    fn observe(&self, flag: Self::Flag) -> bool;
    /// The digest that a stored flag was last set for.
    fn recorded(&self, flag: Self::Flag) -> Option<Digest>;
    fn record(&mut self, flag: Self::Flag, inputs: Option<Digest>);
    fn perform(&mut self, effect: &Self::Effect) -> Result<Performed, Self::Trouble>;
    /// Whether anybody else can take away what this effect does.
    fn can_be_undone(effect: &Self::Effect) -> bool;
    /// Whether to put back work that was done for the same inputs, and has been undone.
    fn may_redo(&self, effects: &[Self::Effect]) -> Result<(), Self::Trouble>;
    fn will_redo(&mut self, effects: &[Self::Effect]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Performed {
    Done,
    /// What the effect was planned on has changed since, so the rest of its plan is void.
    Stale,
}

/// The flags that must be set, and clear, for a handler to be due.
pub struct Guard<F: 'static> {
    pub all: &'static [F],
    /// At least one of these, unless there are none.
    pub any: &'static [F],
    pub none: &'static [F],
}

impl<F: Flag> Guard<F> {
    pub const fn when(all: &'static [F]) -> Self {
        Self {
            all,
            any: &[],
            none: &[],
        }
    }

    pub const fn and_any(self, any: &'static [F]) -> Self {
        Self { any, ..self }
    }

    pub const fn unless(self, none: &'static [F]) -> Self {
        Self { none, ..self }
    }

    /// The first requirement that does not hold. Later flags are not looked at, as looking can
    /// cost a request.
    pub fn unmet(&self, is_set: impl Fn(F) -> bool) -> Option<String> {
        if let Some(flag) = self.all.iter().find(|flag| !is_set(**flag)) {
            return Some(flag.to_string());
        }
        if let Some(flag) = self.none.iter().find(|flag| is_set(**flag)) {
            return Some(format!("not {flag}"));
        }
        if self.any.is_empty() || self.any.iter().any(|flag| is_set(*flag)) {
            return None;
        }
        Some(
            self.any
                .iter()
                .map(F::to_string)
                .collect::<Vec<_>>()
                .join(" or "),
        )
    }
}

type Planner<M> = fn(&M) -> Result<Plan<M>, <M as Machine>::Trouble>;

pub struct Handler<M: Machine> {
    pub name: &'static str,
    pub guard: Guard<M::Flag>,
    /// The stored flag that says this handler's work is done.
    pub sets: Option<M::Flag>,
    /// An error means that it could not look, and leaves the stored flag as it is.
    pub plan: Planner<M>,
}

/// What a handler finds left to do.
pub struct Plan<M: Machine> {
    pub inputs: Digest,
    /// Effects that mend what was seen to be missing or different.
    pub repairs: Vec<M::Effect>,
    /// Whether the repairs follow from news that `inputs` leaves out, so that nothing was undone.
    pub follows_news: bool,
    /// Effects whose result cannot be seen. They run after the repairs, unless the flag is
    /// already set for these inputs.
    pub once: Vec<M::Effect>,
    /// What keeps the work from being done, once the repairs are made.
    pub held_by: Option<M::Trouble>,
    /// Worth telling, though the work counts as done.
    pub notes: Vec<M::Trouble>,
}

impl<M: Machine> Default for Plan<M> {
    fn default() -> Self {
        Self {
            inputs: Digest::default(),
            repairs: Vec::new(),
            follows_news: false,
            once: Vec::new(),
            held_by: None,
            notes: Vec::new(),
        }
    }
}

impl<M: Machine> Plan<M> {
    pub fn for_inputs(inputs: &(impl Serialize + ?Sized)) -> Self {
        Self {
            inputs: Digest::of(inputs),
            ..Self::default()
        }
    }

    pub fn repair(mut self, effects: impl IntoIterator<Item = M::Effect>) -> Self {
        self.repairs.extend(effects);
        self
    }

    pub fn following_news(self, follows_news: bool) -> Self {
        Self {
            follows_news,
            ..self
        }
    }

    /// Whether the repairs put back work that somebody has undone, if it was done for these inputs.
    pub(super) fn redoes_work(&self) -> bool {
        !self.follows_news && self.repairs.iter().any(M::can_be_undone)
    }

    pub fn once(mut self, effects: impl IntoIterator<Item = M::Effect>) -> Self {
        self.once.extend(effects);
        self
    }

    pub fn hold(self, trouble: M::Trouble) -> Self {
        Self {
            held_by: Some(trouble),
            ..self
        }
    }

    pub fn note(mut self, notes: impl IntoIterator<Item = M::Trouble>) -> Self {
        self.notes.extend(notes);
        self
    }
}
