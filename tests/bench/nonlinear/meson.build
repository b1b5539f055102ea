executable('bench_nonlinear', 'bench.c', dependencies: proto)
