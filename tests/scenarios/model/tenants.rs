//! Pods of the default namespace, and what the CNI plugin does in the datastore as they come and go.

use std::net::IpAddr;

use calico_charm::kubernetes::views::Pod;
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::calico::{key, range_of};
use super::datastore::Store;
use super::etcd::Server;
use super::workloads::{items, text};
use super::{State, Unit};

pub const TENANTS: &str = "Pod.default";
const IPAM: &str = "/calico/ipam/v2/";
const BLOCK_SIZE: u8 = 26;

fn end_of_key(block: IpNet) -> String {
    format!("ipv4/block/{}-{}", block.addr(), block.prefix_len())
}

fn endpoint_key(node: &str, pod: &str) -> String {
    let name = [node, "k8s", pod, "eth0"]
        .map(|part| part.replace('-', "--"))
        .join("-");
    key("WorkloadEndpoint", &format!("default/{name}"))
}

impl Server {
    /// Takes the first free address of one of the node's blocks, or of a new block.
    fn allocate(&mut self, node: &str, owner: Value) -> Result<IpAddr, String> {
        let pools = self.resources("IPPool").into_values();
        let mut enabled = pools.filter(|pool| pool["spec"]["disabled"] != true);
        let pool = enabled
            .find_map(|pool| range_of(&pool["spec"]["cidr"]))
            .ok_or("no configured Calico pools")?;
        let stored = |block: IpNet| self.json(&format!("{IPAM}assignment/{}", end_of_key(block)));
        let is_claimed = |block: &IpNet| {
            self.entries
                .contains_key(&format!("{IPAM}host/{node}/{}", end_of_key(*block)))
        };
        let mut blocks = self
            .blocks_in(pool)
            .into_iter()
            .filter_map(|(_, block)| range_of(&block["cidr"]));
        let free = || {
            pool.subnets(BLOCK_SIZE)
                .unwrap()
                .find(|block| stored(*block).is_none())
        };
        let range = blocks
            .find(is_claimed)
            .or_else(free)
            .ok_or("the pool is full")?;
        let mut block = stored(range).unwrap_or(json!({
            "cidr": range, "affinity": format!("host:{node}"), "attributes": [],
            "allocations": vec![Value::Null; 64], "unallocated": Vec::from_iter(0..64),
        }));
        let place = block["unallocated"]
            .as_array_mut()
            .unwrap()
            .remove(0)
            .as_u64()
            .unwrap() as usize;
        block["allocations"][place] = items(&block["attributes"]).count().into();
        let handle = format!("{IPAM}handle/{}", text(&owner["handle_id"]));
        block["attributes"].as_array_mut().unwrap().push(owner);
        self.put(
            &handle,
            json!({"block": {range.to_string(): 1}}).to_string(),
        );
        self.put(
            &format!("{IPAM}assignment/{}", end_of_key(range)),
            block.to_string(),
        );
        self.put(
            &format!("{IPAM}host/{node}/{}", end_of_key(range)),
            r#"{"state":"confirmed"}"#,
        );
        let IpAddr::V4(first) = range.addr() else {
            panic!("the stand-in lacks IPv6")
        };
        Ok(IpAddr::V4((first.to_bits() + place as u32).into()))
    }

    /// Calico finds the blocks through the handle, so without that it frees nothing.
    fn release(&mut self, handle: &str) {
        let key = format!("{IPAM}handle/{handle}");
        for range in self.json(&key).unwrap_or_default()["block"]
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys())
        {
            let key = format!("{IPAM}assignment/{}", end_of_key(range.parse().unwrap()));
            let mut block = self.json(&key).unwrap();
            let index = items(&block["attributes"]).position(|owner| owner["handle_id"] == handle);
            let place =
                items(&block["allocations"]).position(|at| index.is_some() && *at == json!(index));
            if let Some(place) = place {
                block["allocations"][place] = Value::Null;
                block["unallocated"]
                    .as_array_mut()
                    .unwrap()
                    .push(place.into());
                self.put(&key, block.to_string());
            }
        }
        self.delete(&key);
    }

    /// The pod that an address is allocated to.
    pub fn holder_of(&self, address: IpAddr) -> Option<String> {
        let range = IpNet::new(address, BLOCK_SIZE).ok()?.trunc();
        let block = self.json(&format!("{IPAM}assignment/{}", end_of_key(range)))?;
        let IpAddr::V4(address) = address else {
            return None;
        };
        let index = block["allocations"][address.to_bits() as usize % 64].as_u64()?;
        Some(text(&block["attributes"][index as usize]["secondary"]["pod"]).into())
    }
}

