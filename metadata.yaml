name: calico
summary: Pod networking and network policy for Charmed Kubernetes, by Calico
description: |
  Runs Calico on every machine of a Charmed Kubernetes cluster, with etcd as
  its datastore. The charm finishes upgrades wherever its leader sits, and a
  unit is never active while the datastore is locked or its agent is not ready.
tags:
  - networking
subordinate: true
requires:
  etcd:
    interface: etcd
  cni:
    interface: kubernetes-cni
    scope: container
provides:
  cos-agent:
    interface: cos_agent
peers:
  peers:
    interface: calico-peers
resources:
  calico:
    type: file
    filename: calico.tar.gz
    description: Optional. A gzipped tar that holds calicoctl, and before v3.27 the CNI plugins, for amd64. An empty file means none.
  calico-arm64:
    type: file
    filename: calico.tar.gz
    description: Optional. A gzipped tar that holds calicoctl, and before v3.27 the CNI plugins, for arm64. An empty file means none.
  calico-node-image:
    type: file
    filename: calico-node-image.tar.gz
    description: Optional. The agent's image as a saved archive, for where it runs as a service. An empty file means pull it.
  calico-upgrade:
    type: file
    filename: calico-upgrade.tar.gz
    description: Optional. A gzipped tar that holds calico-upgrade for amd64. An empty file means none.
  calico-upgrade-arm64:
    type: file
    filename: calico-upgrade.tar.gz
    description: Optional. A gzipped tar that holds calico-upgrade for arm64. An empty file means none.
