"""Files and standard input as chunks of rows."""
