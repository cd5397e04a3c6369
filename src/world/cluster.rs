//! What Kubernetes holds.

use std::net::IpAddr;
use std::rc::Rc;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1 as core;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{World, api_trouble};
use crate::calico::manifests::{AGENT, CONTROLLER, POD_LABEL};
use crate::health::{Reason, Seen};
use crate::host::paths;
use crate::kubernetes::views::{Event, Meta, Node, Pod, Workload};
use crate::kubernetes::{Kind, Kubernetes, ObjectId, Query};
use crate::secret::Secret;

const NODE_NAME_MEMO: &str = "kubernetes-node";

impl World {
    pub fn kubernetes(&self) -> Seen<&Kubernetes> {
        self.facts.kubernetes.get(|| {
            let text = self
                .read_text(paths::KUBECONFIG)?
                .filter(|text| !text.trim().is_empty());
            let kubeconfig =
                Secret::new(text.ok_or_else(|| Reason::NoKubeconfig.with(paths::KUBECONFIG))?);
            self.connector
                .api_server(&kubeconfig)
                .map(Kubernetes::new)
                .map_err(api_trouble)
        })
    }

    pub fn object(&self, id: &ObjectId) -> Seen<Option<Rc<Value>>> {
        self.kubernetes()?.get(id).map_err(api_trouble)
    }

    pub fn view<T: DeserializeOwned>(&self, id: &ObjectId) -> Seen<Option<T>> {
        self.kubernetes()?.view(id).map_err(api_trouble)
    }

    pub fn list<T: DeserializeOwned>(&self, query: &Query) -> Seen<Vec<T>> {
        self.kubernetes()?.list(query).map_err(api_trouble)
    }

    pub fn agent_set(&self) -> Seen<Option<Workload>> {
        self.view(&Kind::of::<DaemonSet>().named(AGENT))
    }

    pub fn controller(&self) -> Seen<Option<Workload>> {
        self.view(&Kind::of::<Deployment>().named(CONTROLLER))
    }

    /// That of the first container, in a workload that may be an earlier charm's.
    pub fn image_of(&self, workload: &ObjectId) -> Seen<Option<String>> {
        let live = self.object(workload)?.unwrap_or_default();
        let image = &live["spec"]["template"]["spec"]["containers"][0]["image"];
        Ok(image.as_str().map(str::to_owned))
    }

    pub fn node_named(&self, name: &str) -> Seen<Option<Node>> {
        self.view(&Kind::of::<core::Node>().named(name))
    }

    pub fn nodes(&self) -> Seen<&[Node]> {
        self.facts
            .cluster
            .nodes
            .get(|| self.list(&Query::all(Kind::of::<core::Node>())))
            .map(Vec::as_slice)
    }

    pub fn agents(&self) -> Seen<&[Pod]> {
        self.facts
            .cluster
            .agents
            .get(|| self.list(&agent_pods()))
            .map(Vec::as_slice)
    }

    pub fn own_agent(&self) -> Seen<Option<&Pod>> {
        let look = || self.agent_on(self.kubernetes_node()?.name());
        self.facts.cluster.own_agent.get(look).map(Option::as_ref)
    }

    pub fn agent_on(&self, node: &str) -> Seen<Option<Pod>> {
        let there = agent_pods().with_fields(format!("spec.nodeName={node}"));
        let best =
            |query: &Query| Seen::Ok(self.list(query)?.into_iter().max_by_key(Pod::is_ready));
        // Only the API server's cache finds a node's pods without reading all. It may lag, so it
        // gives no more than the name.
        if let Some(Pod { metadata, .. }) = best(&there.clone().cached())?
            && let Some(pod) = self.view::<Pod>(&Kind::of::<core::Pod>().named(&metadata.name))?
            && pod.metadata.deletion_timestamp.is_none()
        {
            return Ok(Some(pod));
        }
        best(&there)
    }

    /// Those on this node that need the pod network.
    pub fn pods_here(&self) -> Seen<Vec<Pod>> {
        let Some(node) = self.local_node()? else {
            return Ok(Vec::new());
        };

        let here = Query::all(Kind::of::<core::Pod>()).everywhere().cached();
        let mut pods: Vec<Pod> =
            self.list(&here.with_fields(format!("spec.nodeName={}", node.name())))?;
        pods.retain(Pod::needs_pod_network);
        Ok(pods)
    }

