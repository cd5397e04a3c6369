# canal has each option too, unless canal/patch.yaml removes it. After an edit, run `cargo xtask canal-yaml`.
options:
  cidr:
    type: string
    default: 192.168.0.0/16
    description: |
      The range that pods get their addresses from. For dual stack give one
      IPv4 and one IPv6 range, the preferred family first. On a running cluster
      new pods use the new range, and the old pool goes once it is empty.
  extra-pools:
    type: string
    default: ""
    description: |
      More pools, as a YAML list. Each has a name and a cidr, and may have
      block-size, node-selector, ipip, vxlan, nat-outgoing, disable-bgp-export
      and allowed-uses. Example:
      [{name: edge, cidr: 10.60.0.0/16, node-selector: "zone == 'edge'"}]
  manage-pools:
    type: boolean
    default: true
    description: |
      Whether the charm keeps pools for cidr and extra-pools. When false it
      creates, changes and deletes none. Pools made by hand for other ranges are
      left alone either way.
  ipip:
    type: string
    default: Never
    description: |
      When IPv4 traffic between nodes is wrapped in IP-in-IP: Always,
      CrossSubnet or Never. It cannot be on together with vxlan.
  vxlan:
    type: string
    default: Never
    description: |
      When traffic between nodes is wrapped in VXLAN: Always, CrossSubnet or
      Never. It cannot be on together with ipip.
  nat-outgoing:
    type: boolean
    default: true
    description: Whether traffic from pods to outside the pools takes the node's address.
  disable-bgp-export:
    type: boolean
    default: false
    description: |
      Keeps the pools' routes out of BGP, as when routers are to learn only
      services' addresses. It needs vxlan, by which the nodes then learn them.
  veth-mtu:
    type: int
    description: |
      The MTU of the network between the machines. Pods get this less the
      tunnel's headers; running pods keep theirs until they are recreated.
      Unset or 0 lets Calico detect it. More than a machine's link has is refused.
  disable-vxlan-tx-checksumming:
    type: boolean
    default: true
    description: |
      Keeps transmit checksum offload off on the VXLAN device, also when it is
      recreated. With it on, some virtual NICs stall TCP between nodes.
  ignore-loose-rpf:
    type: boolean
    default: false
    description: |
      Lets Calico before v3.12 run where net.ipv4.conf.all.rp_filter is 2, as in
      LXD. Later releases do not need it.
  global-as-number:
    type: int
    default: 64512
    description: The AS number of every node that is not given another.
  subnet-as-numbers:
    type: string
    default: "{}"
    description: |
      AS numbers by the subnet that a node's address is in, as a YAML map. The
      narrowest subnet wins. Example: {10.0.1.0/24: 64601}
  unit-as-numbers:
    type: string
    default: "{}"
    description: |
      AS numbers by unit number, as a YAML map. These win over
      subnet-as-numbers. Example: {3: 64603}
  global-bgp-peers:
    type: string
    default: "[]"
    description: |
      Routers that every node peers with, as a YAML list. Each has an address
      and an as-number, and may have a port, a node-selector, filters,
      keep-original-next-hop and a password-key. Example:
      [{address: 10.0.0.254, as-number: 65010}]
  subnet-bgp-peers:
    type: string
    default: "{}"
    description: |
      Routers for the nodes of a subnet, as a YAML map of lists like
      global-bgp-peers. Example:
      {10.0.1.0/24: [{address: 10.0.1.254, as-number: 65011}]}
  unit-bgp-peers:
    type: string
    default: "{}"
    description: |
      Routers for single units, as a YAML map of lists like global-bgp-peers.
      Example: {3: [{address: 10.0.3.254, as-number: 65013}]}
  bgp-filters:
    type: string
    default: ""
    description: |
      Filters for peers to name, as a YAML map from name to the lists export and
      import. The first rule that applies to a route decides. A rule has an
      action, and may have cidr, match, min-length, max-length, source and interface.
  bgp-communities:
    type: string
    default: ""
    description: |
      Communities for the routes in a range, as a YAML map. Example:
      {192.168.0.0/16: [65000:100, no-export]}
  bgp-password-secret:
    type: string
    default: ""
    description: |
      The URI of a Juju secret with BGP passwords (Juju 3.3 or later). Its key
      "default" serves routers that name no password-key, and its key "nodes"
      serves sessions between the cluster's own nodes.
  node-to-node-mesh:
    type: boolean
    default: true
    description: |
      Whether every node peers with every other. When set to false, the mesh
      stays on until each node has another way to learn routes.
  route-reflector-cluster-ids:
    type: string
    default: "{}"
    description: |
      Makes units route reflectors, as a YAML map from unit number to cluster
      ID. Their clients must be given them as peers. Example: {3: 224.0.0.1}
  route-reflector-label:
    type: string
    default: ""
    description: |
      Makes route reflectors of the Kubernetes nodes that have this label, given
      as KEY or KEY=VALUE, and peers every node with them.
  bgp-service-cluster-ips:
    type: string
    default: ""
    description: Ranges of services' cluster IPs to advertise by BGP, parted by spaces or commas.
  bgp-service-external-ips:
    type: string
    default: ""
    description: Ranges of services' external IPs to advertise by BGP, parted by spaces or commas.
  bgp-service-loadbalancer-ips:
    type: string
    default: ""
    description: Ranges of load balancers' IPs to advertise by BGP, parted by spaces or commas.
  wireguard:
    type: boolean
    default: false
    description: |
      Encrypts pods' traffic between nodes. It is refused unless every node's
      kernel has WireGuard, goes node by node, and lowers the MTU of new pods. A
      unit whose node does not encrypt is never active.
  nftables:
    type: boolean
    default: false
    description: |
      Has Felix use nftables in place of iptables, from Calico v3.29. It is refused
      unless every node has Linux 5.13 and kube-proxy in that mode, and goes node by node.
  felix-settings:
    type: string
    default: ""
    description: |
      Settings for Felix on every node, as a YAML map. Each is checked before it
      is written, and a change goes node by node.
      Example: {logSeverityScreen: Warning, prometheusMetricsEnabled: true}
  release:
    type: string
    description: |
      The Calico release to run, such as v3.29.3. Unset means the charm's
      default. The list-versions action shows the choices.
  image-registry:
    type: string
    description: |
      Where calico/node, calico/cni and calico/kube-controllers are pulled from.
      Unset means the registry that the cluster runs from; on a new cluster, the
      one that its control plane announces, or else ghcr.io/canonical/cdk.
      Empty means the container runtime's default registry.
  image-registry-secret:
    type: string
    default: ""
    description: |
      The URI of a Juju secret with the registry's login, under the keys username
      and password (Juju 3.3 or later). It is given only to the host of
      image-registry, or to those that the secret lists under the key registry.
  image-digests:
    type: string
    default: ""
    description: |
      Pins images by digest, as a list of NAME:RELEASE@DIGEST. If it has any, it
      must have each image that the list-images action gives for the way ahead.
  calico-node-image:
    type: string
    default: ""
    description: The agent's image. Empty means calico/node from image-registry, at release.
  calico-policy-image:
    type: string
    default: ""
    description: |
      The policy controller's image. Empty means calico/kube-controllers from
      image-registry, at release.
  calico-typha-image:
    type: string
    default: ""
    description: Typha's image. Empty means calico/typha from image-registry, at release.
  datastore:
    type: string
    default: etcd
    description: |
      Where Calico keeps its data: etcd, or kubernetes. The latter takes Calico
      v3.27 or later and a kubelet on every machine, and needs no etcd relation.
      On a running cluster a change does nothing until the move-datastore action.
  typha:
    type: string
    default: auto
    description: |
      Whether agents on the kubernetes datastore watch it through Typha: on, off
      or auto. With auto it starts above 50 nodes if its image can be had, and
      then stays on.
  pod-settings:
    type: string
    default: ""
    description: |
      Settings for the pods of calico-node, calico-kube-controllers and
      calico-typha, as a YAML map by workload. Each may have resources,
      tolerations, node-selector, affinity, priority-class-name, labels,
      annotations and env. Example: {calico-node: {resources: {limits: {memory: 600Mi}}}}
  pause-after-unit-refresh:
    type: string
    default: none
    description: |
      When a rollout of the agents waits for the resume-refresh action: none,
      first (after the first node) or all (after every turn).
  refresh-batch-size:
    type: int
    default: 1
    description: How many nodes restart their agent at once, after the first has succeeded alone.
  refresh-batch-percent:
    type: string
    default: ""
    description: |
      The batch as a share of all nodes, rounded up, in place of
      refresh-batch-size. Example: 10%
  refresh-first-nodes:
    type: string
    default: ""
    description: |
      The nodes that a rollout reaches before the others, in order: by name, by
      unit of this application, or by label. Example: worker-3 example.com/canary=true
  prove-network:
    type: boolean
    default: true
    description: Whether each unit proves its status, with a throwaway pod in the namespace calico-probe and with pings to a few other nodes. If false, the status says that it is unproved.
  grace-period:
    type: string
    default: 5m
    description: How long trouble that may pass by itself is shown as waiting before it is shown as blocked, such as 90s or 1h.
