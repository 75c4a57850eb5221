#!/bin/sh
# Stands in for GitHub's container hooks, as the step of a job. It makes what they make, with the
# runner's service account, and runs one command in the job's pod. It cleans nothing up.
set -eu
runner=$ACTIONS_RUNNER_POD_NAME
echo "hooks: $ACTIONS_RUNNER_CONTAINER_HOOKS"
cd /home/runner/_work
echo 'written by the runner' >file

metadata() { printf '"metadata": {"name": "%s-%s", "labels": {"runner-pod": "%s"}}' "$runner" "$1" "$runner"; }

# create PATCH: creates the object on stdin. A container is called `$job` until the template is merged into it.
create() {
    kubectl patch --local --filename - --patch "$1" --output json | sed 's/"[$]job"/"job"/' | kubectl create --filename -
}
template=$(cat "$ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE")

kubectl create --filename - <<JSON
{"apiVersion": "v1", "kind": "Secret", $(metadata secret-1)}
JSON
create "{\"spec\": {\"template\": $template}}" <<JSON
{"apiVersion": "batch/v1", "kind": "Job", $(metadata step-1), "spec": {"template": {"spec": {
  "restartPolicy": "Never",
  "containers": [{"name": "\$job", "image": "localhost/pause:test"}]}}}}
JSON
create "$template" <<JSON
{"apiVersion": "v1", "kind": "Pod", $(metadata workflow), "spec": {
  "restartPolicy": "Never",
  "volumes": [{"name": "work", "persistentVolumeClaim": {"claimName": "$runner-work"}}],
  "containers": [{"name": "\$job", "image": "localhost/busybox:test", "command": ["tail", "-f", "/dev/null"],
    "volumeMounts": [{"name": "work", "mountPath": "/__w"}]}]}}
JSON

# The hooks have no right to watch.
until [ "$(kubectl get pod "$runner-workflow" --output 'jsonpath={.status.phase}')" = Running ]; do sleep 1; done
# shellcheck disable=SC2016 # the job's pod expands these
kubectl exec "$runner-workflow" -- sh -c 'echo "$GREETING from $HOSTNAME: $(cat /__w/file)"'
