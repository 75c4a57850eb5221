apiVersion: v2
name: gar-pool
description: Pools of self-hosted GitHub Actions runners, served by gar-operator
type: application
version: 0.1.0
keywords: [github-actions, runner]
