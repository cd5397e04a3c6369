//! Everything that a status can say. `docs/troubleshooting.md` is generated from this table.

use crate::juju::State;

/// Among the reasons of one state, causes come before their effects. The names are stored, and
/// shown in `diagnose` and in metrics, so they stay as they are.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::EnumIter,
    strum::EnumString,
    strum::IntoStaticStr,
    serde::Serialize,
    serde::Deserialize,
)]
pub enum Reason {
    Uninstalled,
    DatastoreLocked,
    UpgradeUnderWay,
    MoveUnderWay,
    RestoreUnderWay,
    RestoreCutShort,
    OtherCharm,
    CannotMigrate,
    CannotMove,
    NoKubelet,
    NoEtcdRelation,
    BadEtcdData,
    EtcdRefuses,
    EtcdAlarm,
    ApiRefuses,
    ObjectRefused,
    LaterRecord,
    NotOurs,
    InvalidConfig,
    /// Refused on other units' reports, which they may be about to change.
    ConfigAheadOfUnits,
    SecretUnreadable,
    LoginUnreadable,
    BadLogin,
    TakeoverDiffers,
    HostUnfit,
    NoWireGuard,
    OtherCni,
    AddressesLost,
    RolloutHalted,
    AgentNotAdmitted,
    ImageUnavailable,
    NoRuntime,
    NoAddress,
    NoInterface,
    NoFlanneld,
    BadFlannelNetwork,
    PodsStranded,
    InvalidObject,
    BadBgpSecret,
    HostFailure,
    Unsettled,
    RepairUndone,
    BadResource,

    JujuFailure,
    NoEtcdData,
    EtcdUnreachable,
    NoKubeconfig,
    ApiUnreachable,
    OutOfTime,
    MissingCrd,
    ObjectNotTaken,
    NoKubernetesNode,
    NoBgpPasswords,
    Uninstalling,
    UnitsLagging,
    MigrationUnfinished,
    CloudProviderFault,
    AddressTaken,
    RuntimeDown,
    PortTaken,
    FlannelNotReady,
    TyphaNotReady,
    AgentNotReady,
    ControllerUnavailable,
    DatastoreUnset,
    BgpDown,
    NoPool,
    ForwardingOff,
    OldRules,
    NotEncrypting,
    PodsGetNoNetwork,
    NodeNotReady,
    NodesUnreachable,
    AgentsNotReady,
    UnitsWithoutNetwork,
    UnitsNotEncrypting,
    NoRelease,
    Proving,

    UninstalledHere,
    Moving,
    RolloutPaused,
    Upgrading,
    Restarting,
    FetchingImages,
    EncryptionPending,

    Unproved,
    PathInDoubt,
    PodRefused,
    PodsKeepOldMtu,
    CertificateEnding,
    PoolNearlyFull,
    DatastoreRestored,
    NoPeerSelects,
    MeshStillOn,
    BgpChanging,
    PoolRetiring,
    PoolInUse,
    RangeOverlap,
    ConfigWarning,
    MovePending,
    NoTypha,
    PluginDiffers,
    RegistryRetiring,
    ResourceUnavailable,
    NoTimer,
}

/// What to do about a condition.
pub struct Cure {
    /// For the status. `None` where the condition's detail gives the cure, or none is needed.
    pub brief: Option<&'static str>,
    /// For `diagnose` and the manual. It stands alone, with no markup but for code.
    pub full: &'static str,
}

impl Cure {
    /// With this application in the commands, where the manual has `calico`.
    pub fn full_for(&self, application: &str) -> String {
        let commands = [
            "juju run ",
            "juju integrate ",
            "juju config ",
            "juju grant-secret SECRET ",
        ];
        let rename = |text: String, command| {
            text.replace(
                &format!("{command}calico"),
                &format!("{command}{application}"),
            )
        };
        commands.into_iter().fold(self.full.into(), rename)
    }
}

#[derive(PartialEq)]
enum Wait {
    /// The condition can pass by itself, so the timer runs the charm again.
    Retry,
    /// It waits for a person, or for a hook that Juju will run anyway.
    Stay,
}

