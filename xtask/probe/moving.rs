//! What runs on a machine for as long as the benchmark moves the datastore.

use std::io::{self, Write};
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use calico_charm::calico::{GLOBAL, ResourceKind, crd};
use calico_charm::datastore::{Access, Etcd, GrpcEtcd, Range};
use calico_charm::deadline::Deadline;
use calico_charm::kubernetes::views::Pod;
use calico_charm::kubernetes::{ApiServer, Change, Kind, Kubernetes, Query};
use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};

use crate::{Result, TIME, connect_to_api, etcd_access};

/// How long a stand-in's agent takes to get ready.
const START_SECONDS: u64 = 10;

/// A client gives up on a server that was slow once, so each failure starts `work` anew.
fn for_ever(mut work: impl FnMut() -> Result<()>) -> Result<()> {
    loop {
        if let Err(error) = work() {
            writeln!(io::stderr(), "{error}")?;
            sleep(Duration::from_millis(100));
        }
    }
}

fn now() -> Result<Duration> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?)
}

/// Stands in for the kubelets of the nodes named `node-N`, by saying that their agents are ready.
pub fn play_kubelets() -> Result<()> {
    let kind = Kind::of::<core::Pod>();
    let agents = Query::all(kind).labelled("k8s-app=calico-node").cached();
    for_ever(|| {
        sleep(Duration::from_secs(3));
        let api = Kubernetes::new(Box::new(connect_to_api()?));
        let latest = (now()?.as_secs() - START_SECONDS).try_into()?;
        let is_due = |pod: &&Pod| {
            let made = pod.metadata.creation_timestamp;
            let has_started = made.is_some_and(|time| time.as_second() <= latest);
            pod.node().starts_with("node-") && has_started && !pod.is_ready()
        };
        let ready = json!({"type": "Ready", "status": "True"});
        let change =
            |pod: &Pod| Change::SetCondition(kind.named(&pod.metadata.name), ready.clone());
        let changes = Vec::from_iter(api.list(&agents)?.iter().filter(is_due).map(change));
        changes
            .chunks(20)
            .try_for_each(|some| Ok(api.change_all(some).map(drop)?))
    })
}

/// Prints the time and how many datastores are unlocked, whenever that changes.
pub fn watch_locks() -> Result<()> {
    let key = ResourceKind::ClusterInformation.key(GLOBAL);
    let id = crd::object_id(&key).ok_or("the lock has no object")?;
    // The charm takes the credentials off the machine after a move.
    let (access, mut last): (Access, _) = (etcd_access()?, None);
    for_ever(|| {
        let etcd = GrpcEtcd::connect(&access, 0, Deadline::start().allow(TIME))?;
        let api = connect_to_api()?;
        let in_etcd = || -> Result<Value> {
            let entry = etcd.ranges(&[Range::key(&key)])?.concat().pop();
            Ok(serde_json::from_slice(&entry.ok_or("no lock")?.value)?)
        };
        let is_unlocked = |found: Value| found["spec"]["datastoreReady"] == true;
        loop {
            let kubernetes = is_unlocked(api.get(&id)?.unwrap_or_default());
            let unlocked = u8::from(kubernetes) + u8::from(is_unlocked(in_etcd()?));
            if last.replace(unlocked) != Some(unlocked) {
                writeln!(io::stdout(), "{} {unlocked}", now()?.as_secs_f64())?;
            }
            sleep(Duration::from_millis(200));
        }
    })
}