impl State {
    /// Each pod that has an address.
    pub fn tenants(&self) -> Vec<(String, IpAddr)> {
        let pods = self.api.of_kind(TENANTS).into_iter();
        let address = |pod: &Value| text(&pod["status"]["podIP"]).parse().ok();
        pods.filter_map(|pod| Some((text(&pod["metadata"]["name"]).into(), address(&pod)?)))
            .collect()
    }

    /// The kubelet and the plugin start a pod, or say why they cannot.
    pub fn start_tenant(&mut self, unit: Unit, name: &str) -> Result<IpAddr, String> {
        self.try_cni(unit)?;
        let (store, node) = self.plugins_datastore(unit)?;
        self.finish_starting(unit, name, store, &node)
    }

    /// The rest of a call of the plugin's, which has looked at the lock and does not look again.
    pub fn finish_starting(
        &mut self,
        unit: Unit,
        name: &str,
        store: Store,
        node: &str,
    ) -> Result<IpAddr, String> {
        let sandbox = format!("{:064x}", self.api.revision);
        let owner = json!({
            "handle_id": format!("k8s-pod-network.{sandbox}"),
            "secondary": {"namespace": "default", "pod": name, "node": node},
        });
        let address = self.edit_calico(store, |calico| {
            let address = calico.allocate(node, owner)?;
            let spec = json!({"orchestrator": "k8s", "node": node, "pod": name, "containerID": sandbox, "ipNetworks": [IpNet::from(address)]});
            calico.put(&endpoint_key(node, name), json!({"metadata": {"namespace": "default"}, "spec": spec}).to_string());
            Ok::<_, String>(address)
        })?;
        let (path, machine) = (format!("{TENANTS}/{name}"), self.machine(unit));
        let pod = json!({
            "metadata": {"labels": {"app": name}, "annotations": {"sandbox": sandbox}},
            "spec": {"nodeName": machine.node_name, "serviceAccountName": "default"},
            "status": {"phase": "Running", "podIP": address},
        });
        self.api.merge(&path, &pod);
        let link = Pod::deserialize(&*self.api.get(&path).unwrap())
            .unwrap()
            .host_interface();
        self.machine(unit)
            .put(format!("/sys/class/net/{link}/mtu"), b"1400\n", 0o644);
        Ok(address)
    }

    pub fn delete_tenant(&mut self, unit: Unit, name: &str) -> Result<(), String> {
        let ((store, node), path) = (self.plugins_datastore(unit)?, format!("{TENANTS}/{name}"));
        if self.ready_in(store) != Some(true) {
            return Err("Calico is currently not ready to process requests".into());
        }
        let sandbox = self.api.get(&path).unwrap()["metadata"]["annotations"]["sandbox"].clone();
        self.edit_calico(store, |calico| {
            calico.delete(&endpoint_key(&node, name));
            calico.release(&format!("k8s-pod-network.{}", text(&sandbox)));
            calico.release(&format!("default.{name}"));
        });
        self.api.delete(&path);
        Ok(())
    }

    /// Why some pod's address could be given to another, or the pod is cut off.
    pub fn stray_tenant(&self) -> Option<String> {
        let (store, calico) = (self.live_store(), self.live());
        self.tenants().into_iter().find_map(|(name, address)| {
            let node =
                self.api.get(&format!("{TENANTS}/{name}")).unwrap()["spec"]["nodeName"].clone();
            let (&unit, _) = self
                .machines
                .iter()
                .find(|(_, machine)| node == machine.node_name)?;
            let endpoint = calico
                .json(&endpoint_key(&self.calico_name(unit), &name))
                .unwrap_or_default();
            match calico.holder_of(address) {
                holder if holder.as_ref() != Some(&name) => {
                    Some(format!("{address} of {name} is allocated to {holder:?}"))
                }
                _ if store == Store::Kubernetes
                    || endpoint["spec"]["ipNetworks"] == json!([IpNet::from(address)]) =>
                {
                    None
                }
                _ => Some(format!("{name} has the endpoint {endpoint}")),
            }
        })
    }
}
