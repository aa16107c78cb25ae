#!/bin/busybox sh
# The guest's first process: sets the machine up, runs /job and reports its status.
export PATH=/usr/local/bin:/usr/bin:/usr/sbin:/busybox MEMSRC_BIN=/usr/local/bin HOME=/root
export RUST_BACKTRACE=0
# Container runtimes cannot pivot away from the initial root, but they can from a mount of it.
if [ "$1" != moved ]; then
    /bin/busybox mkdir /moved
    /bin/busybox mount --bind / /moved
    cd /moved
    /bin/busybox mount --move . /
    exec /bin/busybox chroot . /init moved
fi
/bin/busybox mkdir -p /busybox /dev /etc /proc /root /run /sys /tmp /var/tmp
/bin/busybox --install -s /busybox
ln -s busybox /bin/sh
chmod 1777 /tmp
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm /dev/pts
mount -t devpts devpts /dev/pts
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t securityfs securityfs /sys/kernel/security
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up
# Emulated samples are slow and come in bursts, which must not look like overload.
echo 10000000 > /proc/sys/kernel/perf_event_max_sample_rate
echo 0 > /proc/sys/kernel/perf_cpu_time_max_percent

echo "guest: started"
sh -e /job < /dev/null
echo "guest: status $?"
poweroff -f
