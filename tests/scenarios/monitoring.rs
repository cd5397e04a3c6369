//! The `cos-agent` relation. The lab gives what is published here to a real Prometheus.

use base64::prelude::{BASE64_STANDARD, Engine};
use calico_charm::remote::Fault;
use serde_json::{Value, json};

use crate::model::juju::unit_name;
use crate::model::{Model, Unit};
use crate::operator::{FLAVORS, deployed, deployed_as};

const COLLECTOR: &str = "grafana-agent";
const SOCKET: &str = "calico-charm-calico-1-metrics.socket";

fn relate(model: &Model) {
    model.edit().juju.relate("cos-agent", COLLECTOR);
    model.settle();
}

fn offer(model: &Model, unit: Unit) -> Value {
    let juju = &model.state().juju;
    serde_json::from_str(&juju.bag(juju.relation_with(COLLECTOR), &unit_name(unit))["config"])
        .unwrap()
}

fn felix_target(model: &Model) -> Value {
    let offer = offer(model, 1);
    let mut jobs = offer["metrics_scrape_jobs"].as_array().unwrap().iter();
    let job = jobs.find(|job| job["job_name"] == "calico_felix");
    job.map_or(Value::Null, |job| {
        job["static_configs"][0]["targets"][0].clone()
    })
}

fn felix_settings(model: &Model) -> Value {
    let spec = model.spec("FelixConfiguration", "default");
    json!([
        spec["prometheusMetricsEnabled"],
        spec["prometheusMetricsHost"]
    ])
}

fn is_listening(model: &Model) -> bool {
    model.state().machines[&1].active_services.contains(SOCKET)
}

#[test]
fn relating_restarts_nothing_and_removing_the_relation_undoes_it() {
    for flavor in FLAVORS {
        let model = deployed_as(flavor, 3, 0);
        model.assert_no_restart(|| relate(&model));
        model.assert_active();
        model.assert_settled();
        assert_eq!(felix_target(&model), "127.0.0.1:9091");
        assert_eq!(felix_settings(&model), json!([true, "127.0.0.1"]));
        assert!(is_listening(&model));

        model.edit().juju.unrelate(COLLECTOR);
        model.settle();
        assert_eq!(felix_settings(&model), json!([null, null]));
        assert!(!is_listening(&model));
        model.assert_settled();
    }
}

#[test]
fn the_offer_has_every_field_that_a_collector_requires() {
    let model = deployed();
    relate(&model);
    let offer = offer(&model, 0);
    assert_eq!(
        (&offer["log_alert_rules"], &offer["log_slots"]),
        (&json!({}), &json!([]))
    );
    let rules = offer["metrics_alert_rules"]["groups"][0]["rules"]
        .as_array()
        .unwrap();
    assert!(!rules.is_empty());
    for rule in rules {
        assert_eq!(rule["labels"]["juju_application"], "calico");
        let expression = rule["expr"].as_str().unwrap();
        let confined = expression.matches(r#"juju_application="calico""#).count();
        assert_ne!(confined, 0, "{expression}");
        assert_eq!(confined, expression.matches('{').count(), "{expression}");
    }
    let packed = BASE64_STANDARD.decode(offer["dashboards"][0].as_str().unwrap());
    let mut text = Vec::new();
    lzma_rs::xz_decompress(&mut packed.unwrap().as_slice(), &mut text).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&text).unwrap()["title"],
        "Calico"
    );
}

#[test]
fn felix_is_scraped_where_the_option_has_it_serve() {
    let model = deployed();
    relate(&model);
    for (settings, target) in [
        ("{prometheusMetricsPort: 9200}", json!("127.0.0.1:9200")),
        (
            "{prometheusMetricsHost: 127.0.0.2}",
            json!("127.0.0.2:9091"),
        ),
        ("{prometheusMetricsEnabled: false}", Value::Null),
    ] {
        model.configure(json!({"felix-settings": settings}));
        model.assert_active();
        assert_eq!(felix_target(&model), target, "{settings}");
    }
}

#[test]
fn metrics_that_an_operator_turned_on_stay_reachable_from_outside() {
    let model = deployed();
    let theirs = json!({"prometheusMetricsEnabled": true, "prometheusMetricsPort": 9300});
    model.calicoctl("FelixConfiguration", "default", theirs);
    relate(&model);
    assert_eq!(felix_settings(&model), json!([true, null]));
    assert_eq!(felix_target(&model), "127.0.0.1:9300");
    model.edit().juju.unrelate(COLLECTOR);
    model.settle();
    assert_eq!(felix_settings(&model), json!([true, null]));
}

#[test]
fn an_outage_neither_withdraws_the_offer_nor_keeps_the_socket_down() {
    let model = deployed();
    relate(&model);
    let before = offer(&model, 1);
    model.edit().etcds[0].outage = Some(Fault::Unreachable("connection refused".into()));
    model.edit().machine(1).active_services.remove(SOCKET);
    model.update_status();
    assert_eq!(offer(&model, 1), before);
    assert!(is_listening(&model));
}

#[test]
fn a_departing_unit_takes_its_socket_away() {
    let model = deployed();
    relate(&model);
    model.hook(1, "stop");
    assert!(!is_listening(&model));
}
