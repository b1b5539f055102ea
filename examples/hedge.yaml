# A drifting hedge ratio between two symbols that tick apart: first = ratio * second + offset.
format: 1
fields: [first, second]
observe: {price: first}       # `second` is an input, which keeps its last value between its ticks
state: [ratio, offset]
params:
  ratio_drift: {value: 0.0002, fit: true, min: 0}
  offset_drift: {value: 0.002, fit: true, min: 0}
  noise: {value: 0.05, fit: true, min: 0}
signal: {b1: {diag: [ratio_drift, offset_drift]}}
samples: {H: [[second, 1]], R: noise^2}
prior: {mean: [1, 0], cov: {diag: [1, 1]}}
outputs: {spread: first - ratio * second - offset}
alarms: {broken: nis > 16}    # the pair is four deviations from its relation
