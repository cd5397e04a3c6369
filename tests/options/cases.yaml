# Option values, and what the operator meant by each. cases.rs loads this file and describes its fields.
# Many values are from Charmed Kubernetes' documentation, bundles and tests, and from public deployment guides.

- id: stock-bundle
  options:
    vxlan: "Always"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Always, nat_outgoing: true}
    global_asn: 64512
    mesh: true

- id: no-options
  options: {}
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true

- id: lxd
  options:
    ignore-loose-rpf: true
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    ignore_loose_rpf: true

- id: vxlan-and-loose-rpf
  options:
    ignore-loose-rpf: true
    vxlan: "Always"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Always, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    ignore_loose_rpf: true

- id: vxlan-cross-subnet
  options:
    vxlan: "CrossSubnet"
    ignore-loose-rpf: true
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: CrossSubnet, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    ignore_loose_rpf: true

- id: ipip-always
  options:
    ipip: "Always"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Always, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true

- id: ipip-cross-subnet
  options:
    ipip: "CrossSubnet"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: CrossSubnet, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true

- id: no-nat
  options:
    nat-outgoing: false
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: false}
    global_asn: 64512
    mesh: true

- id: openstack-everything-spelled-out
  options:
    cidr: "10.1.0.0/16"
    disable-vxlan-tx-checksumming: false
    ignore-loose-rpf: true
    ipip: "Never"
    manage-pools: true
    nat-outgoing: true
    node-to-node-mesh: true
    veth-mtu: 1500
    vxlan: "Always"
  verdict: accept
  meaning:
    pools:
      - {cidr: 10.1.0.0/16, ipip: Never, vxlan: Always, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    pod_mtu: 1450
    leave_checksum_offload_alone: true
    ignore_loose_rpf: true

- id: offline-install
  options:
    cidr: "172.31.128.0/18"
    vxlan: "Always"
    ignore-loose-rpf: true
  verdict: accept
  meaning:
    pools:
      - {cidr: 172.31.128.0/18, ipip: Never, vxlan: Always, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    ignore_loose_rpf: true

- id: gpu-demo
  options:
    cidr: "172.16.0.0/16"
  verdict: accept
  meaning:
    pools:
      - {cidr: 172.16.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true

- id: azure-ci
  options:
    cidr: "172.22.0.0/16"
  verdict: accept
  meaning:
    pools:
      - {cidr: 172.22.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true

- id: conformance-ci
  options:
    cidr: "10.168.0.0/16"
  verdict: accept
  meaning:
    pools:
      - {cidr: 10.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true

- id: dual-stack-ci
  options:
    cidr: "192.168.0.0/16,fd00:c00b:1::/112"
    vxlan: "Never"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
      - {cidr: 'fd00:c00b:1::/112', ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    preferred_family: 4

- id: dual-stack-overlay
  options:
    cidr: "192.168.0.0/16,fd00:c00b:1::/112"
    vxlan: "Always"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Always, nat_outgoing: true}
      - {cidr: 'fd00:c00b:1::/112', ipip: Never, vxlan: Always, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    preferred_family: 4

- id: two-subnets-one-router
  options:
    global-as-number: 64512
    subnet-bgp-peers: "\n10.0.0.0/24:\n- address: 10.0.0.1\n  as-number: 64512\n10.0.1.0/24:\n- address: 10.0.1.1\n  as-number: 64512\n"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    nodes:
      - {unit: 0, address: 10.0.0.10, asn: 64512, peers: [{address: 10.0.0.1, asn: 64512}]}
      - {unit: 1, address: 10.0.1.10, asn: 64512, peers: [{address: 10.0.1.1, asn: 64512}]}
      - {unit: 2, address: 10.0.9.10, asn: 64512, peers: []}

- id: route-reflectors
  options:
    route-reflector-cluster-ids: "\n0: 0.0.0.0\n1: 0.0.0.0\n"
    global-bgp-peers: "\n- address: 10.0.0.2\n  as-number: 64512\n- address: 10.0.0.3\n  as-number: 64512\n"
    node-to-node-mesh: false
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: false
    nodes:
      - {unit: 0, address: 10.0.0.2, asn: 64512, peers: [{address: 10.0.0.3, asn: 64512}], reflector_id: 0.0.0.0}
      - {unit: 1, address: 10.0.0.3, asn: 64512, peers: [{address: 10.0.0.2, asn: 64512}], reflector_id: 0.0.0.0}
      - {unit: 2, address: 10.0.0.4, asn: 64512, peers: [{address: 10.0.0.2, asn: 64512}, {address: 10.0.0.3, asn: 64512}]}

- id: service-advertisement
  options:
    bgp-service-cluster-ips: "10.152.183.0/24"
    global-bgp-peers: "- address: 10.0.0.99\n  as-number: 64512\n"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    advertise: {cluster: [10.152.183.0/24]}
    nodes:
      - {unit: 0, address: 10.0.0.10, asn: 64512, peers: [{address: 10.0.0.99, asn: 64512}]}

- id: clear-bgp
  options:
    bgp-service-cluster-ips: ""
    global-bgp-peers: "[]"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    advertise: {cluster: []}
    nodes:
      - {unit: 0, address: 10.0.0.10, asn: 64512, peers: []}

- id: help-global-peers
  options:
    global-bgp-peers: "[{address: 10.0.0.1, as-number: 65000}, {address: 10.0.0.2, as-number: 65001}]"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    nodes:
      - {unit: 0, address: 10.0.0.10, asn: 64512, peers: [{address: 10.0.0.1, asn: 65000}, {address: 10.0.0.2, asn: 65001}]}

- id: help-subnet-peers
  options:
    subnet-bgp-peers: "{10.0.0.0/24: [{address: 10.0.0.1, as-number: 65000}, {address: 10.0.0.2, as-number: 65001}], 10.0.1.0/24: [{address: 10.0.1.1, as-number: 65002}]}"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    nodes:
      - {unit: 0, address: 10.0.0.10, asn: 64512, peers: [{address: 10.0.0.1, asn: 65000}, {address: 10.0.0.2, asn: 65001}]}
      - {unit: 1, address: 10.0.1.10, asn: 64512, peers: [{address: 10.0.1.1, asn: 65002}]}

- id: help-unit-peers
  options:
    unit-bgp-peers: "{0: [{address: 10.0.0.1, as-number: 65000}, {address: 10.0.0.2, as-number: 65001}], 1: [{address: 10.0.1.1, as-number: 65002}]}"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    nodes:
      - {unit: 0, address: 10.0.0.10, asn: 64512, peers: [{address: 10.0.0.1, asn: 65000}, {address: 10.0.0.2, asn: 65001}]}
      - {unit: 1, address: 10.0.1.10, asn: 64512, peers: [{address: 10.0.1.1, asn: 65002}]}
      - {unit: 10, address: 10.0.1.11, asn: 64512, peers: []}

- id: help-reflector-ids
  options:
    route-reflector-cluster-ids: "{0: 224.0.0.1, 2: 224.0.0.1}"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    nodes:
      - {unit: 0, address: 10.0.0.10, asn: 64512, peers: [], reflector_id: 224.0.0.1}
      - {unit: 1, address: 10.0.0.11, asn: 64512, peers: []}

- id: all-three-service-ranges
  options:
    global-as-number: 64511
    bgp-service-cluster-ips: "10.0.0.0/16"
    bgp-service-external-ips: "192.168.0.0/16"
    bgp-service-loadbalancer-ips: "172.16.0.0/16"
  verdict: warn
  message: {option: bgp-service-external-ips, says: [192.168.0.0/16, overlaps the pod range]}
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64511
    mesh: true
    advertise: {cluster: [10.0.0.0/16], external: [192.168.0.0/16], loadbalancer: [172.16.0.0/16]}

- id: own-pools
  options:
    manage-pools: false
  verdict: accept
  meaning:
    pools: []
    global_asn: 64512
    mesh: true

- id: help-curly-quotes
  options:
    bgp-service-cluster-ips: "”10.0.0.0/24 10.0.1.0/24”"
  verdict: warn
  message: {option: bgp-service-cluster-ips, says: [typographic quotes]}
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    advertise: {cluster: [10.0.0.0/24, 10.0.1.0/24]}

- id: private-registry-guide
  options:
    calico-node-image: "/calico/node:v3.6.1"
    calico-policy-image: "/calico/kube-controllers:v3.6.1"
  verdict: reject
  message: {option: calico-node-image, says: [empty registry]}

- id: legacy-boolean-ipip
  options:
    ipip: "true"
  verdict: warn
  message: {option: ipip, says: [write Always]}
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Always, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true

- id: two-ipv4-ranges
  options:
    cidr: "192.168.0.0/24,10.0.0.0/16"
  verdict: reject
  message: {option: cidr, says: [10.0.0.0/16, extra-pools]}

- id: quoted-unit-keys
  options:
    unit-as-numbers: '{"0": 64600, "1": 64601}'
    route-reflector-cluster-ids: '{"0": "224.0.0.1"}'
    unit-bgp-peers: '{"0": [{"address": "10.0.0.1", "as-number": 65000}]}'
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    nodes:
      - {unit: 0, address: 10.0.0.10, asn: 64600, peers: [{address: 10.0.0.1, asn: 65000}], reflector_id: 224.0.0.1}
      - {unit: 1, address: 10.0.0.11, asn: 64601, peers: []}

- id: space-after-comma
  options:
    cidr: "192.168.0.0/16, fd00:c00b:1::/112"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
      - {cidr: 'fd00:c00b:1::/112', ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true

- id: host-bits-in-pool
  options:
    cidr: "192.168.0.1/16"
  verdict: reject
  message: {option: cidr, says: [192.168.0.0/16]}

- id: host-bits-in-subnet-key
  options:
    subnet-as-numbers: "{10.0.0.10/24: 64600}"
  verdict: warn
  message: {option: subnet-as-numbers, says: [read as 10.0.0.0/24]}
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    nodes:
      - {unit: 0, address: 10.0.0.10, asn: 64600, peers: []}

- id: lower-case-mode
  options:
    vxlan: "always"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Always, nat_outgoing: true}
    global_asn: 64512
    mesh: true

- id: lower-case-never
  options:
    vxlan: "never"
    ipip: "never"
    veth-mtu: 1500
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    pod_mtu: 1500

- id: both-encapsulations
  options:
    vxlan: "Always"
    ipip: "Always"
  verdict: reject
  message: {option: ipip, says: [vxlan=Never, same command]}

- id: ipip-dual-stack
  options:
    cidr: "192.168.0.0/16,fd00:c00b:1::/112"
    ipip: "Always"
  verdict: warn
  message: {option: ipip, says: [IPv6]}
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Always, vxlan: Never, nat_outgoing: true}
      - {cidr: 'fd00:c00b:1::/112', ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true

- id: ipv6-only
  options:
    cidr: "fd00:c00b:1::/112"
  verdict: accept
  meaning:
    pools:
      - {cidr: 'fd00:c00b:1::/112', ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    preferred_family: 6

- id: asdot
  options:
    global-bgp-peers: "[{address: 10.0.0.1, as-number: 65000.10}]"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    nodes:
      - {unit: 0, address: 10.0.0.10, asn: 64512, peers: [{address: 10.0.0.1, asn: 4259840010}]}

- id: empty-strings
  options:
    global-bgp-peers: ""
    subnet-bgp-peers: ""
    unit-bgp-peers: ""
    subnet-as-numbers: ""
    unit-as-numbers: ""
    route-reflector-cluster-ids: ""
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    nodes:
      - {unit: 0, address: 10.0.0.10, asn: 64512, peers: []}

- id: misspelled-peer-key
  options:
    global-bgp-peers: "[{peerIP: 10.0.0.1, asNumber: 65000}]"
  verdict: reject
  message: {option: global-bgp-peers, says: ['line 1, column 3', peerIP, 'address, as-number']}

- id: pool-smaller-than-a-block
  options:
    cidr: "10.42.0.0/27"
  verdict: reject
  message: {option: cidr, says: [/26]}

- id: mesh-off-no-peers
  options:
    node-to-node-mesh: false
  verdict: reject
  needs_datastore: true
  message: {option: node-to-node-mesh, says: []}

- id: release-without-v
  options:
    release: "3.27.4"
  verdict: accept
  meaning:
    pools:
      - {cidr: 192.168.0.0/16, ipip: Never, vxlan: Never, nat_outgoing: true}
    global_asn: 64512
    mesh: true
    release: v3.27.4
