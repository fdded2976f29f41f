data {
  array[2000] int i, j, y;
}
transformed data {
  array[2000] int item, person;
  for (n in 1:2000) {
    item[n] = i[n] + 1;
    person[n] = j[n] + 1;
  }
}
parameters {
  vector[100] th;
  vector<lower=0>[20] a;
  vector[20] b;
}
model {
  th ~ std_normal();
  a ~ lognormal(0, 0.5);
  b ~ normal(0, 2);
  y ~ bernoulli_logit(a[item] .* (th[person] - b[item]));
}
