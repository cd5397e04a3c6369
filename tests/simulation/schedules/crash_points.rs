//! An upgrade of two or three units, killed after each of its effects in turn, for every placement
//! and every leader.

use crate::batch::{self, Tally};
use crate::model::Unit;
use crate::model::effect::Interruption;
use crate::operator::{FLAVORS, JUJU_VERSIONS, nth};
use crate::shape::{PLACES, Place, Shape, Start};
use crate::undisturbed::Undisturbed;

/// Each mix of machines that has a kubelet. Their order is left out, as every unit gets to lead.
fn placements(units: usize) -> Vec<Vec<Place>> {
    let longer = |places: &Vec<Place>| PLACES.map(|next| [places.as_slice(), &[next]].concat());
    let mut all = (0..units).fold(vec![Vec::new()], |all, _| {
        all.iter().flat_map(longer).collect()
    });
    all.retain(|places| places.is_sorted() && places.last() != Some(&Place::Bare));
    all
}

fn shapes(start: Start, units: usize) -> Vec<Shape> {
    let mut shapes = Vec::new();
    for flavor in FLAVORS {
        for places in placements(units) {
            for leader in 0..places.len() as Unit {
                shapes.push(Shape {
                    flavor,
                    juju: JUJU_VERSIONS[shapes.len() % JUJU_VERSIONS.len()],
                    start,
                    is_held: true,
                    places: places.clone(),
                    leader,
                    change: None,
                });
            }
        }
    }
    shapes
}

pub fn run_all(start: Start, units: usize) {
    let what = format!("crash points of {units} units from {start:?}");
    batch::run(&what, &shapes(start, units), |shape, tally| {
        if let Some(undisturbed) = Undisturbed::run(&what, shape.clone(), tally) {
            kill_after_each_effect(&undisturbed, tally);
        }
    });
}

fn kill_after_each_effect(undisturbed: &Undisturbed, tally: &Tally) {
    for point in &undisturbed.points {
        for effect in 0..point.effects {
            let name = format!(
                "effect {effect} of hook {} of {:?}",
                point.step, undisturbed.shape
            );
            let trial = point.trial.fork();
            tally.check(&name, &trial, || {
                let trap = trial
                    .model
                    .after_effect(nth(effect), |_, _| Interruption::Kill);
                point.next.into_iter().for_each(|next| trial.take(next));
                drop(trap);
                undisturbed.assert_is_reached_by(&trial, undisturbed.shape.leader, "update-status");
            });
        }
    }
}

#[test]
fn there_are_five_placements_of_two_units_and_nine_of_three() {
    assert_eq!([2, 3].map(|units| placements(units).len()), [5, 9]);
}
