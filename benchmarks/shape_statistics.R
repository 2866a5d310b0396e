# R's answers for a folder that `anatomark shapes` wrote, with the groups in the column `third`.
options(rgl.useNULL = TRUE)
folder <- commandArgs(TRUE)[1]
given <- as.matrix(read.csv(file.path(folder, "exports/landmarks/coordinates.csv"), row.names = 1))
points <- aperm(array(t(given), c(3, ncol(given) / 3, nrow(given))), c(2, 1, 3))
fit <- shapes::procGPA(points, tangentcoords = "partial", tol1 = 1e-12, tol2 = 1e-12)
cases <- data.frame(third = read.csv(file.path(folder, "specimens.csv"))$third, size = log(fit$size))
distances <- dist(t(fit$tan))
test <- vegan::adonis2(distances ~ size + third, cases, by = "terms", permutations = 9999)[2, ]
answers <- list(fit$size, distances, fit$rawscores[, 1:3], fit$percent[1:3], c(test$R2, test$F), test$`Pr(>F)`)
for (values in answers) cat(format(as.vector(values), digits = 12), "\n")
