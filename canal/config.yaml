# Generated from ../config.yaml and patch.yaml. Edit those, then run `cargo xtask canal-yaml`.
options:
  cidr:
    type: string
    default: 10.1.0.0/16
    description: |
      The IPv4 range that pods get their addresses from. Flannel leases each
      node a /24 of it. On a running cluster a change is refused until the
      change-cidr action confirms it, as pods must then be recreated.
  ignore-loose-rpf:
    type: boolean
    default: false
    description: |
      Lets Calico before v3.12 run where net.ipv4.conf.all.rp_filter is 2, as in
      LXD. Later releases do not need it.
  felix-settings:
    type: string
    default: ''
    description: |
      Settings for Felix on every node, as a YAML map. Each is checked before it
      is written, and a change goes node by node.
      Example: {logSeverityScreen: Warning, prometheusMetricsEnabled: true}
  release:
    type: string
    description: |
      The Calico release to run, such as v3.27.4. Unset means v3.10.1, or a
      later one that already runs. The list-versions action shows the choices.
  image-registry:
    type: string
    description: |
      Where calico/node, calico/cni and calico/kube-controllers are pulled from.
      Unset means the registry that the cluster runs from; on a new cluster, the
      one that its control plane announces, or else ghcr.io/canonical/cdk.
      Empty means the container runtime's default registry.
  image-registry-secret:
    type: string
    default: ''
    description: |
      The URI of a Juju secret with the registry's login, under the keys username
      and password (Juju 3.3 or later). It is given only to the host of
      image-registry, or to those that the secret lists under the key registry.
  image-digests:
    type: string
    default: ''
    description: |
      Pins images by digest, as a list of NAME:RELEASE@DIGEST. If it has any, it
      must have each image that the list-images action gives for the way ahead.
  calico-node-image:
    type: string
    default: ''
    description: The agent's image. Empty means calico/node from image-registry, at release.
  calico-policy-image:
    type: string
    default: ''
    description: |
      The policy controller's image. Empty means calico/kube-controllers from
      image-registry, at release.
  datastore:
    type: string
    default: etcd
    description: Where Calico keeps its data. Canal runs only on etcd, where Flannel has its leases.
  pod-settings:
    type: string
    default: ''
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
    default: ''
    description: |
      The batch as a share of all nodes, rounded up, in place of
      refresh-batch-size. Example: 10%
  refresh-first-nodes:
    type: string
    default: ''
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
  iface:
    type: string
    default: ''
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
    default: ''
    description: Nagios service groups for the checks, parted by commas. Empty means nagios_context.
