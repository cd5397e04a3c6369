# Values of canal's options, and what they mean. An interface that is left out is the binding's.

# From public bundles, guides and scripts.
- {id: canal-defaults, options: {}, verdict: accept, network: 10.1.0.0/16}
- {id: canal-guide, options: {cidr: 10.5.0.0/16}, verdict: accept, network: 10.5.0.0/16}
- {id: canal-maas, options: {cidr: 172.19.0.0/16}, verdict: accept, network: 172.19.0.0/16}
- id: canal-small-range
  options: {cidr: 172.31.0.0/18, iface: eth0, ignore-loose-rpf: true}
  verdict: accept
  network: 172.31.0.0/18
  interface: eth0
  ignore_loose_rpf: true

# Made up.
- {id: canal-empty-iface, options: {iface: ""}, verdict: accept, network: 10.1.0.0/16}
- id: canal-pasted
  options: {cidr: " \"10.5.0.0/16\"\r\n", iface: "'enP1s0.100'\n"}
  verdict: accept
  network: 10.5.0.0/16
  interface: enP1s0.100
- {id: canal-iface-by-address, options: {iface: 10.0.0.5}, verdict: accept, network: 10.1.0.0/16, interface: 10.0.0.5}
- {id: canal-host-bits, options: {cidr: 192.168.5.0/16}, verdict: reject, says: "cidr: 192.168.5.0/16 has host bits set; if you mean 192.168.0.0/16"}
- {id: canal-dual-stack, options: {cidr: "10.1.0.0/16,fd00::/112"}, verdict: reject, says: "cidr: canal takes one IPv4 range"}
- {id: canal-ipv6, options: {cidr: "fd00::/112"}, verdict: reject, says: "cidr: canal takes one IPv4 range"}
- {id: canal-two-ifaces, options: {iface: "eth0,eth1"}, verdict: reject, says: "is not one interface"}
- {id: canal-iface-with-flag, options: {iface: "eth0 -ip-masq=false"}, verdict: reject, says: "is not one interface"}
- {id: canal-context-with-path, options: {nagios_context: ../x}, verdict: reject, says: "is not a name for Nagios"}
