version: 1
name: nvbandwidth
description: The single-node tests of nvbandwidth, by copy engine and by kernel
vars:
  size: auto
defaults:
  with: { size: "{{ size }}" }
suites:
  - name: host
    engine: transfer
    matrix:
      executor: [copy_engine, kernel]
      direction: [host_to_device, device_to_host, bidirectional]
      placement: each-gpu

  # host_to_all and all_to_host: every GPU at once. With one GPU, these are the jobs above.
  - name: host-all
    engine: transfer
    when: gpus > 1
    matrix:
      executor: [copy_engine, kernel]
      direction: [host_to_device, device_to_host, bidirectional]
      placement: all-gpus

  # NVLink is so fast that a copy needs the 512 MiB of nvbandwidth to reach its figures.
  - name: pairs
    engine: transfer
    with: { size: "{{ '512MiB' if size == 'auto' else size }}" }
    matrix:
      executor: [copy_engine, kernel]
      direction: [peer, peer_bidirectional]
      initiator: [source, destination]
      placement: gpu-pairs

  - name: fan
    engine: transfer
    with: { size: "{{ '512MiB' if size == 'auto' else size }}" }
    matrix:
      executor: [copy_engine, kernel]
      direction: [all_to_one, one_to_all]
      initiator: [source, destination]
      placement: each-gpu

  - name: local
    engine: transfer
    with: { direction: within_device, placement: each-gpu }

  - name: host-latency
    engine: transfer
    with: { direction: host_to_device, measure: latency, size: 2MiB, placement: each-gpu }

  - name: pair-latency
    engine: transfer
    with: { direction: peer, measure: latency, size: 2MiB, placement: gpu-pairs }
