# A pair of symbols that tick apart: first = ratio * second + a spread that keeps closing.
# There is no intercept: prices move too little within days to tell one from the ratio.
format: 1
fields: [first, second]
observe: {price: first}       # `second` is an input, which keeps its last value between its ticks
state: [ratio, mispricing]
params:
  ratio_drift: 0.00001        # per root second. Keep it slow, or the ratio absorbs the spread
  half_life: {value: 300, fit: true, min: 1}    # seconds in which half of a spread closes
  width: {value: 0.1, fit: true, min: 0}        # the spread's usual deviation, in currency
  noise: {value: 0.02, fit: true, min: 0}       # the bounce of both prices between bid and ask
signal:
  a1: {diag: [0, -log(2) / half_life]}
  b1: {diag: [ratio_drift, width * sqrt(2 * log(2) / half_life)]}
samples: {H: [[second, 1]], R: noise^2}
prior: {mean: [0, 0], cov: {diag: [inf, width^2]}}    # the ratio comes from the prices alone
outputs:
  spread: first - ratio * second                # long one `first`, short `ratio` of `second`
  z: (first - ratio * second) / sqrt(width^2 + noise^2)
alarms:
  wide: abs(first - ratio * second) > 2 * sqrt(width^2 + noise^2)    # the usual entry
  broken: abs(mispricing) > 4 * width           # the pair has left its relation
