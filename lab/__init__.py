"""A real Kubernetes cluster on one machine, and failures to cause on it. docs/development.md says how to use it."""
