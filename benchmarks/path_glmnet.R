# Time glmnet for paths.py. The protocol is that of path_trials.py, and the files are those of
# path_problems.py.

suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1, mxitnr = 1000) # no early termination of the path

read_array <- function(directory, name) {
  path <- file.path(directory, name)
  readBin(path, "double", file.size(path) / 8)
}

read_arguments <- function(directory) {
  header <- read_array(directory, "header")
  x <- read_array(directory, "values")
  if (file.exists(file.path(directory, "starts"))) {
    indices <- read_array(directory, "indices")
    starts <- read_array(directory, "starts")
    x <- sparseMatrix(i = indices, p = starts, x = x, dims = header[1:2], index1 = FALSE)
  } else {
    dim(x) <- header[1:2]
  }
  family <- c("gaussian", "binomial", "multinomial", "poisson")[header[3] + 1]
  y <- read_array(directory, "y")
  # glmnet scales a Gaussian y to unit variance, which divides the L2 term by its deviation.
  l2_scale <- if (family == "gaussian") sqrt(mean((y - mean(y))^2)) else 1
  lambda_scale <- header[4] + (1 - header[4]) * l2_scale
  list(
    x = x, y = if (family %in% c("binomial", "multinomial")) factor(y) else y, family = family,
    alpha = header[4] / lambda_scale, lambda = read_array(directory, "alphas") * lambda_scale,
    intercept = header[5] == 1, foldid = read_array(directory, "folds") + 1
  )
}

run_variant <- function(variant, arguments, tol) {
  control <- list(thresh = tol, maxit = 1e9)
  with(arguments, if (startsWith(variant, "cv")) {
    cv.glmnet(
      x, y, family = family, alpha = alpha, lambda = lambda, intercept = intercept,
      standardize = FALSE, control = control, type.gaussian = "covariance", foldid = foldid,
      parallel = variant == "cv_parallel"
    )
  } else {
    glmnet(
      x, y, family = family, alpha = alpha, lambda = lambda, intercept = intercept,
      standardize = FALSE, control = control, type.gaussian = variant
    )
  })
}

write_solution <- function(directory, fit) {
  blocks <- if (is.list(fit$beta)) fit$beta else list(fit$beta)
  intercepts <- matrix(fit$a0, nrow = length(blocks))
  entries <- lapply(seq_along(blocks), function(output) {
    entry <- mat2triplet(rbind(blocks[[output]], intercepts[output, ]))
    cbind((entry$j - 1) * length(blocks) + output - 1, entry$i - 1, entry$x)
  })
  writeBin(as.double(do.call(rbind, entries)), file.path(directory, "solution"))
}

write_reply <- function(...) {
  cat("reply", ..., "\n")
  flush(stdout())
}

requests <- file("stdin", "r")
warmed_up <- character()
while (length(line <- readLines(requests, 1))) {
  fields <- strsplit(line, "\t")[[1]]
  directory <- fields[1]
  variant <- fields[3]
  arguments <- read_arguments(directory)
  if (variant == "cv_parallel") doParallel::registerDoParallel(cores = 2)
  if (!paste(directory, variant) %in% warmed_up) {
    run_variant(variant, modifyList(arguments, list(lambda = arguments$lambda[1:3])), 1e-4)
    warmed_up <- c(warmed_up, paste(directory, variant))
  }
  invisible(gc())
  Sys.sleep(0.1) # another process's threads may still busy-wait
  write_reply("started")
  times <- numeric()
  while (sum(times) < 0.05) { # a short fit is repeated, with warm caches
    start <- Sys.time()
    fit <- suppressWarnings(run_variant(variant, arguments, as.double(fields[4])))
    times <- c(times, as.double(Sys.time() - start, units = "secs"))
  }
  write_reply(min(times))
  if (startsWith(variant, "cv")) {
    write_reply(fit$index[1] - 1)
  } else {
    write_solution(directory, fit)
    write_reply(-1)
  }
}
