//! What a collector is told on `cos-agent`: scrape jobs, alert rules and a dashboard.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::endpoint;
use crate::world::World;

/// Where the charm serves its metrics. Calico's programs have most ports from 9091 to 9099.
pub const ADDRESS: &str = "127.0.0.1:19091";

const RULES: &str = include_str!("alerts.yaml");
const DASHBOARD: &str = include_str!("dashboard.json");

/// In a rule's expression, stands for the matchers that confine it to this application.
const TOPOLOGY: &str = "%%juju_topology%%";

/// The value of the relation's `config` key. `felix` is where Felix serves metrics, if it does.
pub fn offer(world: &World, felix: Option<&str>) -> Result<String, String> {
    let job = |name: &str, target: &str, path: &str| {
        json!({
            "job_name": format!("{}_{name}", world.application()),
            "metrics_path": path,
            "static_configs": [{"targets": [target]}],
        })
    };
    let mut own = job("charm", ADDRESS, endpoint::OWN);
    // With etcd and the API server both hanging, a scrape takes as long as a hook.
    (own["scrape_interval"], own["scrape_timeout"]) = ("1m".into(), "30s".into());
    let mut jobs = vec![own, job("controller", ADDRESS, endpoint::CONTROLLER)];
    jobs.extend(felix.map(|target| job("felix", target, "/metrics")));
    let offer = json!({
        "metrics_scrape_jobs": jobs,
        "metrics_alert_rules": rules(world)?,
        "dashboards": [dashboard()?],
        "log_alert_rules": {},
        "log_slots": [],
    });
    Ok(offer.to_string())
}

/// The alert rules, confined to this application: one Prometheus serves many models.
fn rules(world: &World) -> Result<Value, String> {
    let context = &world.context;
    let application = &context.unit.application;
    let topology = [
        ("juju_application", application),
        ("juju_model", &context.model_name),
        ("juju_model_uuid", &context.model_uuid),
    ];
    let matchers = topology.map(|(label, value)| format!("{label}={}", json!(value)));
    let mut rules: Vec<Value> = serde_yaml::from_str(RULES).map_err(|error| error.to_string())?;
    for rule in &mut rules {
        let expression = rule["expr"].as_str().unwrap_or_default();
        rule["expr"] = expression.replace(TOPOLOGY, &matchers.join(",")).into();
        for (label, value) in topology {
            rule["labels"][label] = json!(value);
        }
        rule["labels"]["juju_charm"] = json!(world.flavor());
    }
    let model = format!("{}_{:.8}", context.model_name, context.model_uuid);
    Ok(json!({"groups": [{"name": format!("{model}_{application}_alerts"), "rules": rules}]}))
}

/// The interface wants a dashboard as base64 of an xz stream.
fn dashboard() -> Result<String, String> {
    let compact = serde_json::from_str::<Value>(DASHBOARD).map_err(|error| error.to_string())?;
    let mut packed = Vec::new();
    lzma_rs::xz_compress(&mut compact.to_string().as_bytes(), &mut packed)
        .map_err(|error| error.to_string())?;
    Ok(BASE64_STANDARD.encode(packed))
}
