"""The machine, or a file that describes one, as a `Host`."""
