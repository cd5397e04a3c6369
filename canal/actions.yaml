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
upgrade-complete:
  description: |
    Unlocks Calico's datastore, so that new pods get a network again. Run it on
    the leader, and only if nobody locked the datastore on purpose. It says what
    is unmet if the agents or the policy controller are not up.
  params:
    force:
      type: boolean
      default: false
      description: Unlock although some agents or the policy controller are not up.
  additionalProperties: false
show-state:
  description: Shows this unit's flags, and what each handler waits for. Changes nothing.
  additionalProperties: false
plan:
  description: |
    Lists what a change of options would create, change, delete and restart.
    Changes nothing.
  params:
    options:
      type: string
      default: ""
      description: |
        The proposed options, as NAME=VALUE words like those of juju config, or
        as a YAML map. Options left out keep their present values.
  additionalProperties: false
list-versions:
  description: Lists the Calico releases that the release option takes.
  additionalProperties: true
list-resources:
  description: Lists the charm's Kubernetes objects as correct, changed, missing, conflicting or extra.
  params:
    resources:
      type: string
      default: ""
      description: Only these kinds, parted by spaces or commas, such as "DaemonSet Secret".
  additionalProperties: true
sync-resources:
  description: Puts back the charm's Kubernetes objects that are missing or changed. Run it on the leader.
  params:
    resources:
      type: string
      default: ""
      description: Only these kinds, parted by spaces or commas.
  additionalProperties: true
scrub-resources:
  description: Deletes Kubernetes objects that the charm made and no longer needs. Run it on the leader.
  params:
    resources:
      type: string
      default: ""
      description: Only these kinds, parted by spaces or commas.
  additionalProperties: true
pre-refresh-check:
  description: Says whether the cluster is fit for a refresh or a new release, and the way back. Changes nothing.
  additionalProperties: false
resume-refresh:
  description: Lets a paused rollout go on. Run it on the leader.
  params:
    check-health-of-refreshed-units:
      type: boolean
      default: true
      description: Set to false to go on past a node whose new agent is not ready.
  additionalProperties: false
list-images:
  description: Lists the images in use and those of the steps ahead, for mirroring. Changes nothing.
  additionalProperties: false