#[rustfmt::skip]
fn profile(reason: Reason) -> (State, Wait, &'static str, Option<&'static str>, &'static str) {
    use {Reason::*, State::*, Wait::*};
    const LOCKED: &str = "Calico datastore is locked, new pods get no network";
    const UNLOCK: &str = "If it goes on with `finishing an upgrade`, the leader lifts the lock when the agents are up, and passes over the nodes it names after five minutes. With `the copy of Calico 2's data may be partial`, a migration is running. With `no upgrade is on record`, somebody may have locked it on purpose with `calicoctl datastore migrate lock`. If not, run `juju run calico/leader upgrade-complete`.";
    const MEND_CONFIG: &str = "It names the option, the place and the fix. Nothing has changed, and the last good options are still in force.";
    match reason {
        Uninstalled => (Blocked, Stay, "Calico is uninstalled, and pods have no network", Some("remove this application, and deploy a CNI"),
            "The action `uninstall` has finished. This application does nothing more, and `juju remove-application` takes away the rest. Then deploy another CNI, or this charm again, and recreate the pods."),
        Uninstalling => (Waiting, Retry, "Uninstalling Calico", Some("see the status of any unit named"),
            "The action `uninstall` was confirmed, and the message says what that waits for. If it names a unit whose machine is gone for good, `juju remove-machine --force` lets it go on."),
        UninstalledHere => (Maintenance, Stay, "Calico is uninstalled from this machine", None,
            "The leader waits for the other machines, and then deletes what the cluster shares. Its status says how far that has come."),
        DatastoreLocked => (Blocked, Stay, LOCKED, Some("unless it was locked on purpose, run the upgrade-complete action on the leader"),
            UNLOCK),
        UpgradeUnderWay => (Blocked, Retry, LOCKED, None,
            UNLOCK),
        MoveUnderWay => (Blocked, Retry, LOCKED, None,
            "A move locks the datastore while it copies the last difference, and each node stays on the locked one until its agent is replaced. It goes on by itself. If the lock has lasted two minutes, or the first new agent fails, the move is undone."),
        RestoreUnderWay => (Blocked, Retry, LOCKED, None,
            "A restore locks the datastore until the backup is written and the addresses are rebuilt. The leader goes on with it by itself, and `juju run calico/leader diagnose` says what is in the way. If that cannot be mended, restore the action's `previous-state`, or end the restore as it is with `juju run calico/leader upgrade-complete force=true`."),
        RestoreCutShort => (Blocked, Retry, "A restore was cut short before it had stored its backup", Some("run restore again"),
            "It had taken over from an earlier restore, which may be half written. So the datastore stays locked until a restore ends."),
        CannotMove => (Blocked, Retry, "Cannot go on with the move", Some("mend that, or set datastore back and run move-datastore"),
            "Nothing is locked, and the old datastore is still in use. Mend what the message names, and the move goes on. To give it up, set `datastore` back and run `juju run calico/leader move-datastore`."),
        NoKubelet => (Blocked, Retry, "The Kubernetes datastore needs a kubelet on this machine", Some("give it one, or use datastore=etcd"),
            "On that datastore a Calico node is a Kubernetes node, so a machine without a kubelet can run no agent."),
        MissingCrd => (Waiting, Retry, "Waiting for the leader to install a CRD", Some("see the leader's status"),
            "Kubernetes does not serve the kind named. The leader installs it. If it was deleted, its resources went with it: run `juju run calico/leader restore path=FILE`."),
        TyphaNotReady => (Waiting, Retry, "Waiting for calico-typha", Some("see kubectl -n kube-system describe deployment calico-typha"),
            "Agents that use Typha learn nothing new without it. The message gives its pod's last error. To do without it, run `juju config calico typha=off`."),
        Moving => (Maintenance, Retry, "Moving to the datastore", None,
            "The action `move-datastore` has been run, and the message says how far it has come. Nothing needs doing."),
        MovePending => (Active, Stay, "The cluster is not on the datastore that the option names", Some("run move-datastore on the leader, or set datastore back"),
            "Changing `datastore` changes nothing by itself. `juju run calico/leader plan` says what would be copied and what stands in the way, and `juju run calico/leader move-datastore` begins. If a move was undone, the message says why."),
        NoTypha => (Active, Stay, "Running without Typha", Some("mirror its image and set typha=on, or set typha=off"),
            "Above 50 nodes Typha takes the agents' load off the API server, and its image cannot be had. Canonical does not mirror it. Copy it from quay.io to your registry and set `typha=on`, or name it in `calico-typha-image`."),
        OtherCharm => (Blocked, Stay, "Another charm runs Calico here, so nothing was touched", Some("remove one of the two applications"),
            "`calico` and `canal` share files, a service and keys in etcd, so the one that came second does nothing. `juju remove-application` the one that is not wanted. If the other is gone already, delete the file that the message names, or the keys under `/calico/` and `/charm/calico/`."),
        CannotMigrate => (Blocked, Retry, "Cannot migrate Calico 2's data", None,
            "The message says what is missing, which option to set, or how `calico-upgrade` failed. Mend that, and the migration goes on by itself."),
        NoEtcdRelation => (Blocked, Stay, "Missing relation to etcd", Some("relate this application's etcd endpoint to etcd:db"),
            "Calico keeps its data in etcd. Run `juju integrate calico:etcd etcd:db`. A new cluster of `calico` can have `datastore=kubernetes` instead."),
        BadEtcdData => (Blocked, Stay, "Unusable data on the etcd relation", Some("check the etcd charm"),
            "The connection string is not a list of `https://HOST:PORT`. Look at the etcd charm."),
        EtcdRefuses => (Blocked, Retry, "etcd refuses this unit", Some("check etcd's status and certificates"),
            "A certificate is expired or untrusted, or etcd is out of space. The message has the error. The credentials already installed stay."),
        EtcdAlarm => (Blocked, Stay, "etcd takes no writes, new pods get no network", Some("compact and defragment etcd, then run etcdctl alarm disarm"),
            "etcd has raised the alarm named. For `NOSPACE`, run `juju run etcd/leader compact` and `juju run etcd/leader defrag`, and then `juju run etcd/leader alarm-disarm`."),
        ApiRefuses => (Blocked, Retry, "Kubernetes API refuses this unit", None,
            "`/root/.kube/config` is unusable or lacks a permission. The message has the error."),
        ObjectRefused => (Blocked, Retry, "Kubernetes refuses an object", None,
            "An admission policy, a webhook or a missing permission is in the way of the object named. The message has the error. Work that does not need that object goes on."),
        LaterRecord => (Blocked, Stay, "A later charm has written a record that this one cannot read", Some("finish the refresh, or refresh to that charm"),
            "The key named is in a later format, so it is left as it is, and what depends on it waits. If the application is to stay on this charm, delete the key with `etcdctl del`, or on the Kubernetes datastore its ConfigMap: it is worked out again from what runs."),
        NotOurs => (Blocked, Stay, "Something that the charm did not make has a name that it needs", Some("rename or delete it"),
            "The object named has no label or annotation of the charm's, so it is left as it is. Rename or delete it. `juju run calico/leader sync-resources` adopts any that `list-resources` shows as conflicting."),
        InvalidConfig => (Blocked, Stay, "Invalid config", None,
            MEND_CONFIG),
        ConfigAheadOfUnits => (Blocked, Retry, "Invalid config", None,
            MEND_CONFIG),
        SecretUnreadable => (Blocked, Retry, "Cannot read bgp-password-secret", None,
            "The secret does not exist, or is not granted: `juju grant-secret SECRET calico`. The units ask again every 10 s. The installed passwords stay."),
        LoginUnreadable => (Blocked, Retry, "Cannot read image-registry-secret", None,
            "The secret does not exist, or is not granted: `juju grant-secret SECRET calico`. The units ask again every 10 s. The installed login stays."),
        BadLogin => (Blocked, Stay, "Cannot use image-registry-secret", None,
            "The secret needs the keys `username` and `password`. Mend it with `juju update-secret`. The installed login stays."),
        TakeoverDiffers => (Blocked, Stay, "The options differ from the live network", Some("set them to match, and change them after the takeover"),
            "Taking over from the earlier charm would change what the message names, so nothing was changed. Set the options to match."),
        HostUnfit => (Blocked, Stay, "This machine cannot run the agent", None,
            "A kernel setting or a mount is in the way, as is common in LXD containers. The message names it, and the option or command that mends it."),
        NoWireGuard => (Blocked, Stay, "This node sends plain text, as its kernel has no WireGuard", Some("install the module, or turn wireguard off"),
            "Calico stays ready, and all traffic between this node's pods and other nodes is unencrypted. Boot a kernel that has the module, or for LXD load it on the host. Then delete this node's `calico-node` pod, since Felix looks only as it starts."),
        NotEncrypting => (Waiting, Retry, "This node sends plain text", Some("see the agent's log"),
            "WireGuard should be on here, and the message says what is missing. Felix makes the device and publishes the key within seconds of its start, and logs why if it cannot."),
        UnitsNotEncrypting => (Waiting, Retry, "Some nodes send plain text", Some("see those units' status"),
            "WireGuard should be on, and is not on the units named. What other nodes send to theirs is unencrypted too."),
        EncryptionPending => (Maintenance, Stay, "This node sends plain text until its turn in the rollout", None,
            "`wireguard` is on, and goes node by node. The leader's status says how far that has come, or why it has stopped."),
        OldRules => (Waiting, Retry, "Waiting to clear Felix's old rules", Some("see the agent's log, or set nftables back"),
            "The node is changing between iptables and nftables. The old rules stay until Felix has written the new ones, and meanwhile drop the traffic of new pods."),
        OtherCni => (Blocked, Stay, "Another CNI plugin gives pods their network", Some("remove that plugin and its file, or set the control plane's default-cni"),
            "The container runtime uses the first file in `/etc/cni/net.d`, and that is not Calico's. Remove the other plugin and its file, or set `default-cni` on the control plane. Then recreate the pods that it served."),
        AddressesLost => (Blocked, Stay, "Running pods' addresses are not allocated to them", Some("recreate them; the ipam-report action lists all"),
            "Other pods may be given the same addresses. It follows a restore of etcd, the deletion of a node, or the loss of `/var/lib/cni`. Delete the pods named so that they are made again. `juju run calico/leader ipam-report` lists those of all nodes."),
        RolloutHalted => (Blocked, Stay, "Rollout halted", None,
            "The agent on the node named does not get ready, so no other is stopped, whatever else changes. Mend that agent, or undo the change. To go on without that node, run `juju run calico/leader resume-refresh check-health-of-refreshed-units=false`."),
        AgentNotAdmitted => (Blocked, Stay, "Kubernetes would refuse the new agent's pod, so none is stopped", Some("let that pod into kube-system, or set the option back"),
            "A dry run of the pod was refused, by Pod Security, a quota or a webhook. The rollout goes on once it is admitted."),
        ImageUnavailable => (Blocked, Stay, "Cannot prepare the new agent, so none was stopped", Some("mend that, or set the option back"),
            "An image cannot be had on the node named, or the machine lacks something. Mend that, or set the option back."),
        NoRuntime => (Blocked, Retry, "No container runtime answers", Some("the agent needs containerd or Docker here"),
            "The agent must run as a service here, and there is no working `ctr` or `docker`."),
        NoAddress => (Blocked, Retry, "No address for Calico on this machine", Some("give it one, or bind cni to another space"),
            "The `cni` binding has no address of a family that `cidr` uses."),
        NoInterface => (Blocked, Retry, "No interface for Flannel on this machine", Some("set iface to one that every machine has, or clear it"),
            "The interface in `iface` has no IPv4 address here. The one in use stays. Set `iface` to one that every machine has, or clear it."),
        NoFlanneld => (Blocked, Stay, "Cannot install flanneld", None,
            "The `flannel` resource is missing, or too old for this network. Attach one with `juju attach-resource canal flannel=FILE`."),
        BadFlannelNetwork => (Blocked, Stay, "Flannel's network in etcd is unreadable", Some("mend or delete that key"),
            "`/coreos.com/network/config` is not JSON with an IPv4 `Network`. Mend it, or delete it and the leader writes it again."),
        PodsStranded => (Blocked, Stay, "Pods are stranded outside this node's subnet", Some("delete them, so that they get new addresses"),
            "The node has lost the subnet that these pods' addresses are in, so no other node reaches them. Delete them."),
        InvalidObject => (Blocked, Stay, "Calico would reject", Some("mend it with calicoctl"),
            "A field set by hand conflicts with the options, and Calico would take the whole resource for absent. Change the field with `calicoctl`."),
        BadBgpSecret => (Blocked, Stay, "Cannot use bgp-password-secret", None,
            "The secret lacks a key, or holds a password that BIRD cannot take. The installed passwords stay."),
        HostFailure => (Blocked, Retry, "Failure on this machine", None,
            "A file could not be read or written, or a program failed. The message has the error."),
        Unsettled => (Blocked, Stay, "A change does not take effect", Some("find what undoes it"),
            "The charm made a change and then found it undone, by an admission webhook for example."),
        RepairUndone => (Blocked, Stay, "A repair keeps being undone", Some("find what undoes it; the charm tries again in 10 minutes"),
            "The charm has made the repair named four times within an hour, and now makes it only every ten minutes. Look in the audit log or the journal for what undoes it. `juju run calico/leader sync-resources` puts Kubernetes objects back at once."),
        BadResource => (Blocked, Stay, "Refused resource", Some("attach a good one, or an empty file"),
            "The archive is corrupt, too large, for another architecture, or has paths that escape. What was installed stays. Attach a good one or an empty file."),
        JujuFailure => (Waiting, Retry, "A Juju hook tool failed", Some("check the Juju controller"),
            "Juju's agent could not answer, mostly because Juju's controller is away. See `juju debug-log`."),
        NoEtcdData => (Waiting, Stay, "Waiting for etcd's credentials", Some("see etcd's status"),
            "The relation is there, and etcd has sent nothing on it yet. See `juju status etcd`."),
        EtcdUnreachable => (Waiting, Retry, "Cannot reach etcd", Some("see etcd's status, and check the path to it"),
            "No member answers with a quorum behind it. See `juju status etcd`, and try the addresses shown from this machine."),
        NoKubeconfig => (Waiting, Retry, "Waiting for the principal's kubeconfig", Some("see the principal's status"),
            "The principal writes it after it has the pod range from this charm. Its status says what it waits for."),
        ApiUnreachable => (Waiting, Retry, "Cannot reach the Kubernetes API", Some("see the control plane's status"),
            "The API server is down or hanging. See `juju status kubernetes-control-plane`."),
        OutOfTime => (Waiting, Retry, "Slow answers, work goes on in the next hook", Some("check the load on what it names, and the path to it"),
            "The hook used up its 20 s, and the next goes on from there. If it lasts, what the message names is overloaded, hanging or far away."),
        ObjectNotTaken => (Waiting, Retry, "Kubernetes does not take an object", Some("look for an admission webhook that is down"),
            "The API server fails or hangs on the object named, mostly because a webhook for its kind is down. Work that does not need that object goes on."),
        NoKubernetesNode => (Waiting, Retry, "Waiting for this machine's Kubernetes node", Some("check the kubelet"),
            "No kubelet has registered under the name or addresses shown. See `journalctl -u snap.kubelet.daemon`."),
        NoBgpPasswords => (Waiting, Retry, "Waiting for the leader to install the BGP passwords", Some("see the leader's status"),
            "Peers are written only once their passwords are in the cluster. See the leader's status."),
        UnitsLagging => (Waiting, Retry, "Waiting for units that are still on the old charm", Some("look for a hook error on them"),
            "Nothing shared changes until those it names have refreshed. Look for a hook error on them."),
        MigrationUnfinished => (Waiting, Retry, "Calico 2's data is yet to be migrated", None,
            "Calico 2 is still serving. The leader's status says what the migration waits for."),
        CloudProviderFault => (Waiting, Retry, "The cloud provider holds up Calico's controller", Some("mend the cloud controller, Calico needs no restart"),
            "Nothing can be scheduled until the cloud controller takes the `uninitialized` taint off the nodes. The message has that pod's own error. Mend it there: restarting Calico does nothing."),
        AddressTaken => (Waiting, Retry, "A stale Calico node has this machine's address", Some("delete it with kubectl delete node, or else calicoctl delete node"),
            "A machine that is gone had the same address. Run `kubectl delete node NAME` if Kubernetes still lists it, and else `sudo calicoctl delete node NAME`, which also frees its address blocks."),
        RuntimeDown => (Waiting, Stay, "The container runtime does not run", Some("start it"),
            "No pod can start without it. It belongs to the containerd charm, so this one leaves it alone. Run `systemctl status containerd` on the machine."),
        PortTaken => (Waiting, Stay, "Another program holds a port of calico-node's", Some("stop that program, or move it to another port"),
            "Felix answers the agent's health probes on TCP port 9099, and BIRD listens on 179. Stop the program named, or move it to another port."),
        FlannelNotReady => (Waiting, Retry, "Waiting for Flannel", Some("see journalctl -u flannel"),
            "flanneld is not running, or its lease, `subnet.env`, `flannel.1` and the CNI file disagree. The charm restarts it and rewrites the file. If it lasts, see `journalctl -u flannel`."),
        AgentNotReady => (Waiting, Retry, "Waiting for calico-node on this node", Some("see its log, and run the diagnose action"),
            "The message says whether the pod is pending, crash-looping or cannot pull its image, with its last error. There is more in `kubectl -n kube-system logs POD`, or for a service in `journalctl -u calico-node`."),
        ControllerUnavailable => (Waiting, Retry, "Waiting for calico-kube-controllers", Some("see kubectl -n kube-system describe deployment calico-kube-controllers"),
            "Network policy is not being kept up to date. The message gives the pod's last error, or why it is not scheduled. There is more in `kubectl -n kube-system describe pod POD`."),
        DatastoreUnset => (Waiting, Retry, "Waiting for Calico to initialise its datastore", Some("find why no agent starts"),
            "No agent has started yet. `diagnose` says why this node's has not."),
        BgpDown => (Waiting, Retry, "BGP sessions are down", Some("check the peer, its AS number and password, and TCP port 179"),
            "Each peer is named with BIRD's last error. Check that it is up, has this node's address, AS number and password, and can be reached on TCP port 179. A mesh peer counts only while its own agent is ready and some pool needs BGP."),
        NoPool => (Waiting, Stay, "No pool hands out addresses", Some("enable one with calicoctl, or make one"),
            "Each pool of that family is disabled, or there is none. The charm leaves a pool that somebody has disabled as it is. Run `sudo calicoctl patch ippool NAME --patch '{\"spec\": {\"disabled\": false}}'`. With `manage-pools=false`, make a pool."),
        ForwardingOff => (Waiting, Stay, "This machine does not forward pods' packets", Some("set that to 1, and find what clears it"),
            "The kernel setting named is 0. The charm turns forwarding on again for the machine as a whole, as Felix does at its start, and leaves the setting of a single interface alone. Look in `/etc/sysctl.d` and in the network manager's configuration."),
        PodsGetNoNetwork => (Waiting, Retry, "Pods on this node get no network", Some("see /var/log/calico/cni, and run the diagnose action"),
            "The message names what the CNI plugin lacks, or gives the kubelet's error for a new pod. The charm puts back the plugin's own files and renews its token. The plugin's log is in `/var/log/calico/cni`. If addresses have run out, `juju run calico/leader ipam-report`."),
        NodeNotReady => (Waiting, Retry, "This machine's node is not ready", Some("see the kubelet's log"),
            "The kubelet gives the reason shown, and no pod is scheduled here meanwhile. See `journalctl -u snap.kubelet.daemon`."),
        NodesUnreachable => (Waiting, Stay, "Pods on this node reach no other node", None,
            "None of the live nodes that this one probes answers over the pods' path. The message names the port, protocol, route or MTU to look at. Pings must be allowed from the pod range to each machine. `juju run calico/leader check-connectivity` tries every pair with real pods."),
        AgentsNotReady => (Waiting, Retry, "Waiting for calico-node across the cluster", Some("see those nodes' units"),
            "Only on the application: the agents on the nodes named are not ready, or are being restarted. Their units say why."),
        UnitsWithoutNetwork => (Waiting, Retry, "Pods get no working network on some units", Some("see those units"),
            "Only on the application. The status of each unit named has the cause."),
        NoRelease => (Waiting, Retry, "Waiting for the leader to choose a release", Some("see the leader's status"),
            "The leader has yet to reach both the datastore and the API server. See its status."),
        RolloutPaused => (Maintenance, Stay, "Rollout paused", Some("run the resume-refresh action on the leader"),
            "As `pause-after-unit-refresh` asks. Run `juju run calico/leader resume-refresh`."),
        Upgrading => (Maintenance, Retry, "Upgrading to", None,
            "A new release is rolling out, a few nodes at a time. Nothing needs doing."),
        Restarting => (Maintenance, Retry, "Restarting the agents", None,
            "A change of settings or credentials is rolling out, a few nodes at a time. Nothing needs doing."),
        FetchingImages => (Maintenance, Retry, "Getting the images of", None,
            "They are being pulled onto the nodes named. No agent has been stopped for them."),
        Proving => (Waiting, Retry, "Proving that a pod gets a network", Some("see the journal of the charm's timer"),
            "Something that pods depend on has changed, and the charm's timer is trying a throwaway pod. It takes seconds. If it lasts, see `journalctl -u 'calico-charm-*'`."),
        Unproved => (Active, Stay, "Unproved by a pod", None,
            "No throwaway pod can be tried here, for the reason given, so the status rests on the checks that the message lists. A real pod that gets its network counts as proof. Let pods into the namespace `calico-probe`, or set `prove-network=true`."),
        PathInDoubt => (Active, Stay, "A path to another node may be broken", Some("run the check-connectivity action"),
            "Other nodes answer, or a firewall or a policy may be stopping only the probes. `juju run calico/leader check-connectivity` tries the paths with real pods."),
        PodRefused => (Active, Stay, "A pod here gets no network, though a new one does", None,
            "The cause lies with that pod or its namespace, such as an annotation that asks for a pool or an address which cannot be had."),
        PodsKeepOldMtu => (Active, Stay, "Pods keep an MTU that is now too large", Some("recreate them"),
            "A pod's MTU is set when it starts. Large packets between these pods and other nodes may be lost. Delete them so that they are made again."),
        CertificateEnding => (Active, Stay, "A certificate is near its end", Some("have etcd's certificates reissued"),
            "It has under 30 days left, or under a quarter of its life. Have etcd's certificates reissued, for example with `juju run vault/leader reissue-certificates`."),
        PoolNearlyFull => (Active, Stay, "A pool is nearly full", Some("run the ipam-report action, and add a pool"),
            "Nine tenths of its addresses are in use. `juju run calico/leader ipam-report` shows any that belong to no pod; `extra-pools` adds more."),
        DatastoreRestored => (Active, Stay, "The datastore was replaced or rewound", Some("run the ipam-report action"),
            "The charm has put its own objects back, and names any pod here whose address is no longer allocated. `juju run calico/leader ipam-report` checks the whole cluster. The note goes after an hour."),
        NoPeerSelects => (Active, Stay, "No BGP peer selects this node", Some("label the node, or mend a node-selector"),
            "The mesh is off, and the node's labels match no peer's `node-selector`. A node that had peers keeps them until another selects it. One that had none learns no routes."),
        MeshStillOn => (Active, Retry, "The BGP mesh stays on", None,
            "Some nodes have no other BGP session yet, and would lose their routes without the mesh. Check that their peers or route reflectors are up and accept them."),
        BgpChanging => (Active, Retry, "Changing the BGP layout", None,
            "Old sessions are kept until the mesh or the reflectors that replace them are there. A filter is made before any peer names it, and deleted after the last."),
        PoolRetiring => (Active, Retry, "Removing an old pool", None,
            "No pod is on it, and it goes shortly."),
        PoolInUse => (Active, Stay, "An old pool remains", None,
            "Delete the pods that are still on it, so that they are made again in the new range. `juju run calico/leader ipam-report` lists them all under `old-pools`. The address of a pod that is gone is freed by Calico's controller, from v3.21 and after about 15 minutes."),
        RangeOverlap => (Active, Stay, "The pod range is in use elsewhere", None,
            "It overlaps a machine's network, etcd or the service range. Traffic from pods to those addresses can fail."),
        ConfigWarning => (Active, Stay, "Check config", None,
            "The option is applied, but may not say what was meant. Or it would be refused today, and stays because it was in force already."),
        PluginDiffers => (Active, Stay, "The CNI plugin is of another release than the agent", Some("attach a calico resource with the agent's plugins"),
            "Where the agent is a service, the plugins come from the `calico` resource and not from `release`. Pods get their network, but upstream does not test the mix. Run `juju attach-resource APPLICATION calico=FILE`."),
        RegistryRetiring => (Active, Stay, "rocks.canonical.com retires in early 2027", Some("set image-registry to ghcr.io/canonical/cdk or your mirror"),
            "The cluster runs from that registry, and a new node will not get its images. Run `juju config calico image-registry=ghcr.io/canonical/cdk`, or name your mirror. The images are fetched before any agent restarts."),
        ResourceUnavailable => (Active, Stay, "Cannot fetch a resource", None,
            "Juju could not get it from its controller or from Charmhub. Each hook tries again."),
        NoTimer => (Active, Stay, "The charm's timer does not run", Some("pending work waits for update-status"),
            "systemd would not start it, so the status follows events more slowly."),
    }
}

