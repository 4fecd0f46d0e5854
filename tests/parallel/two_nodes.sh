#!/bin/sh
# two_nodes.sh FOLDER: a Slurm cluster of two nodes, linked to each other and to nothing else.
# It is the first process of new namespaces, so nothing of it is left once it has been killed.
set -eu
cd "$1"
export SLURM_CONF="$PWD/slurm.conf"

cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=node1(192.0.2.1)
SlurmUser=root
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/%n
SlurmdPidFile=/run/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=60
NodeName=node1 NodeAddr=192.0.2.1 CPUs=2
NodeName=node2 NodeAddr=192.0.2.2 CPUs=2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
END
echo CgroupPlugin=cgroup/v1 >cgroup.conf
# As on Debian, each node knows its own name by an address that the other cannot reach.
printf '127.0.0.1 localhost\n127.0.1.1 node1\n192.0.2.2 node2\n' >hosts1
printf '127.0.0.1 localhost\n192.0.2.1 node1\n127.0.1.1 node2\n' >hosts2

mount -t tmpfs tmpfs /run
mkdir /run/munge state node1 node2
ip netns add node2
ip link add wire type veth peer name wire netns node2
node='hostname node$0 && mount --bind hosts$0 /etc/hosts && ip address add 192.0.2.$0/24 dev wire &&
  ip link set wire up && ip link set lo up'
sh -c "$node" 1

mungekey --create --keyfile /run/munge/key
munged --force --key-file /run/munge/key --seed-file /run/munge/seed --log-file "$PWD/munge.log"
slurmctld -D &
slurmd -D &
ip netns exec node2 unshare --uts sh -c "$node && exec slurmd -D" 2 &
wait
