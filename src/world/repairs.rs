//! How often each repair has been made, so that the charm does not fight with whatever undoes it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Effect, World};
use crate::calico::readiness::Readiness;
use crate::health::{Reason, Seen};

const MEMO: &str = "repairs";

/// One that was made this often within `REMEMBERED` is next made after `PAUSE`.
const LIMIT: usize = 4;
const REMEMBERED: SignedDuration = SignedDuration::from_hours(1);
const PAUSE: SignedDuration = SignedDuration::from_mins(10);

fn describe(effects: &[Effect]) -> String {
    Vec::from_iter(effects.iter().map(Effect::to_string)).join(", ")
}

impl World {
    fn recent_repairs(&self) -> BTreeMap<String, Vec<Timestamp>> {
        let mut repairs: BTreeMap<String, Vec<Timestamp>> =
            self.store.borrow().memo(MEMO).unwrap_or_default();
        repairs.retain(|_, times| {
            times.retain(|&time| (SignedDuration::ZERO..REMEMBERED).contains(&self.age_of(time)));
            !times.is_empty()
        });
        repairs
    }

    pub fn check_repair(&self, effects: &[Effect]) -> Seen<()> {
        let repair = describe(effects);
        let times = self.recent_repairs().remove(&repair).unwrap_or_default();
        let is_paused =
            times.len() >= LIMIT && times.last().is_some_and(|&last| self.age_of(last) < PAUSE);
        // Nothing may stand between a locked datastore and the end of its upgrade.
        match is_paused && self.readiness() != Ok(Readiness::Locked) {
            true => Err(Reason::RepairUndone.with(repair)),
            false => Ok(()),
        }
    }

    pub fn count_repair(&mut self, effects: &[Effect]) {
        let mut repairs = self.recent_repairs();
        repairs
            .entry(describe(effects))
            .or_default()
            .push(self.host().now());
        self.store.get_mut().set_memo(MEMO, &repairs);
    }
}
