#!/bin/sh
# An ordinary sidecar's preStop hook: wait until the runner's hook has stopped
# the runner, then run the template's own hook ("$@"). A crashed runner has no
# hook to say so, so 10 seconds without a heartbeat end the wait too.
# Only whole-line comments: they are stripped before this enters a pod spec.

IFS=. read -r began _ </proc/uptime
quiet=0 last='' beat=''
while [ $((quiet += 1)) -le 10 ] && sleep 1; do
  # An older time is from a restart after a failed probe, which runs hooks too.
  read -r stopped </var/run/job-guard/stopped && [ "$stopped" -ge $((began - 5)) ] && break
  read -r beat </var/run/job-guard/heartbeat
  [ "$beat" = "$last" ] || quiet=0 last=$beat
done 2>/dev/null
[ $# -eq 0 ] || exec "$@"
