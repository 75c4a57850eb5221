apiVersion: v2
name: gar-operator
description: A Kubernetes operator for self-hosted GitHub Actions runners
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [github-actions, runner, operator]
