//! What `juju deploy` and `juju refresh` refuse, and what a refresh changes.

use juju_standin::Refresh;
use juju_standin::Version::V4_0;
use serde_json::{Value, json};
use xtask::small_charm::manifest;

use crate::on_machines::{OnMachines, WORKER, assert_refused, charm, metadata, options};
use crate::subject::{APPLICATION, FOLLOWER, Subject};

fn edited(edit: impl FnOnce(&mut Value)) -> Value {
    let mut metadata = metadata();
    edit(&mut metadata);
    metadata
}

pub fn a_charm_with_several_bases_needs_one_named_on_juju_4(juju: &OnMachines) {
    juju.pack(&charm(&metadata()).with("manifest.yaml", manifest(&["16.04", "22.04", "24.04"])));
    juju.typed("deploy ./small.charm plain").unwrap();
    if juju.version() < V4_0 {
        return juju.relate("plain:cni", WORKER).unwrap();
    }
    assert_refused(juju.relate("plain:cni", WORKER), "no compatible bases");
    juju.typed("deploy ./small.charm named --base ubuntu@22.04")
        .unwrap();
    juju.relate("named:cni", WORKER).unwrap();
}

pub fn what_would_break_the_deployment_is_refused(juju: &OnMachines) {
    Subject::settle(juju);
    let is_4 = juju.version() >= V4_0;
    let either = |old, new| if is_4 { new } else { old };
    for (metadata, reason) in [
        (
            edited(|it| it["name"] = "other".into()),
            "cannot refresh \"calico\" to \"other\"",
        ),
        (
            edited(|it| it["requires"]["etcd"]["interface"] = "sql".into()),
            either("would break relation", "cannot change interface"),
        ),
    ] {
        assert_refused(juju.refresh_to(&charm(&metadata)), reason);
    }
    if is_4 {
        let narrowed = edited(|it| it["peers"]["peers"]["scope"] = "container".into());
        assert_refused(juju.refresh_to(&charm(&narrowed)), "cannot change scope");
    }
    assert_eq!(Subject::settle(juju).0, []);
}

pub fn a_new_resource_needs_a_file_of_its_kind(juju: &OnMachines) {
    let resource = json!({"type": "file", "filename": "image.tar.gz"});
    let archive = juju.pack(&charm(&edited(|it| it["resources"]["image"] = resource)));
    let refresh = |file: Option<&str>| {
        let resources = Vec::from_iter(file.map(|name| ("image".into(), juju.file(name))));
        juju.refresh(
            APPLICATION,
            &archive,
            &Refresh {
                resources,
                ..Refresh::default()
            },
        )
    };
    assert_refused(
        juju.attach_resource(APPLICATION, "calico", &juju.file("empty")),
        "extension",
    );
    assert_refused(refresh(None), "new resource \"image\" was missing");
    match juju.version() {
        V4_0 => assert_refused(refresh(Some("empty.tar.gz")), "resource not found"),
        _ => refresh(Some("empty.tar.gz")).unwrap(),
    }
    Subject::settle(juju);
}

pub fn an_unset_option_takes_the_new_default(juju: &OnMachines) {
    let mut options = options();
    options["text"]["default"].take();
    options["flag"]["default"] = true.into();
    juju.set_option("image-registry", Some(""));
    Subject::settle(juju);
    let new = charm(&metadata()).with("config.yaml", json!({"options": options}));
    juju.refresh_to(&new).unwrap();
    assert_eq!(
        Subject::settle(juju).of(FOLLOWER),
        (juju as &dyn Subject).upgrade_hooks()
    );
    let expected = r#"{"flag":true,"image-registry":""}"#;
    assert_eq!(juju.sh(FOLLOWER, "config-get --format=json"), expected);
}

/// As Canonical's charms do, which also have no peer endpoint.
fn earlier_charm() -> Value {
    json!({"name": "earlier", "subordinate": true, "series": ["jammy"], "requires": {
        "host": {"interface": "juju-info", "scope": "container"},
    }})
}

pub fn there_is_no_way_to_a_charm_that_lists_series(juju: &OnMachines) {
    let refresh = juju.refresh_to(&charm(&edited(|it| it["series"] = json!(["jammy"]))));
    match juju.version() {
        V4_0 => refresh.unwrap(),
        _ => assert_refused(refresh, "cannot downgrade from v2 charm format to v1"),
    }
    Subject::settle(juju);
}

pub fn a_refresh_can_add_a_peer_endpoint_only_before_juju_4(juju: &OnMachines) {
    let (old, mut new) = (earlier_charm(), earlier_charm());
    new["peers"] = metadata()["peers"].take();
    juju.deploy("earlier", &juju.pack(&charm(&old))).unwrap();
    juju.relate("earlier", WORKER).unwrap();
    let unit = juju.subordinate_of("worker/0", "earlier").unwrap();
    Subject::settle(juju);
    let refresh = |metadata: &Value| {
        let archive = juju.pack(&charm(metadata));
        let outcome = juju.refresh("earlier", &archive, &Refresh::default());
        Subject::settle(juju);
        outcome
    };
    if juju.version() >= V4_0 {
        return assert_refused(refresh(&new), "do not exist");
    }
    refresh(&new).unwrap();
    assert!(
        juju.sh_on(&unit, "relation-ids peers")
            .starts_with("peers:")
    );

    // The way back, and forth again to an archive that lists no series.
    refresh(&old).unwrap();
    new.as_object_mut().unwrap().remove("series");
    refresh(&new).unwrap();
    assert!(
        juju.sh_on(&unit, "relation-ids peers")
            .starts_with("peers:")
    );
}
