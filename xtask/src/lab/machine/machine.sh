#!/bin/bash
# Runs on the lab's router, in the lab's folder. NAME is that of the machine's disk and network.
#
# machine.sh install NAME HOSTNAME USR KUBELET KUBECTL [LENT]   makes the disk
# machine.sh boot NAME                                          runs systemd from it, until killed
set -euo pipefail
umask 022
name=$2
disk=$PWD/$name

# The disk lives in memory. Of the host it sees only /usr, through an overlay.
install_disk() {
    local hostname=$1 usr=$2 kubelet=$3 kubectl=$4 lent=${5:-}
    mkdir "$disk"
    mount -t tmpfs -o mode=755 disk "$disk"
    cd "$disk"
    mkdir -p .host .usr/{upper,work} dev etc/{cni/net.d,systemd/system} home opt/cni/bin proc \
        run sys tmp usr var/{lib,log,tmp}
    mkdir -m 700 root
    mount -t overlay -o "lowerdir=$usr:/usr,upperdir=$disk/.usr/upper,workdir=$disk/.usr/work" usr usr
    mount -t tmpfs -o mode=755 local usr/local
    mkdir -p usr/lib/modules usr/local/{bin,sbin}
    for link in bin lib lib64 sbin; do ln -s "usr/$link" "$link"; done
    ln -s ../run var/run

    touch usr/local/bin/{kubelet,kubectl}
    mount --bind -o ro "$kubelet" usr/local/bin/kubelet
    mount --bind -o ro "$kubectl" usr/local/bin/kubectl
    if [ -n "$lent" ]; then
        mkdir mnt
        mount --bind -o ro "$lent" mnt
    fi
    # Installing the package would make these, and choose nftables as Ubuntu does.
    for link in ip{,6}tables{,-restore,-save}; do
        ln -s /usr/sbin/xtables-nft-multi "usr/local/sbin/$link"
    done
    cp usr/lib/cni/{bandwidth,host-local,loopback,portmap,ptp} opt/cni/bin/

    # Nothing that the host starts at boot may start here, but for the journal.
    rm -rf usr/lib/systemd/system/*.wants usr/lib/systemd/system-generators
    mkdir etc/systemd/system/{multi-user,sysinit}.target.wants
    ln -s /usr/lib/systemd/system/systemd-journald.service etc/systemd/system/sysinit.target.wants/
    printf '[Journal]\nReadKMsg=no\n' >etc/systemd/journald.conf

    cp -a /etc/alternatives etc/
    ln -s ../usr/lib/os-release etc/os-release
    echo "$hostname" >etc/hostname
    printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$hostname" >etc/hosts
    openssl rand -hex 16 >etc/machine-id
    echo 'root:x:0:0:root:/root:/bin/bash' >etc/passwd
    echo 'root:x:0:' >etc/group
    # With no DNS, the pull of an image that was not loaded fails before it sends anything.
    printf '%s: files\n' passwd group hosts >etc/nsswitch.conf
    touch etc/{fstab,resolv.conf}
}

join_cgroups() {
    local boot=$1 lab own
    while read -r lab _; do
        own=$lab/$name-$boot
        mkdir "$own"
        # A new v1 cpuset has no CPU, and takes no process until it is given some.
        if [ -e "$own/cpuset.mem_exclusive" ]; then
            for file in cpuset.cpus cpuset.mems; do
                tee "$lab/$file" <"$lab/../$file" >/dev/null
                cat "$lab/$file" >"$own/$file"
            done
        fi
        echo 0 >"$own/cgroup.procs"
    done <cgroups
}

mount_devices() {
    mount -t tmpfs -o mode=755 dev dev
    cp -a /dev/{full,null,random,tty,urandom,zero} dev/
    mkdir dev/{pts,shm}
    mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
    ln -s pts/ptmx dev/ptmx
    # The kubelet exits without it.
    ln -s null dev/kmsg
}

# Only the settings of the machine's own network can be written.
mount_proc() {
    mount -t proc proc proc
    mount --bind proc/sys/net proc/sys/net
    mount --rbind proc/sys proc/sys
    mount -o remount,bind,ro proc/sys
    # The kubelet exits unless these have its values or it can set them, so it is shown copies.
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        copy=$(mktemp -p run)
        echo "${setting#*=}" >"$copy"
        mount --bind "$copy" "proc/sys/${setting%=*}"
    done
}

mount_sys() {
    local mount_point controllers
    mount -t sysfs -o ro sysfs sys
    mount -t bpf bpf sys/fs/bpf
    if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
        mount -t cgroup2 cgroup2 sys/fs/cgroup
        return
    fi
    mount -t tmpfs -o mode=755 cgroups sys/fs/cgroup
    while read -r _ mount_point controllers; do
        mkdir ".$mount_point"
        if [ -n "$controllers" ]; then
            mount -t cgroup -o "$controllers" cgroup ".$mount_point"
        else
            mount -t cgroup2 cgroup2 ".$mount_point"
        fi
    done <../cgroups
    find /sys/fs/cgroup -maxdepth 1 -type l -exec cp -a {} sys/fs/cgroup/ \;
    # Or systemd would add hierarchies, which the host would then have too.
    mount -o remount,ro sys/fs/cgroup
}

become_systemd() {
    cd "$disk"
    mount -t tmpfs -o mode=755 run run
    mount -t tmpfs tmp tmp
    mount_devices
    mount_proc
    mount_sys
    pivot_root . .host
    hash -r
    umount --lazy /.host
    mount --make-rshared /
    exec env -i container=lab /usr/lib/systemd/systemd --unit=multi-user.target
}

case $1 in
install)
    install_disk "${@:3}"
    ;;
boot)
    exec nsenter "--net=/run/netns/$name" \
        unshare --mount --uts --ipc --pid --fork --kill-child bash "$0" join "$name"
    ;;
join)
    # /proc is still the host's, so this is the id that the host knows it by.
    read -r pid _ </proc/self/stat
    echo "$pid" >"$name.pid"
    # After the fork: in cgroup v2 a parent left at the machine's root would keep controllers from pods.
    join_cgroups "$pid"
    exec unshare --cgroup bash "$0" init "$name"
    ;;
init)
    become_systemd
    ;;
esac
