# Puts this canal charm in the place of Canonical's calico in a Charmed Kubernetes bundle.
applications:
  calico: null
  canal:
    charm: ../dist/canal_amd64.charm
    # Juju looks for these where the command is run, and for the charm from this file.
    resources:
      flannel: ./flannel.tar.gz
      calico: ./calico.tar.gz
relations:
  - [canal:etcd, etcd:db]
  - [canal:cni, kubernetes-control-plane:cni]
  - [canal:cni, kubernetes-worker:cni]
