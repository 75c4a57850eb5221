#!/bin/sh
# The runner container's preStop hook: wait for the job, run the template's own
# hook ("$@"), stop the listener. It needs `sleep`, and uses `tail` if it can.
# Only whole-line comments: they are stripped before this enters a pod spec.
# shellcheck disable=SC2086 # $listeners is a list of process ids

# Mount ids are unique on a node and anyone may read them, so they tell this
# container's processes from others in a shared process namespace.
read -r here _ </proc/self/mountinfo
seen=''

scan() {
  listeners='' worker=''
  for p in /proc/[0-9]*; do
    read -r name <$p/comm || continue
    case $name in Runner.*) read -r there _ <$p/mountinfo || continue ;; *) continue ;; esac
    case $there:$name in
      "$here:Runner.Listener") listeners="$listeners ${p#/proc/}" seen=1 ;;
      "$here:Runner.Worker") worker=$p ;;
    esac
  done
}

# A job is acquired before its worker exists. The listener's log shows it sooner.
claimed() (
  for p in $listeners; do
    read -r program </proc/$p/cmdline
    cd /proc/$p/cwd || :
    for log in "${program%%bin/Runner.Listener*}"_diag/Runner_*.log; do :; done
    tail -n 40 "$log"
  done | {
    job=''
    while read -r line; do
      case $line in
        *'Acknowledging runner request'*) job=offered ;;
        *'JobState: Busy'* | *'Running job: '*) job=held ;;
        *'JobState: Online'*) job=${job#held} ;;
        *'Skipping message Job'*) job='' ;;
      esac
    done
    [ "$job" ]
  }
)

clock() { IFS=. read -r now _ </proc/uptime; }

# Short, so as to get in between two jobs. Not every `sleep` takes fractions.
nap() { sleep 0.05 || sleep 1; }

# The log alone is believed for 15 seconds, so that it can never hold a pod.
busy() {
  scan
  clock
  [ "$worker" ] || { [ $((now - since)) -lt 15 ] && claimed; }
}

# Returns with the listener idle and frozen: it cannot take a job between the
# last look and the signal that ends it.
freeze() {
  clock
  since=$now
  while :; do
    if ! busy; then
      kill -STOP $listeners
      frozen=$listeners
      busy || return 0
      kill -CONT $frozen
    fi
    [ "$worker" ] || { nap; continue; }
    # A worker that has ended but is not yet reaped has size 0.
    while read -r size _ <$worker/statm && [ $size != 0 ]; do nap; done
    clock
    since=$now
  done
} 2>/dev/null

stop() {
  freeze
  echo $now >/var/run/job-guard/stopped
  kill -$1 $listeners
  kill -CONT $listeners
} 2>/dev/null

# Sidecars wait while this count moves, or until `stopped` is written.
(
  umask 022
  while echo $((beat += 1)) 1<>/var/run/job-guard/heartbeat && sleep 1; do :; done
) >/dev/null 2>&1 &
heart=$!

status=0
if [ $# -gt 0 ]; then
  # The container ends with the listener, so the hook has to run first. It may
  # itself be waiting for the listener, which therefore thaws after a while.
  freeze
  (sleep 15 && kill -CONT $listeners) >/dev/null 2>&1 &
  "$@" || status=$?
fi
stop INT
kill $heart 2>/dev/null

# A wrapper that ignores SIGTERM may yet start a listener, and one that was
# started in the background ignores SIGINT. This has to end with the listener:
# run.sh, as process 1, can be left waiting for every process that it inherits.
(while { [ "$listeners" ] || [ ! "$seen" ]; } && sleep 2; do stop TERM; done) >/dev/null 2>&1 &
exit $status
