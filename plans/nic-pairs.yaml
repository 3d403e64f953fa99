version: 1
name: nic-pairs
description: RDMA from each NIC to every NIC of two other nodes, across rails too
vars:
  memory: host
  # How many other nodes each node meets: a number, or all.
  partners: 2
  # Whether one node of each pair sends, or both in turn. A fault can be in one direction only.
  directions: both
  # The most jobs that run at once. Lower it where pairs share uplinks.
  concurrency: all
  # The path of Slurm's topology.conf, which lets a switch be blamed.
  topology_conf: ""
  # The RDMA devices to test, like mlx5_{0,1,4,5}.
  nic_names: "*"
host_groups: "{{ topology_conf }}"
concurrency: "{{ concurrency }}"
nics: { include: "{{ nic_names }}" }
defaults:
  with: { partners: "{{ partners }}" }
suites:
  - name: nic-bandwidth
    engine: rdma
    required: true
    with: { placement: nic-pairs, size: 1MiB, memory: "{{ memory }}", directions: "{{ directions }}" }

  - name: nic-latency
    engine: rdma
    required: true
    with: { placement: nic-pairs, measure: latency }