impl Reason {
    pub fn state(self) -> State {
        profile(self).0
    }

    /// Whether the timer should run the charm again for it.
    pub fn is_pending(self) -> bool {
        profile(self).1 == Wait::Retry
    }

    /// The first words of the status.
    pub fn headline(self) -> &'static str {
        profile(self).2
    }

    pub fn cure(self) -> Cure {
        let (.., brief, full) = profile(self);
        Cure { brief, full }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether other conditions cannot be looked for while it lasts.
    pub fn hides_others(self) -> bool {
        use Reason::*;
        matches!(
            self,
            EtcdRefuses | ApiRefuses | JujuFailure | EtcdUnreachable | ApiUnreachable | OutOfTime
        )
    }

    /// Whether it says that pods on the unit's node get no working network.
    pub fn cuts_pods_off(self) -> bool {
        use Reason::*;
        matches!(
            self,
            EtcdAlarm
                | OtherCni
                | AddressesLost
                | PodsStranded
                | RuntimeDown
                | FlannelNotReady
                | BgpDown
                | NoPool
                | ForwardingOff
                | PodsGetNoNetwork
                | NodeNotReady
                | NodesUnreachable
        )
    }

    /// Whether only the leader sees it.
    pub fn is_of_cluster(self) -> bool {
        use Reason::*;
        matches!(
            self,
            CannotMigrate
                | CannotMove
                | RolloutHalted
                | AgentNotAdmitted
                | ImageUnavailable
                | BadBgpSecret
                | SecretUnreadable
                | LoginUnreadable
                | BadLogin
                | AgentsNotReady
                | UnitsWithoutNetwork
                | UnitsNotEncrypting
                | RolloutPaused
                | PoolNearlyFull
                | MeshStillOn
                | PoolInUse
        )
    }

    /// Whether only a hook can tell that it has passed.
    pub fn needs_juju(self) -> bool {
        use Reason::*;
        [
            JujuFailure,
            OutOfTime,
            UnitsLagging,
            SecretUnreadable,
            LoginUnreadable,
        ]
        .contains(&self)
    }
}
