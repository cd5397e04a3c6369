# Puts this charm in the place of Canonical's in a Charmed Kubernetes bundle.
applications:
  calico:
    charm: ../dist/calico_amd64.charm
    # The bundle's channel is that of Canonical's charm.
    channel: null
    options:
      vxlan: Always
relations:
  - [calico:etcd, etcd:db]
  - [calico:cni, kubernetes-control-plane:cni]
  - [calico:cni, kubernetes-worker:cni]
