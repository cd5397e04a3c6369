//! The one bit that decides whether new pods get a network. No probe shows it.

use super::field::DATASTORE_READY;
use super::resource::Resource;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// By an upgrade or by an operator: Calico does not record which.
    Locked,
    /// No agent has started yet, or what one wrote is gone.
    Unset,
}

impl Readiness {
    pub fn of(cluster_information: &Resource) -> Self {
        match cluster_information.get(DATASTORE_READY) {
            Some(true) => Self::Ready,
            Some(false) => Self::Locked,
            None => Self::Unset,
        }
    }
}
