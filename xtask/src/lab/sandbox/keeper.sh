#!/bin/bash
# keeper.sh keep DIR    holds a lab's namespaces until standard input closes, then removes the lab
# keeper.sh remove DIR  removes what is left of a lab whose keeper was killed
set -u
dir=$2

remove_cgroup() {
    for _ in {1..300}; do
        [ -d "$1" ] || return 0
        # Under cgroup v1 a frozen process outlives even SIGKILL.
        while read -r state; do echo THAWED >"$state"; done < <(find "$1" -name freezer.state)
        find "$1" -depth -type d -delete 2>/dev/null || sleep 0.1
    done
    return 1
}

remove() {
    if [ -f "$dir/cgroups" ]; then
        while read -r cgroup _; do
            remove_cgroup "$cgroup" || exit 1
        done <"$dir/cgroups"
    fi
    rm -rf --one-file-system "$dir"
}

case $1 in
keep)
    unshare --net --mount --pid --fork --kill-child bash "$0" hold "$dir" <&0 &
    exec >&-
    read -r
    remove
    wait
    ;;
hold)
    # This is process 1 of the lab: when it ends, the kernel kills all the others.
    set -e
    mount -t tmpfs run /run
    # /proc is still the host's, so this is the id that the host knows it by.
    read -r pid _ </proc/self/stat
    echo "$pid"
    read -r || true
    ;;
remove)
    remove
    ;;
esac
