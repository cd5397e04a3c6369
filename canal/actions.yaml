# Generated from ../actions.yaml and patch.yaml. Edit those, then run `cargo xtask canal-yaml`.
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
    Lists what a change of options would create, change, delete and restart,
    with values before and after, and any interruption of traffic. Changes nothing.
  params:
    options:
      type: string
      default: ''
      description: |
        The proposed options, as NAME=VALUE words like those of juju config, or
        as a YAML map, which juju run sends only with --string-args. Options
        left out keep their present values.
  additionalProperties: false
list-versions:
  description: Lists the Calico release that runs, those that can be reached from it, all that the release option takes, and those whose images Canonical mirrors.
  additionalProperties: true
list-resources:
  description: Lists the charm's Kubernetes objects as correct, changed, missing, conflicting or extra.
  params:
    resources:
      type: string
      default: ''
      description: Only these kinds, parted by spaces or commas, such as "DaemonSet Secret".
  additionalProperties: true
sync-resources:
  description: Puts back the charm's Kubernetes objects that are missing or changed, and adopts those that conflict. Run it on the leader.
  params:
    resources:
      type: string
      default: ''
      description: Only these kinds, parted by spaces or commas.
  additionalProperties: true
scrub-resources:
  description: Deletes Kubernetes objects that the charm made and no longer needs. Run it on the leader.
  params:
    resources:
      type: string
      default: ''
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
  params:
    release:
      type: string
      default: ''
      description: Lists the way to this release, such as v3.30.7, before the option is set to it.
  additionalProperties: false
check-connectivity:
  description: |
    Starts a probe pod on each node, sends small and full-size packets between
    them over TCP and UDP, reports by node pair, and removes the pods. It fails
    if any path does.
  params:
    nodes:
      type: string
      default: ''
      description: Only these Kubernetes nodes, parted by spaces or commas. With none, a sample of at most max-nodes.
    max-nodes:
      type: integer
      default: 10
      minimum: 2
      maximum: 30
      description: The size of the sample. It has this unit's node, and is spread over the nodes' subnets.
    timeout:
      type: integer
      default: 60
      minimum: 5
      maximum: 300
      description: Seconds to wait for the pods to start. A node whose pod does not is reported, and the rest are tested.
    image:
      type: string
      default: ''
      description: The probe pods' image. Any will do, as they run the charm's own program. With none, one that each node has.
  additionalProperties: false
ipam-report:
  description: |
    Shows the use of each pool, addresses that belong to no pod, pods whose
    address is not allocated, and addresses in use twice. Changes nothing.
  additionalProperties: false
diagnose:
  description: Runs every check on this unit, and lists them worst first, each with its evidence and cure. Changes nothing.
  additionalProperties: false
support-bundle:
  description: |
    Writes a tar on this unit with its diagnosis, state, options, Calico's
    resources, routes, BGP sessions, logs and events, and gives its path. It holds
    no secret, and has what there is to have while etcd or the API server is down.
  additionalProperties: false
uninstall:
  description: |
    Removes all of Calico from the cluster and its machines, so that another CNI
    can follow. Every pod loses its network. Without confirm it only lists what
    would go, and gives the word to confirm with. Run it on the leader.
  params:
    confirm:
      type: string
      default: ''
      description: The word that the action gives without it. A backup is taken first.
  additionalProperties: false
create-backup:
  description: |
    Writes all of Calico's data and the charm's records, as they are at one point
    in time, to a file on this unit, and gives its path. Locks nothing.
  additionalProperties: false
restore:
  description: |
    Makes Calico's resources what they were in a backup, and rebuilds addresses
    and endpoints from the pods that run now. Saves the present state first. No
    pod starts or ends meanwhile. Run it on the leader.
  params:
    path:
      type: string
      description: The backup's file on this unit.
    dry-run:
      type: boolean
      default: false
      description: Lists the differences, and changes nothing.
    rebuilt:
      type: boolean
      default: false
      description: Takes another cluster's backup, because this cluster was built to replace that one.
  required:
  - path
  additionalProperties: false
change-cidr:
  description: |
    Confirms a change of the cidr option on a running cluster, and lists the pods
    to recreate. They have no network until then. Run it on the leader.
  params:
    cidr:
      type: string
      description: The new range, the same as in the cidr option.
  required:
  - cidr
  additionalProperties: false
