# tests/bench/run finds every program named bench_* here and passes on what it prints.
foreach area : ['reference', 'filterformer', 'variational', 'server']
  subdir(area)
endforeach
