client_deps = [proto, dependency('gnutls')]
client_lib = static_library('client', 'client.c', 'connection.c', 'outbox.c', 'session.c',
                            'subscriptions.c', 'transport.c', dependencies: client_deps, pic: true)
client = declare_dependency(link_with: client_lib, dependencies: client_deps)

exports = files('exports.map')
binding_lib = static_library('binding', 'binding.c', 'binding_fit.c', 'host.c', dependencies: proto,
                             pic: true)
library_parts = {
  'link_whole': [core_lib, proto_lib, client_lib, binding_lib],
  'dependencies': [core_deps, proto_deps, client_deps],
  'link_args': ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  'link_depends': exports,
}
if get_option('wheel')
  subdir_done()
endif

libfilterd = shared_library('filterd', kwargs: library_parts, version: meson.project_version(),
                            soversion: 0, install: true)

# What filterd.h includes, directly or not, under the same paths.
install_headers('filterd.h', subdir: 'filterd')
foreach folder, names : {
  'clients/lib': ['binding', 'client', 'types'],
  'core/base': ['bytes', 'error'],
  'core/engine': ['engine', 'stream'],
  'core/model': ['estimate', 'model', 'spec'],
  'proto/model': ['load'],
  'proto/text': ['json', 'recording', 'recording_options'],
}
  foreach name : names
    install_headers(meson.project_source_root() / folder / name + '.h', subdir: 'filterd' / folder)
  endforeach
endforeach

# The library is named by its flags, so that its users need none of its own dependencies' files.
import('pkgconfig').generate(name: 'filterd', subdirs: 'filterd',
                             description: 'Real-time filters, and a client of the filterd daemon',
                             libraries: ['-L${libdir}', '-lfilterd'])
