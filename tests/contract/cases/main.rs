//! What the charm relies on in Juju. The same cases run on a real Juju, on the lab's stand-in and,
//! where they need no shell, on the stand-in that runs in process.
//!
//! A real controller is slow to set up, so the cases share one model and run in order. Each leaves the
//! application with its two first units, until the last ones remove it.

#[allow(dead_code, unused_imports, reason = "the scenarios use the rest")]
#[path = "../../scenarios/model/mod.rs"]
mod model;
#[allow(dead_code, reason = "the scenarios use the rest")]
#[path = "../../scenarios/operator.rs"]
mod operator;
#[allow(dead_code, reason = "the scenarios use the rest")]
#[path = "../../scenarios/promises.rs"]
mod promises;

mod actions;
mod exec;
mod hooks;
mod in_process;
mod on_machines;
mod refresh;
mod shell;
mod subject;
mod tools;

use std::panic::{AssertUnwindSafe, catch_unwind};

use juju_standin::Version;
use xtask::components::RealJuju;
use xtask::lab::JujuAlone;

use in_process::InProcess;
use on_machines::OnMachines;
use subject::Subject;

/// Runs every case, and gives the names of those that failed.
macro_rules! failures_of {
    ($subject:expr, [$($case:path),+ $(,)?]) => {
        Vec::from_iter([$({
            println!("{}", stringify!($case));
            catch_unwind(AssertUnwindSafe(|| $case($subject))).err().map(|_| stringify!($case))
        }),+].into_iter().flatten())
    };
}

fn before_removal(juju: &dyn Subject) -> Vec<&'static str> {
    failures_of!(
        juju,
        [
            hooks::a_new_unit_starts_before_it_meets_anyone,
            tools::only_the_leader_learns_the_units,
            tools::a_subordinate_sees_other_principals_only_on_juju_4,
            tools::leader_settings_end_with_juju_3,
            tools::the_leader_hears_its_own_write_to_the_peer_bag,
            tools::an_option_is_absent_until_it_is_set_even_to_nothing,
            tools::an_attached_resource_upgrades_the_charm,
            tools::a_grant_brings_no_hook_and_an_update_does,
            hooks::a_unit_leaves_its_relations_before_it_stops,
            hooks::a_unit_removed_by_force_runs_no_hook,
        ]
    )
}

fn removal(juju: &dyn Subject) -> Vec<&'static str> {
    failures_of!(
        juju,
        [hooks::only_juju_4_may_remove_an_application_without_hooks]
    )
}

fn on_machines(alone: JujuAlone) {
    let juju = &OnMachines::deploy(alone);
    let mut failures = before_removal(juju);
    failures.extend(failures_of!(
        juju,
        [
            shell::a_new_unit_sees_its_relations_only_in_the_goal_state,
            shell::readers_print_json,
            shell::bad_arguments_exit_2_and_failures_exit_1,
            shell::arguments_are_trimmed_and_files_are_not,
            shell::a_failed_command_keeps_its_writes,
            shell::the_goal_state_of_a_subordinate_has_no_units,
            shell::the_environment_names_the_principal,
            shell::two_subordinates_pair_up_under_one_principal,
            shell::a_breaking_relation_is_still_listed,
            actions::an_action_gets_defaults_and_returns_nested_results,
            actions::parameters_are_validated_and_a_map_needs_string_args,
            actions::a_megabyte_of_results_arrives,
            exec::it_runs_in_the_charms_folder_and_gives_the_exit_code,
            exec::a_queued_command_outlives_its_client,
            exec::a_command_that_comes_while_a_charm_is_unpacked_is_lost,
            refresh::a_charm_with_several_bases_needs_one_named_on_juju_4,
            refresh::what_would_break_the_deployment_is_refused,
            refresh::a_new_resource_needs_a_file_of_its_kind,
            refresh::an_unset_option_takes_the_new_default,
            refresh::there_is_no_way_to_a_charm_that_lists_series,
            refresh::a_refresh_can_add_a_peer_endpoint_only_before_juju_4,
        ]
    ));
    failures.extend(removal(juju));
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
#[ignore = "needs root and JUJU_BIN_DIR"]
fn the_real_juju() -> anyhow::Result<()> {
    anyhow::ensure!(RealJuju::get()?.is_some(), "JUJU_BIN_DIR is not set");
    on_machines(JujuAlone::in_namespaces(on_machines::MACHINES)?);
    Ok(())
}

macro_rules! stand_ins {
    ($($module:ident: $version:ident, $major:literal;)+) => {$(
        mod $module {
            use super::*;

            #[test]
            fn of_the_lab() {
                on_machines(JujuAlone::stand_in(Version::$version, on_machines::MACHINES).unwrap());
            }

            #[test]
            fn in_process() {
                let juju = &InProcess::deploy($major);
                let failures = [before_removal(juju), removal(juju)].concat();
                assert!(failures.is_empty(), "{failures:#?}");
            }
        }
    )+};
}

stand_ins! {
    stand_in_for_2_9: V2_9, 2;
    stand_in_for_3_6: V3_6, 3;
    stand_in_for_4_0: V4_0, 4;
}
