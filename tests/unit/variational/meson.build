foreach topic : ['exact', 'gradient', 'robust']
  unit_tests += {'variational_' + topic: files(topic + '.c', 'fixtures.c')}
endforeach
