# tests/bench/run runs AREA/bench_AREA, and drives the programs in server/ from Python.
foreach area : ['reference', 'nonlinear', 'filterformer', 'variational', 'server']
  subdir(area)
endforeach
