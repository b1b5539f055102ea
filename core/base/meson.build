core_sources += files('arena.c', 'bytes.c', 'cpu.c', 'duration.c', 'error.c', 'memory.c',
                      'parallel.c', 'progress.c', 'rng.c', 'tensors.c')
