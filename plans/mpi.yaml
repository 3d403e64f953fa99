version: 1
name: mpi
description: MPI bandwidth and latency between pairs of nodes, and collectives over all of them
vars:
  memory: host
  # How many other nodes each node meets: a number, or all.
  partners: "{{ 'all' if nodes <= 128 else 8 }}"
  # Whether one node of each pair sends, or both in turn. A fault can be in one direction only.
  directions: both
  # The most jobs that run at once. Lower it where pairs share uplinks.
  concurrency: all
  # The path of Slurm's topology.conf, which lets a switch be blamed.
  topology_conf: ""
host_groups: "{{ topology_conf }}"
concurrency: "{{ concurrency }}"
defaults:
  with: { partners: "{{ partners }}" }
suites:
  - name: mpi-pairs
    engine: mpi
    matrix:
      op: [bandwidth, latency]
    with:
      placement: node-pairs
      memory: "{{ memory }}"
      directions: "{{ directions if op == 'bandwidth' else 'one' }}"

  - name: mpi-collectives
    engine: mpi
    matrix:
      op: [all_reduce, broadcast, alltoall]
      size: [8B, 64KiB]
    with: { placement: cluster, memory: "{{ memory }}" }
