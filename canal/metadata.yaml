# Generated from ../metadata.yaml and patch.yaml. Edit those, then run `cargo xtask canal-yaml`.
name: canal
summary: Pod networking by Flannel and network policy by Calico, for Charmed Kubernetes
description: |
  Runs Flannel and Calico on every machine of a Charmed Kubernetes cluster, with
  etcd as their datastore. Flannel carries pods' traffic over VXLAN, and Calico
  enforces network policy. A unit is never active while the datastore is
  locked or its agent is not ready.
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
  nrpe-external-master:
    interface: nrpe-external-master
    scope: container
peers:
  peers:
    interface: calico-peers
resources:
  calico:
    type: file
    filename: calico.tar.gz
    description: A gzipped tar that holds calicoctl and the CNI plugins calico and calico-ipam, for amd64.
  calico-arm64:
    type: file
    filename: calico.tar.gz
    description: A gzipped tar that holds calicoctl and the CNI plugins calico and calico-ipam, for arm64.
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
  flannel:
    type: file
    filename: flannel.tar.gz
    description: A gzipped tar that holds flanneld, for amd64.
  flannel-arm64:
    type: file
    filename: flannel.tar.gz
    description: A gzipped tar that holds flanneld, for arm64.
