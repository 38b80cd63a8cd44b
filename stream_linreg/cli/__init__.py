"""The `stream-linreg` command. Commands import what they need when they run, to start fast."""
