#!/usr/bin/env bash
# Prints the chart with its default values, for `kubectl apply`.
set -euo pipefail
cd "$(dirname "$0")/../.."
helm=$(tests/scripts/tools.sh helm4)/helm

cat <<'YAML'
# Generated from charts/gar-operator by `make generate`. Do not edit.
# No image is published: replace gar-operator:VERSION with your own, as docs/install.md shows.
apiVersion: v1
kind: Namespace
metadata:
  name: gar-operator
  labels:
    pod-security.kubernetes.io/enforce: restricted
YAML
# Without the CRD, so that `kubectl delete -f` of this file leaves the pools alone.
# Helm's versions differ in the blank lines that they print.
"$helm" template gar-operator charts/gar-operator --namespace gar-operator --set crds.install=false | grep -v '^$'
