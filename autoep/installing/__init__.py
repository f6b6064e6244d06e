"""What to install so that a host's idle devices work. It only advises, and runs nothing."""
