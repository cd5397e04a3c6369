# Prometheus alerting rules. The charm fills in %%juju_topology%% and adds the same as labels.
- alert: CalicoDatastoreLocked
  expr: min by (juju_application) (calico_charm_datastore_ready{%%juju_topology%%}) == 0
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: Calico's datastore is not ready, so new pods get no network
    description: See juju status. Unless it was locked on purpose, run the upgrade-complete action on the leader.

- alert: CalicoUnitBlocked
  expr: calico_charm_condition{state="blocked",%%juju_topology%%} == 1
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.juju_unit }} is blocked: {{ $labels.reason }}"
    description: Run the diagnose action on that unit.

- alert: CalicoNodeUnhealthy
  expr: calico_charm_healthy{%%juju_topology%%} == 0
  for: 10m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.juju_unit }} cannot vouch for pod networking on its node"
    description: Run the diagnose action on that unit.

- alert: CalicoRolloutStuck
  expr: max by (juju_application) (calico_charm_rollout_in_progress{%%juju_topology%%}) == 1
  for: 6h
  labels: {severity: warning}
  annotations:
    summary: A rollout of Calico has not finished in six hours
    description: The leader's status says whether it is paused or halted.

- alert: CalicoCertificateExpiring
  expr: min by (juju_application) (calico_charm_etcd_certificate_expiry_timestamp_seconds{%%juju_topology%%}) - time() < 14 * 86400
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: Calico's certificate for etcd expires within 14 days
    description: Have the certificate authority issue etcd's client certificates anew.

- alert: CalicoPoolNearlyFull
  expr: max by (pool) (calico_charm_pool_addresses_used{%%juju_topology%%} / calico_charm_pool_addresses{%%juju_topology%%}) > 0.9
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "Over 90% of the addresses of pool {{ $labels.pool }} are in use"
    description: Run the ipam-report action to look for leaks, or add a range.

- alert: CalicoMetricsMissing
  expr: up{job=~".*_(charm|felix)",%%juju_topology%%} == 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.job }} cannot be scraped on {{ $labels.juju_unit }}"
    description: Other alerts of that unit cannot fire. Run the diagnose action on it.

- alert: CalicoFelixOutOfSync
  expr: felix_resync_state{%%juju_topology%%} != 3
  for: 10m
  labels: {severity: critical}
  annotations:
    summary: "Felix on {{ $labels.juju_unit }} is not in sync with the datastore"
    description: Changes of policy do not reach that node. See the log of its calico-node.

- alert: CalicoDataplaneFailing
  expr: rate(felix_int_dataplane_failures{%%juju_topology%%}[5m]) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "Felix on {{ $labels.juju_unit }} keeps failing to program the kernel"
    description: See the log of that node's calico-node.

- alert: CalicoAddressesLeaking
  expr: sum by (ippool) (ipam_allocations_gc_candidates{%%juju_topology%%}) > 0
  for: 1h
  labels: {severity: warning}
  annotations:
    summary: "Pool {{ $labels.ippool }} has held addresses of no pod for an hour"
    description: Run the ipam-report action.
