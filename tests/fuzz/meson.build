# With -Dfuzz=true each target is linked with libFuzzer; tests/fuzz/run builds and runs them so.
# Otherwise each is a test that replays its corpus, which includes every finding.
fuzz_lib = static_library('fuzz', 'fuzz.c', dependencies: proto)
fuzz_main = get_option('fuzz') ? [] : static_library('fuzz_main', 'replay_main.c', dependencies: proto)

from_daemon = {'body': files('../../daemon/web/body.c')}

foreach name : ['body', 'cluster', 'frames', 'journal', 'json', 'line', 'model', 'recording', 'stream', 'weights']
  target = executable('fuzz_' + name, name + '.c', from_daemon.get(name, []),
                      link_with: [fuzz_main, fuzz_lib],
                      link_args: get_option('fuzz') ? ['-fsanitize=fuzzer'] : [],
                      dependencies: [proto, dependency('zlib')])
  if not get_option('fuzz')
    test('fuzz_' + name, target, args: 'corpus/@0@/*'.format(name),
         workdir: meson.current_source_dir(), env: ['OPENBLAS_NUM_THREADS=1'], timeout: 300)
  endif
endforeach
