"""One module for each command or group, each with a `command`."""
