"""Online linear models on Kafka: equal to the batch fit, with nothing to tune."""
