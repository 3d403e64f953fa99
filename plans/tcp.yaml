version: 1
name: tcp
description: TCP bandwidth and latency between pairs of nodes
vars:
  streams: 4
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
  - name: tcp-bandwidth
    engine: tcp
    with: { placement: node-pairs, streams: "{{ streams }}", directions: "{{ directions }}" }

  - name: tcp-latency
    engine: tcp
    with: { placement: node-pairs, measure: latency }
