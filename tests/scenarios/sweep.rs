//! Interrupts a story after each of its effects in turn.

use crate::model::Model;
use crate::model::effect::{Interruption, Record};
use crate::operator::nth;

impl Model {
    /// `records` are the effects of an undisturbed run from this state. For each that `picks` accepts,
    /// `check` gets a copy of the cluster to run in the same way, with `spring` set to follow that effect.
    #[track_caller]
    pub fn sweep(
        &self,
        records: &[Record],
        picks: impl Fn(usize, &Record) -> bool,
        spring: impl FnOnce(&Model, &Record) -> Interruption + Copy + 'static,
        check: impl Fn(&Model),
    ) {
        let mut points = Vec::from_iter(records.iter().cloned().enumerate());
        points.retain(|(index, record)| picks(*index, record));
        assert!(!points.is_empty(), "no effect was picked");
        for (index, expected) in points {
            println!("after {expected:?}");
            let model = self.fork();
            let _trap = model.after_effect(nth(index), move |model, record| {
                assert_eq!(*record, expected, "this run differs from the recorded one");
                spring(model, record)
            });
            check(&model);
        }
    }
}
