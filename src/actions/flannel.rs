//! Canal's own action.

use super::{Failure, Results};
use crate::juju::Values;
use crate::world::World;

pub fn change_cidr(_world: &mut World, _params: &Values) -> Results {
    Err(Failure("This charm has no action change-cidr".into()))
}
