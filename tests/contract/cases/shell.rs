//! The hook tools and a hook's surroundings, as a shell sees them.

use juju_standin::Version::V4_0;
use serde_json::{Value, json};

use crate::on_machines::{CONTROL_PLANE, OnMachines, WORKER, charm, wait_until};
use crate::subject::{APPLICATION, FOLLOWER, LEADER, Subject};

const ETCD: &str = r#"-r "$(relation-ids etcd)""#;

fn keys(map: &Value) -> Vec<&str> {
    Vec::from_iter(
        map.as_object()
            .into_iter()
            .flat_map(|it| it.keys().map(String::as_str)),
    )
}

pub fn a_new_unit_sees_its_relations_only_in_the_goal_state(juju: &OnMachines) {
    // It holds the output of `relation-ids`, and then that of `goal-state`.
    let goal: Value = serde_json::from_str(&juju.sh(FOLLOWER, "cat at-install")).unwrap();
    assert_eq!(keys(&goal["relations"]), ["cni", "etcd"]);
}

pub fn readers_print_json(juju: &OnMachines) {
    for (script, expected) in [
        ("is-leader", "True"),
        ("is-leader --format json", "true"),
        (
            "config-get --format=json",
            r#"{"flag":false,"text":"a\u003cb"}"#,
        ),
        (
            "config-get --all --format=json",
            r#"{"flag":false,"image-registry":null,"text":"a\u003cb"}"#,
        ),
        ("config-get colour --format=json", "null"),
        ("relation-ids cos-agent --format=json", "[]"),
        ("network-get cni --bind-address", "10.99.0.10"),
        ("status-set waiting; status-get", "waiting"),
    ] {
        assert_eq!(juju.sh(LEADER, script), expected, "{script}");
    }
    let bound = (juju as &dyn Subject)
        .ask(LEADER, |tools| tools.network_get("cni"))
        .unwrap();
    let bound = Vec::from_iter(bound.iter().map(|it| format!("{} {}", it.interface, it.ip)));
    assert_eq!(bound, ["eth0 10.99.0.10"]);
}

pub fn bad_arguments_exit_2_and_failures_exit_1(juju: &OnMachines) {
    for (script, code, said) in [
        ("relation-list", 2, "no relation id specified"),
        ("relation-list -r etcd:99", 2, "relation not found"),
        (
            &format!("relation-set {ETCD} a=1 a=2"),
            2,
            "specified more than once",
        ),
        (
            &format!("relation-set {ETCD} a"),
            2,
            "expected \"key=value\"",
        ),
        ("config-get --all text", 2, "cannot use"),
        ("status-set error", 2, "invalid status \"error\""),
        (
            "status-set blocked '-x is bad'",
            2,
            "provided but not defined",
        ),
        ("juju-log", 2, "no message specified"),
        ("application-version-set", 2, "no version specified"),
        (
            "resource-get calico --format=json",
            2,
            "provided but not defined",
        ),
        (
            "status-set --application active",
            1,
            "this unit is not the leader",
        ),
        ("JUJU_CONTEXT_ID=ended is-leader", 1, "bad request"),
        ("JUJU_CONTEXT_ID= is-leader", 1, "JUJU_CONTEXT_ID not set"),
    ] {
        let run = juju.exec("calico/1", script).unwrap();
        let is_so = run.exit_code == Some(code) && run.stderr.contains(said);
        assert!(is_so, "{script}: {:?} {}", run.exit_code, run.stderr);
    }
}

fn own_etcd_bag(juju: &OnMachines) -> Value {
    let script = format!("relation-get {ETCD} --format=json - calico/0");
    serde_json::from_str(&juju.sh(LEADER, &script)).unwrap()
}

pub fn arguments_are_trimmed_and_files_are_not(juju: &OnMachines) {
    let file = r#"printf %s '{"file": " x\n", "both": "file"}'"#;
    juju.sh(
        LEADER,
        &format!("{file} | relation-set {ETCD} --file - 'arg= x ' both=arg"),
    );
    let bag = own_etcd_bag(juju);
    assert_eq!(
        [&bag["file"], &bag["arg"], &bag["both"]],
        [" x\n", "x", "arg"]
    );
    assert_eq!(bag["ingress-address"], "10.99.0.10");
}

pub fn a_failed_command_keeps_its_writes(juju: &OnMachines) {
    let run = juju.exec("calico/0", &format!("relation-set {ETCD} kept=1; exit 1"));
    assert_eq!(run.unwrap().exit_code, Some(1));
    assert_eq!(own_etcd_bag(juju)["kept"], "1");
}

pub fn the_goal_state_of_a_subordinate_has_no_units(juju: &OnMachines) {
    let goal: Value = serde_json::from_str(&juju.sh(LEADER, "goal-state --format=json")).unwrap();
    assert_eq!(keys(&goal["units"]), [""; 0]);
    assert_eq!(
        keys(&goal["relations"]["cni"]),
        [CONTROL_PLANE, "control-plane/0", WORKER, "worker/0"]
    );
}

pub fn the_environment_names_the_principal(juju: &OnMachines) {
    let script = "echo $JUJU_PRINCIPAL_UNIT ${JUJU_DISPATCH_PATH:-none} ${JUJU_VERSION%%.*}";
    assert_eq!(
        juju.sh(FOLLOWER, script),
        format!("worker/0 none {}", juju.major())
    );
}

pub fn two_subordinates_pair_up_under_one_principal(juju: &OnMachines) {
    // Juju 4.0.15 gives each of the two a unit of the other, without end.
    if juju.version() >= V4_0 {
        return;
    }
    let metadata = json!({"name": "collector", "subordinate": true, "requires": {
        "host": {"interface": "juju-info", "scope": "container"},
        "cos-agent": {"interface": "cos", "scope": "container"},
    }});
    juju.deploy("collector", &juju.pack(&charm(&metadata)))
        .unwrap();
    let mut units = Vec::new();
    for principal in [CONTROL_PLANE, WORKER] {
        juju.relate("collector:host", principal).unwrap();
        units.push(
            juju.subordinate_of(&format!("{principal}/0"), "collector")
                .unwrap(),
        );
    }
    juju.relate("collector:cos-agent", APPLICATION).unwrap();
    Subject::settle(juju);

    let relation = r#"-r "$(relation-ids cos-agent)""#;
    let listed = juju.sh(
        FOLLOWER,
        &format!("relation-set {relation} k=v; relation-list {relation}"),
    );
    assert_eq!(Vec::from_iter(listed.lines()), units[1..]);
    Subject::settle(juju);
    assert_eq!(
        juju.sh_on(&units[1], &format!("relation-get {relation} k calico/1")),
        "v"
    );
}

pub fn a_breaking_relation_is_still_listed(juju: &OnMachines) {
    juju.on(
        LEADER,
        "etcd-relation-broken",
        "relation-ids etcd | grep -c . >listed || true",
    );
    juju.typed("remove-relation calico etcd").unwrap();
    wait_until("the relation is broken", || {
        Subject::settle(juju).of(LEADER).contains(&"etcd-broken")
    });
    assert_eq!(juju.sh(LEADER, "cat listed"), "1");
    wait_until("etcd is related again", || {
        juju.relate(APPLICATION, "etcd").is_ok()
    });
    Subject::settle(juju);
}
