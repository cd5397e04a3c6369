//! Felix's settings pass through, beside those that others made.

use serde_json::json;

use crate::operator::deployed;

#[test]
fn settings_come_and_go_and_an_operators_stay() {
    let model = deployed();
    model.calicoctl(
        "FelixConfiguration",
        "default",
        json!({"iptablesBackend": "NFT"}),
    );
    let settings = "{prometheusMetricsEnabled: true, prometheusMetricsPort: 9191}";
    model.assert_no_restart(|| model.configure(json!({"felix-settings": settings})));
    let felix = model.spec("FelixConfiguration", "default");
    assert_eq!(felix["prometheusMetricsEnabled"], true);
    assert_eq!(felix["prometheusMetricsPort"], 9191);
    model.assert_active();
    model.assert_settled();

    model.configure(json!({"felix-settings": ""}));
    let felix = model.spec("FelixConfiguration", "default");
    assert!(felix["prometheusMetricsEnabled"].is_null());
    assert_eq!(felix["iptablesBackend"], "NFT");
}

#[test]
fn a_setting_changed_by_hand_is_put_back() {
    let model = deployed();
    model.configure(json!({"felix-settings": "logSeverityScreen: Warning"}));
    model.calicoctl(
        "FelixConfiguration",
        "default",
        json!({"logSeverityScreen": "Debug"}),
    );
    model.update_status();
    assert_eq!(
        model.spec("FelixConfiguration", "default")["logSeverityScreen"],
        "Warning"
    );
}

#[test]
fn felix_itself_keeps_checksum_offload_off() {
    let model = deployed();
    let overrides = || model.spec("FelixConfiguration", "default")["featureDetectOverride"].clone();
    model.configure(json!({"vxlan": "Always"}));
    assert_eq!(overrides(), "ChecksumOffloadBroken=true");
    model.assert_no_restart(|| model.configure(json!({"disable-vxlan-tx-checksumming": false})));
    assert!(overrides().is_null());
}
