"""The batch fit and the stream learner. Neither knows where rows come from."""
