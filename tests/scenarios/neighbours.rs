//! Another CNI plugin or the other charm, on the same machine or the same etcd.

use calico_charm::juju::State::Blocked;
use serde_json::json;

use crate::operator::{FLAVORS, deployed, fresh_as};
use crate::promises::concerns_only_the_timer;

#[test]
fn a_plugin_whose_file_comes_first_is_named() {
    let model = deployed();
    let put = |name: &str, plugin: &str| {
        let path = format!("/etc/cni/net.d/{name}");
        model
            .edit()
            .machine(1)
            .put(path, json!({"type": plugin}).to_string().as_bytes(), 0o644);
        model.idle(0);
    };
    model
        .edit()
        .machine(1)
        .put("/etc/cni/net.d/10-calico.conflist", b"{}", 0o644);
    put("00-multus.conf", "multus");
    put("99-loopback.conf", "loopback");
    put("05-cilium.conflist.bak", "cilium-cni");
    model.assert_active();
    put("05-cilium.conflist", "cilium-cni");
    model.assert_status(1, Blocked, &["Another CNI", "05-cilium.conflist"]);
}

#[test]
fn beside_the_other_charm_nothing_is_touched_not_even_at_removal() {
    for (flavor, theirs) in FLAVORS
        .into_iter()
        .zip(["10-canal.conflist", "10-calico.conflist"])
    {
        let model = fresh_as(flavor, 3, 0, &[0]);
        model
            .edit()
            .machine(0)
            .put(format!("/etc/cni/net.d/{theirs}"), b"{}", 0o644);
        model
            .edit()
            .machine(0)
            .put("/opt/calicoctl/etcd-key", b"theirs", 0o600);
        let mut writes = model.writes_of(|| {
            model.settle();
            model.assert_status(0, Blocked, &["Another charm", theirs]);
            model.edit().juju.remove_unit(0);
            model.settle();
        });
        writes.retain(|effect| !concerns_only_the_timer(effect));
        assert_eq!(writes, []);
    }
}

#[test]
fn a_datastore_that_the_other_charm_uses_is_left_to_it() {
    let model = fresh_as(FLAVORS[1], 3, 0, &[0]);
    let entries = deployed().state().etcds[0].entries.clone();
    model.edit().etcds[0].entries = entries.clone();
    model.settle();
    model.assert_status(0, Blocked, &["calico uses this etcd"]);
    assert_eq!(model.state().etcds[0].entries, entries);
}
