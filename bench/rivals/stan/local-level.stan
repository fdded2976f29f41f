data {
  vector[200] y;
}
parameters {
  vector[200] x;
}
model {
  x[1] ~ normal(0, 10);
  x[2:200] ~ normal(x[1:199], 0.3);
  y ~ normal(x, 1);
}
