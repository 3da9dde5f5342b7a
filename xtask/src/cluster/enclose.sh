#!/bin/sh
# Usage: enclose CGROUP PROGRAM [ARGUMENT...]
# The program sees only loopback, its own processes, that cgroup, and an empty TMPDIR in memory.
set -eu
echo $$ >"$1/cgroup.procs"
shift
# The inner shell stays as the first process. It reaps orphans, and its end is the end of them all.
# shellcheck disable=SC2016
exec unshare --net --mount --cgroup --pid --fork --kill-child --mount-proc sh -euc '
    PATH=$PATH:/usr/sbin:/sbin ip link set lo up
    umount --lazy /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount -t tmpfs tmpfs "$TMPDIR"
    cd "$TMPDIR"
    "$@"
    exit' enclosed "$@"
