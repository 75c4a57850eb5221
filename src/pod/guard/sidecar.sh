#!/bin/sh
# An ordinary sidecar's preStop hook: wait until the runner's hook has shown no
# sign of life for 10 seconds, then run the template's own hook ("$@").
# A "done" marker would not do: a crashed runner has no hook to write one.
# Only whole-line comments: they are stripped before this enters a pod spec.

quiet=0 last='' beat=''
while [ $((quiet += 1)) -le 10 ] && sleep 1; do
  read -r beat </var/run/job-guard/heartbeat
  [ "$beat" = "$last" ] || quiet=0 last=$beat
done 2>/dev/null
[ $# -eq 0 ] || exec "$@"
