# Usage: Rscript bayesm.R data.csv draws tune chains seed out.csv. Prints the CPU seconds.
args <- commandArgs(trailingOnly = TRUE)
y <- as.matrix(read.csv(args[1], header = FALSE))
draws <- as.integer(args[2])
tune <- as.integer(args[3])
set.seed(as.integer(args[5]))

# bayesm always samples its hyperparameters on grids, so each grid is pinned to one value.
pinned <- function(value) value + abs(value) * c(0, 1e-6)
modal_k <- uniroot(function(k) digamma(k) - log(0.5772157 + log(nrow(y))), c(1, 100), tol = 1e-12)$root
prior <- list(
  lambda_hyper = list(alim = pinned(0.1), nulim = pinned(log(3)), vlim = pinned(0.25 / (ncol(y) + 2))),
  Prioralpha = list(Istarmin = modal_k, Istarmax = modal_k + 0.001, power = 0.8)
)
mcmc <- list(R = draws + tune, keep = 1, nprint = 0, SCALE = FALSE, gridsize = 2)

seconds <- 0
k <- sapply(seq_len(as.integer(args[4])), function(chain) {
  capture.output(spent <- system.time(fit <- bayesm::rDPGibbs(Prior = prior, Data = list(y = y), Mcmc = mcmc)))
  seconds <<- seconds + spent[["user.self"]] + spent[["sys.self"]]
  tail(as.vector(fit$Istardraw), draws)
})
write.table(k, args[6], sep = ",", row.names = FALSE, col.names = FALSE)
cat(seconds)
