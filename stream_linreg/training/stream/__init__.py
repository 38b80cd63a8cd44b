"""The stream learner: predict each block, then learn it."""
