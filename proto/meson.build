proto_sources = []
proto_deps = [
  core,
  dependency('msgpack-c', 'msgpack'),
  dependency('yaml-0.1'),
  dependency('jansson'),
  cc.find_library('csv'),
]

foreach format : ['text', 'model', 'weights', 'rpc', 'line', 'json', 'mqtt', 'journal', 'cluster']
  subdir(format)
endforeach

proto_lib = static_library('proto', proto_sources, dependencies: proto_deps, pic: true)
proto = declare_dependency(link_with: proto_lib, dependencies: proto_deps)
