data {
  int N;
  vector[N] height, log_earn;
}
transformed data {
  matrix[N, 1] x = to_matrix(height);
}
parameters {
  vector[2] beta;
  real<lower=0> sigma;
}
model {
  log_earn ~ normal_id_glm(x, beta[1], beta[2:2], sigma);
}
