# Puts this charm in the place of Canonical's in a Charmed Kubernetes bundle.
# The bundle has the relations, and Juju refuses one that is given twice.
applications:
  calico:
    charm: ../dist/calico_amd64.charm
    # The bundle's channel is that of Canonical's charm.
    channel: null
    options:
      vxlan: Always
