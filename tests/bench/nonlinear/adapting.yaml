format: 1
fields: [y]
state: [x]
params:
  q: {value: 1, min: 0, adapt: 2000}
  r: {value: 1, min: 0, adapt: 2000}
signal: {b1: q}
samples: {H: 1, R: r^2}
prior: diffuse
