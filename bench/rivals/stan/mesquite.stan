data {
  int N;
  vector[N] log_volume, log_weight;
}
transformed data {
  matrix[N, 1] x = to_matrix(log_volume);
}
parameters {
  vector[2] beta;
  real<lower=0> sigma;
}
model {
  log_weight ~ normal_id_glm(x, beta[1], beta[2:2], sigma);
}
