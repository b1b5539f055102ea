# Lorenz-63, read with noise. There are no equations here: the variational engine learns them.
#   filterctl train model.yaml train.csv --engine variational
#   filterctl eval model.yaml test.csv --key run --skip 100
format: 1
fields: [u, v, w]
