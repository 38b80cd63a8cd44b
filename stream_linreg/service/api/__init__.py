"""The HTTP API. It only reads the store, so any number of replicas may run."""
