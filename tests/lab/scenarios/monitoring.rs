//! What the charm offers on `cos-agent`, given to a real Prometheus and its `promtool`.
//!
//! The collector is a stand-in: it runs the published jobs and adds Juju's topology to them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use juju_standin::Endpoint;
use serde_json::{Value, json};
use xtask::lab::{APPLICATION, Config, Lab};

use crate::connectivity;
use crate::support::silence::assert_silent;
use crate::support::{CONTROL_PLANE, calico, converge, deployed, juju, steps, workloads};

const COLLECTOR: &str = "grafana-agent";
const RULES: &str = "/root/rules.yaml";
const PROMETHEUS: &str = "127.0.0.1:9090";
/// The leader's, which alone tells of the pools.
const MACHINE: usize = CONTROL_PLANE;

/// An alert, the minute from which it fires, its series, and values that raise it and that do not.
#[rustfmt::skip]
const ALERTS: [(&str, u32, &str, &str, &str); 10] = [
    ("CalicoDatastoreLocked", 5, "calico_charm_datastore_ready{", "0+0", "1+0"),
    ("CalicoUnitBlocked", 5, r#"calico_charm_condition{state="blocked","#, "1+0", "_"),
    ("CalicoNodeUnhealthy", 10, "calico_charm_healthy{", "0+0", "1+0"),
    ("CalicoRolloutStuck", 360, "calico_charm_rollout_in_progress{", "1+0", "0+0"),
    ("CalicoCertificateExpiring", 10, "calico_charm_etcd_certificate_expiry_timestamp_seconds{", "1123200+0", "1296000+0"),
    ("CalicoPoolNearlyFull", 15, "calico_charm_pool_addresses_used{", "91+0", "89+0"),
    ("CalicoMetricsMissing", 10, r#"up{job="calico_felix","#, "0+0", "1+0"),
    ("CalicoFelixOutOfSync", 10, "felix_resync_state{", "2+0", "3+0"),
    ("CalicoDataplaneFailing", 16, "felix_int_dataplane_failures{", "0+1", "7+0"),
    ("CalicoAddressesLeaking", 60, "ipam_allocations_gc_candidates{", "1+0", "0+0"),
];

#[test]
fn prometheus_takes_what_the_charm_offers_and_connectivity_is_checked() -> Result<()> {
    let lab = deployed(Config::default(), &[])?;
    steps!(
        &lab,
        [
            relating_opens_ports_on_the_loopback_only_and_restarts_no_pod,
            each_alert_fires_in_time_and_only_for_this_model,
            prometheus_scrapes_the_charm_and_sees_a_lock,
            the_controllers_metrics_are_passed_on_where_it_runs,
            settled_hooks_write_nothing,
            removing_the_relation_undoes_it_all,
        ]
    );
    // Prometheus would go on using CPU.
    lab.machine(MACHINE).exec("systemctl stop collector")?;
    connectivity::the_actions_find_broken_paths_and_stray_addresses(&lab)
}

fn offer(lab: &Lab) -> Result<Value> {
    let relation = lab.juju().relation_between(APPLICATION, COLLECTOR)?;
    let bag = lab.juju().relation_data(relation, &lab.unit(MACHINE)?)?;
    Ok(serde_json::from_str(
        bag.get("config").context("no config")?,
    )?)
}

/// As Juju gives it to a collector's hooks.
fn topology(lab: &Lab) -> Result<Value> {
    let run = lab.juju().exec(
        &lab.unit(MACHINE)?,
        "echo $JUJU_MODEL_NAME $JUJU_MODEL_UUID",
    )?;
    let (model, uuid) = run.stdout.trim().split_once(' ').context("no model")?;
    Ok(json!({
        "juju_model": model,
        "juju_model_uuid": uuid,
        "juju_application": APPLICATION,
        "juju_unit": lab.unit(MACHINE)?,
    }))
}

fn listeners(lab: &Lab) -> Result<String> {
    lab.machine(MACHINE)
        .exec("ss --no-header --listening --tcp --numeric sport = 19091")
}

/// The value of the first series that an expression gives.
fn query(lab: &Lab, expression: &str) -> Result<Option<f64>> {
    let script = format!("promtool query instant --format=json http://{PROMETHEUS} '{expression}'");
    let series: Value = serde_json::from_str(&lab.machine(MACHINE).exec(&script)?)?;
    Ok(series[0]["value"][1].as_str().map(str::parse).transpose()?)
}

fn wait_for(lab: &Lab, expression: &str) -> Result<f64> {
    lab.watch_for(expression, || query(lab, expression))
}

fn relating_opens_ports_on_the_loopback_only_and_restarts_no_pod(lab: &Lab) -> Result<()> {
    assert_eq!(listeners(lab)?, "");
    let pods = workloads::PodHistory::read(lab)?;
    lab.juju()
        .add_application(COLLECTOR, &[Endpoint::requires("cos-agent", "cos_agent")])?;
    lab.juju().add_unit(COLLECTOR, None)?;
    lab.juju().relate(APPLICATION, COLLECTOR)?;
    converge(lab)?;

    assert!(listeners(lab)?.contains(" 127.0.0.1:19091 "));
    let felix = calico::spec(lab, "FelixConfiguration", "default")?;
    assert_eq!(felix["prometheusMetricsEnabled"], true);
    assert_eq!(felix["prometheusMetricsHost"], "127.0.0.1");
    assert_eq!(workloads::PodHistory::read(lab)?, pods);
    Ok(())
}

fn each_alert_fires_in_time_and_only_for_this_model(lab: &Lab) -> Result<()> {
    let (machine, rules) = (
        lab.machine(MACHINE),
        offer(lab)?["metrics_alert_rules"].take(),
    );
    let published = rules["groups"][0]["rules"].as_array().context("no rules")?;
    assert_eq!(
        BTreeSet::from_iter(published.iter().filter_map(|rule| rule["alert"].as_str())),
        BTreeSet::from(ALERTS.map(|(name, ..)| name))
    );
    machine.write_file(RULES, rules.to_string())?;
    print!(
        "{}",
        machine.exec(&format!("promtool check rules {RULES}"))?
    );

    let ours = topology(lab)?;
    let mut theirs = ours.clone();
    theirs["juju_model_uuid"] = "another".into();
    let mut tests = Vec::new();
    for (alert, minute, series, bad, good) in ALERTS {
        let case = |topology: &Value, values: &str, fires: bool| {
            let labels = topology.as_object().into_iter().flatten();
            let labels =
                Vec::from_iter(labels.map(|(name, value)| format!("{name}={value}"))).join(",");
            let firing = |minute: u32, fires: bool| {
                let sample = json!({"labels": format!("{{alertname=\"{alert}\"}}"), "value": 1});
                json!({
                    "expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#,
                    "eval_time": format!("{minute}m"),
                    "exp_samples": Vec::from_iter(fires.then_some(sample)),
                })
            };
            json!({
                "name": format!("{alert} with {values}"),
                "interval": "1m",
                "input_series": [
                    {"series": format!("{series}{labels}}}"), "values": format!("{values}x400")},
                    {"series": format!("calico_charm_pool_addresses{{{labels}}}"), "values": "100+0x400"},
                ],
                "promql_expr_test": [firing(minute - 1, false), firing(minute, fires)],
            })
        };
        tests.extend([
            case(&ours, bad, true),
            case(&ours, good, false),
            case(&theirs, bad, false),
        ]);
    }
    let tests = json!({"rule_files": [RULES], "evaluation_interval": "1m", "tests": tests});
    machine.write_file("/root/tests.yaml", tests.to_string())?;
    machine
        .exec("promtool test rules /root/tests.yaml >&2")
        .map(drop)
}

fn prometheus_scrapes_the_charm_and_sees_a_lock(lab: &Lab) -> Result<()> {
    let (machine, mut jobs) = (
        lab.machine(MACHINE),
        offer(lab)?["metrics_scrape_jobs"].take(),
    );
    let configure = |jobs: &Value| {
        let global = json!({"evaluation_interval": "1s"});
        let config = json!({"global": global, "rule_files": [RULES], "scrape_configs": jobs});
        machine.write_file("/root/prometheus.yaml", config.to_string())?;
        machine.exec("promtool check config /root/prometheus.yaml")
    };
    configure(&jobs)?;
    for job in jobs.as_array_mut().context("no jobs")? {
        job["static_configs"][0]["labels"] = topology(lab)?;
        (job["scrape_interval"], job["scrape_timeout"]) = ("3s".into(), "3s".into());
    }
    configure(&jobs)?;
    machine.exec(&format!(
        "systemd-run --unit=collector prometheus --config.file=/root/prometheus.yaml \
         --storage.tsdb.path=/root/series --web.listen-address={PROMETHEUS}"
    ))?;

    wait_for(
        lab,
        "calico_charm_datastore_ready == 1 and calico_charm_healthy == 1",
    )?;
    assert_eq!(query(lab, "calico_charm_rollout_in_progress")?, Some(0.0));
    assert_eq!(
        query(lab, r#"calico_charm_pool_addresses{pool="ipv4"}"#)?,
        Some(65536.0)
    );
    let end = machine.exec(
        r#"date +%s --date="$(openssl x509 -noout -enddate <"/opt/calicoctl/etcd-cert" | cut -d= -f2)"
           date +%s --date="$(openssl x509 -noout -enddate <"/opt/calicoctl/etcd-ca" | cut -d= -f2)""#,
    )?;
    let first_end = end
        .lines()
        .filter_map(|line| line.parse().ok())
        .reduce(f64::min);
    assert_eq!(
        query(
            lab,
            "calico_charm_etcd_certificate_expiry_timestamp_seconds"
        )?,
        first_end
    );
    machine.exec("busybox wget -qO- http://127.0.0.1:19091/metrics | promtool check metrics")?;

    lab.etcd().lock_datastore()?;
    wait_for(lab, r#"ALERTS{alertname="CalicoDatastoreLocked"}"#)?;
    wait_for(
        lab,
        r#"calico_charm_condition{reason="DatastoreLocked",state="blocked"}"#,
    )?;
    juju::run(lab, juju::LEADER, "upgrade-complete", Value::Null)?;
    wait_for(
        lab,
        "calico_charm_datastore_ready == 1 unless on () calico_charm_condition",
    )?;
    converge(lab)
}

/// The controller's stand-in serves no metrics, so a web server takes its port.
fn the_controllers_metrics_are_passed_on_where_it_runs(lab: &Lab) -> Result<()> {
    wait_for(lab, r#"up{job="calico_controller"} == 1"#)?;
    let machine = lab.machine(MACHINE);
    if !machine
        .exec("ss --no-header --listening --tcp sport = 9094")?
        .is_empty()
    {
        // The real one runs here.
        return wait_for(lab, r#"ipam_ippool_size{job="calico_controller"} == 65536"#).map(drop);
    }
    machine.write_file(
        "/root/www/metrics",
        "ipam_ippool_size{ippool=\"ipv4\"} 42\n",
    )?;
    machine
        .exec("systemd-run --unit=controller busybox httpd -f -p 127.0.0.1:9094 -h /root/www")?;
    wait_for(lab, r#"ipam_ippool_size{job="calico_controller"} == 42"#).map(drop)
}

fn settled_hooks_write_nothing(lab: &Lab) -> Result<()> {
    juju::update_status(lab)?;
    assert_silent(lab, || juju::repeat_hooks(lab))
}

fn removing_the_relation_undoes_it_all(lab: &Lab) -> Result<()> {
    let relation = lab.juju().relation_between(APPLICATION, COLLECTOR)?;
    lab.juju().remove_relation(relation)?;
    converge(lab)?;
    assert_eq!(listeners(lab)?, "");
    assert_eq!(
        lab.machine(MACHINE)
            .exec("find /etc/systemd -name '*metrics*'")?,
        ""
    );
    let felix = calico::spec(lab, "FelixConfiguration", "default")?;
    assert_eq!(felix["prometheusMetricsEnabled"], Value::Null);
    Ok(())
}
