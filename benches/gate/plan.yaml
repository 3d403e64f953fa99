version: 1
name: gate
suites:
  - name: copy
    engine: command
    matrix:
      size: [65536, 1048576, 4194304]
    with:
      command: [./copy, "{{ size }}"]
      metrics:
        bandwidth: { pattern: 'speed: (\S+)', unit: GB/s }
