version: 1
name: hgx
description: What a dedicated 8-GPU board with NVSwitches must reach, beside its model's own baseline
limits:
  - match: &host-copy
      engine: transfer
      gpu_model: [H100, H200, B200]
      direction: [host_to_device, device_to_host]
      placement: each-gpu
      executor: copy_engine
      host_memory: pinned
    when: size >= 64 * MiB
    bandwidth: { min: 48 GB/s }
    source: the host copy floor for H100 and H200 in Azure/azurehpc-health-checks
  - match: { <<: *host-copy, gpu_model: A100 }
    when: size >= 64 * MiB
    bandwidth: { min: 21 GB/s }
    source: the host copy floor in Azure/azurehpc-health-checks

  # These need NVLink SHARP. From 8 GiB on, the rate no longer grows with the size.
  - match: &hopper { engine: nccl, gpu_model: [H100, H200], op: all_reduce, ranks: 8, nodes: 1, algo: auto, proto: auto }
    when: size >= 8 * GiB
    busbw: { min: 431 GB/s }
    source: the all-reduce floor for H200 in Azure/azurehpc-health-checks
  - match: { <<: *hopper, gpu_model: H100 }
    when: size >= 16 * GiB
    busbw: { min: 460 GB/s }
    source: the all-reduce floor for H100 at 16 GiB in Azure/azurehpc-health-checks
  - match: { <<: *hopper, gpu_model: B200 }
    when: size >= 8 * GiB
    busbw: { expect: 839.1 GB/s, tolerance: 8% }
    source: 8-GPU all-reduce at 8 GiB in stas00/ml-engineering
