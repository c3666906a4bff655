apiVersion: v2
name: inquest
description: A flight recorder and investigator for Kubernetes pod failures
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
keywords: [observability, oom, eviction, scheduling]