    /// The newest first.
    pub fn warnings_about(&self, object: &Meta) -> Seen<Vec<Event>> {
        let query = Query::all(Kind::of::<core::Event>())
            .within(&object.namespace)
            .with_fields(format!("involvedObject.uid={},type=Warning", object.uid));
        let mut events: Vec<Event> = self.list(&query)?;
        events.sort_by_key(|event| std::cmp::Reverse(event.last_seen()));
        Ok(events)
    }

    /// The name under which this machine's node was last found.
    pub fn last_kubernetes_node(&self) -> Option<String> {
        self.store.borrow().memo(NODE_NAME_MEMO)
    }

    /// This machine's node. Its name is mostly the host's, but on AWS it is the full DNS name, and
    /// a kubelet can be given any.
    pub fn kubernetes_node(&self) -> Seen<&Node> {
        self.facts.cluster.node.get(|| {
            let hostname = self.hostname()?;
            let node =
                match self.node_named(&self.last_kubernetes_node().unwrap_or(hostname.clone()))? {
                    Some(node) if !node.is_down() => node,
                    // One that is down may be what a renamed or replaced machine left behind.
                    _ => self.search_for_node(&hostname)?,
                };
            self.store
                .borrow_mut()
                .set_memo(NODE_NAME_MEMO, &node.name());
            Ok(node)
        })
    }

    fn search_for_node(&self, hostname: &str) -> Seen<Node> {
        let bound: Vec<IpAddr> = self.binding()?.iter().map(|at| at.ip).collect();
        let local: Vec<IpAddr> = self
            .interfaces()?
            .iter()
            .map(|at| at.address.addr())
            .collect();
        let found = identify(
            self.nodes()?,
            hostname,
            &[bound.as_slice(), &local].concat(),
        );
        found.cloned().ok_or_else(|| {
            let addresses = Vec::from_iter(bound.iter().map(IpAddr::to_string)).join(", ");
            Reason::NoKubernetesNode.with(format!(
                "looked for the name {hostname} and the addresses [{addresses}]"
            ))
        })
    }
}

fn agent_pods() -> Query {
    Query::all(Kind::of::<core::Pod>()).labelled(format!("{POD_LABEL}={AGENT}"))
}

/// The one node that is most like this machine. A tie is no answer.
fn identify<'a>(nodes: &'a [Node], hostname: &str, addresses: &[IpAddr]) -> Option<&'a Node> {
    let short = |name: &str| name.split('.').next().unwrap_or_default().to_owned();
    let likeness = |node: &Node| {
        let (by_name, by_address) = (
            short(node.name()) == short(hostname),
            node.addresses().any(|at| addresses.contains(&at)),
        );
        // A dead node with our address and another name is a former holder of that address.
        let plausible = node.name() == hostname || (by_address && (by_name || !node.is_down()));
        plausible.then_some((!node.is_down(), by_name, by_address))
    };
    let best = nodes.iter().filter_map(likeness).max()?;
    match nodes
        .iter()
        .filter(|node| likeness(node) == Some(best))
        .collect::<Vec<_>>()[..]
    {
        [only] => Some(only),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn found(nodes: &[(&str, &str, &str)]) -> Option<String> {
        let node = |(name, address, ready): &(&str, &str, &str)| {
            let status = json!({"addresses": [{"address": address}], "conditions": [{"type": "Ready", "status": ready}]});
            serde_json::from_value(json!({"metadata": {"name": name}, "status": status})).unwrap()
        };
        let nodes: Vec<Node> = nodes.iter().map(node).collect();
        identify(&nodes, "host", &[[10, 0, 0, 5].into()]).map(|node| node.name().to_owned())
    }

    #[test]
    fn a_node_is_known_by_its_address_and_not_confused_with_a_dead_one() {
        assert_eq!(
            found(&[
                ("other", "10.0.0.6", "True"),
                ("i-0abc", "10.0.0.5", "False")
            ])
            .unwrap(),
            "i-0abc"
        );
        assert_eq!(
            found(&[
                ("host", "10.0.0.5", "Unknown"),
                ("host.ec2", "10.0.0.5", "True")
            ])
            .unwrap(),
            "host.ec2"
        );
        assert_eq!(found(&[("host", "10.0.0.5", "Unknown")]).unwrap(), "host");
        assert_eq!(
            found(&[
                ("former", "10.0.0.5", "Unknown"),
                ("host.other-site", "10.9.0.5", "True")
            ]),
            None
        );
        assert_eq!(
            found(&[("a", "10.0.0.5", "True"), ("b", "10.0.0.5", "True")]),
            None
        );
    }
}
