# How canal's YAML files differ from calico's, by file. `cargo xtask canal-yaml` generates them.
# Each is a merge patch: maps are merged, null removes a key, and any other value replaces calico's.

metadata.yaml:
  name: canal
  summary: Pod networking by Flannel and network policy by Calico, for Charmed Kubernetes
  description: |
    Runs Flannel and Calico on every machine of a Charmed Kubernetes cluster, with
    etcd as their datastore. Flannel carries pods' traffic over VXLAN, and Calico
    enforces network policy. A unit is never active while the datastore is
    locked or its agent is not ready.
  provides:
    nrpe-external-master:
      interface: nrpe-external-master
      scope: container
  resources:
    flannel:
      type: file
      filename: flannel.tar.gz
      description: A gzipped tar that holds flanneld, for amd64.
    flannel-arm64:
      type: file
      filename: flannel.tar.gz
      description: A gzipped tar that holds flanneld, for arm64.
    calico:
      description: A gzipped tar that holds calicoctl and the CNI plugins calico and calico-ipam, for amd64.
    calico-arm64:
      description: A gzipped tar that holds calicoctl and the CNI plugins calico and calico-ipam, for arm64.

config.yaml:
  options:
    cidr:
      default: 10.1.0.0/16
      description: |
        The IPv4 range that pods get their addresses from. Flannel leases each
        node a /24 of it. On a running cluster a change is refused until the
        change-cidr action confirms it, as pods must then be recreated.
    release:
      description: |
        The Calico release to run, such as v3.27.4. Unset means v3.10.1, or a
        later one that already runs. The list-versions action shows the choices.
    iface:
      type: string
      default: ""
      description: |
        The interface that carries traffic between nodes, such as eth1. Empty
        means that of the cni binding. Each node keeps its subnet when it changes.
    nagios_context:
      type: string
      default: juju
      description: |
        Goes before the unit's name in Nagios, to tell models apart, unless the
        nrpe charm gives a context of its own.
    nagios_servicegroups:
      type: string
      default: ""
      description: Nagios service groups for the checks, parted by commas. Empty means nagios_context.
    datastore:
      description: Where Calico keeps its data. Canal runs only on etcd, where Flannel has its leases.
    # Only calico has these.
    typha: null
    calico-typha-image: null
    extra-pools: null
    manage-pools: null
    ipip: null
    vxlan: null
    nat-outgoing: null
    veth-mtu: null
    disable-vxlan-tx-checksumming: null
    global-as-number: null
    subnet-as-numbers: null
    unit-as-numbers: null
    global-bgp-peers: null
    subnet-bgp-peers: null
    unit-bgp-peers: null
    bgp-password-secret: null
    wireguard: null
    nftables: null
    bgp-filters: null
    bgp-communities: null
    disable-bgp-export: null
    node-to-node-mesh: null
    route-reflector-cluster-ids: null
    route-reflector-label: null
    bgp-service-cluster-ips: null
    bgp-service-external-ips: null
    bgp-service-loadbalancer-ips: null

actions.yaml:
  move-datastore: null
  bgp-sessions: null
  change-cidr:
    description: |
      Confirms a change of the cidr option on a running cluster, and lists the pods
      to recreate. They have no network until then. Run it on the leader.
    params:
      cidr:
        type: string
        description: The new range, the same as in the cidr option.
    required: [cidr]
    additionalProperties: false

# Pack in this folder with `CHARMCRAFT_EXPERIMENTAL_MONOREPO=1 charmcraft pack`.
# The variable lets the build see the sources above it.
charmcraft.yaml:
  parts:
    calico:
      source: ..
