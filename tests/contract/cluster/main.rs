//! What the charm relies on in etcd, Kubernetes and Calico's programs. The same cases run on the
//! in-process stand-in and in one lab. Where the two differ, the lab's real program is right.
//!
//! The cases share one cluster and run in order. Those for Calico's programs begin by emptying its keys.

#[allow(dead_code, unused_imports, reason = "the scenarios use the rest")]
#[path = "../../scenarios/model/mod.rs"]
mod model;
#[allow(dead_code, reason = "the scenarios use the rest")]
#[path = "../../scenarios/operator.rs"]
mod operator;
#[allow(dead_code, reason = "the scenarios use the rest")]
#[path = "../../scenarios/promises.rs"]
mod promises;

mod api_server;
mod calico;
mod cluster;
mod custom_resources;
mod daemon_set;
mod etcd;
mod flannel;
mod in_lab;
mod in_process;

use std::panic::{AssertUnwindSafe, catch_unwind};

use cluster::Cluster;

macro_rules! cases {
    ($($case:path),+ $(,)?) => { [$((stringify!($case), $case as fn(&dyn Cluster))),+] };
}

fn assert_all_pass(cluster: &dyn Cluster) {
    let cases = cases![
        etcd::a_write_needs_the_revision_that_was_read,
        etcd::every_write_counts_until_the_key_is_deleted,
        etcd::writes_together_are_all_made_or_none,
        etcd::a_range_is_sorted_bounded_and_limited,
        etcd::a_purge_is_guarded_and_keeps_to_its_prefix,
        etcd::the_v2_keyspace_is_apart_and_read_by_folder,
        api_server::an_apply_that_changes_nothing_writes_nothing,
        api_server::an_apply_takes_back_an_edit_and_keeps_an_addition,
        api_server::an_apply_removes_only_the_fields_that_it_still_owns,
        api_server::a_patch_can_depend_on_a_version_and_creates_nothing,
        api_server::a_list_selects_by_label_and_field,
        api_server::a_dry_run_makes_no_pod_and_is_refused_as_a_real_one_would_be,
        api_server::a_condition_replaces_only_that_of_its_type,
        api_server::a_mark_takes_no_field_and_creates_nothing,
        custom_resources::a_kind_with_no_crd_has_no_list_and_takes_no_object,
        custom_resources::a_write_needs_the_version_that_was_read,
        custom_resources::only_a_change_of_spec_counts_as_a_generation,
        custom_resources::a_number_in_a_label_can_be_compared,
        daemon_set::variables_merge_by_name_and_tolerations_do_not,
        daemon_set::a_new_variable_takes_the_place_that_it_is_given,
        daemon_set::its_selector_cannot_change,
        daemon_set::on_delete_replaces_only_a_pod_that_is_deleted,
        daemon_set::a_pod_follows_its_nodes_label_and_goes_with_its_owner,
        daemon_set::an_image_that_cannot_be_pulled_has_no_id,
        calico::calico_upgrade_locks_at_start_and_unlocks_at_complete,
        calico::complete_lifts_any_lock_and_always_writes,
        calico::the_first_agent_makes_the_datastore_ready,
        calico::an_agent_leaves_a_lock_and_its_nodes_address,
        flannel::flanneld_keeps_its_subnet_and_ends_cleanly_without_its_lease,
    ];
    let fails = |(name, case): &(&str, fn(&dyn Cluster))| {
        println!("{name}");
        catch_unwind(AssertUnwindSafe(|| case(cluster))).is_err()
    };
    let failures = Vec::from_iter(cases.into_iter().filter(fails).map(|(name, _)| name));
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn in_process() {
    assert_all_pass(&in_process::InProcess::start());
}

/// Needs root.
#[test]
fn in_the_lab() -> anyhow::Result<()> {
    assert_all_pass(&in_lab::InLab::start()?);
    Ok(())
}
