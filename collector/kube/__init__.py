"""Slim typed views of Kubernetes objects. A field that is not declared here is never built."""
