filterformer_bench = files('bench.c')
filterformer_bench_deps = [proto]
filterformer_bench_args = []

# ONNX Runtime is a peer where ONNXRUNTIME_DIR names its prefix when the build is configured.
onnx_prefix = run_command('printenv', 'ONNXRUNTIME_DIR', check: false).stdout().strip()
if onnx_prefix != ''
  filterformer_bench += files('onnx.c')
  filterformer_bench_deps += cc.find_library('onnxruntime', dirs: onnx_prefix / 'lib')
  if import('fs').exists(onnx_prefix / 'lib/libstdc++.so')  # the newer one that it was built with
    filterformer_bench_deps += declare_dependency(
      link_args: ['-Wl,--push-state,--no-as-needed', onnx_prefix / 'lib/libstdc++.so', '-Wl,--pop-state'])
  endif
  filterformer_bench_args += '-DWITH_ONNX'
  foreach folder : ['include', 'include/onnxruntime', 'include/onnxruntime/core/session']
    filterformer_bench_args += '-isystem' + onnx_prefix / folder
  endforeach
endif

fma_peak = static_library('fma_peak', 'peak.c', include_directories: root,
                          c_args: ['-march=native', '-ffp-contract=fast'])
executable('bench_filterformer', filterformer_bench, c_args: filterformer_bench_args,
           dependencies: filterformer_bench_deps, link_with: fma_peak)
