#!/bin/busybox sh
# The guest's first process: sets the machine up, runs /job and reports its status.
export PATH=/usr/local/bin:/usr/bin:/usr/sbin:/busybox MEMSRC_BIN=/usr/local/bin HOME=/root
export RUST_BACKTRACE=0
/bin/busybox mkdir -p /busybox /dev /etc /proc /root /run /sys /tmp /var/tmp
/bin/busybox --install -s /busybox
ln -s busybox /bin/sh
chmod 1777 /tmp
mount -t devtmpfs devtmpfs /dev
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
