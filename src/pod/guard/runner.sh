#!/bin/sh
# The runner container's preStop hook: wait for the job, run the template's own
# hook ("$@"), stop the listener. It needs `sleep`, and reads the log with
# `grep` and `tail` if it can.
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

# Prints what the log on stdin last says of a job: offered, held or none. Prints
# nothing if it does not say. The next offer can come before a job's `Online`.
job_state() {
  grep -aF -e 'Acknowledging runner request' -e 'JobState: ' -e 'Running job: ' \
    -e 'Skipping message Job' -e 'from acquiring job' -e 'Listening for Jobs' | tail -n 3 | {
    job=''
    while read -r line; do
      case $line in
        *'Acknowledging runner request'*) job=offered ;;
        *'JobState: Busy'* | *'Running job: '*) job=held ;;
        *'JobState: '*) [ "$job" != held ] || job=none ;;
        *) job=none ;;
      esac
    done
    echo $job
  }
}

# A job is acquired before its worker exists. The listener's log shows it sooner.
# The log's end is quick to read and usually tells. If it does not, the whole
# file is read, after the one before it: the listener starts a new one at 8 MB.
claimed() (
  for p in $listeners; do
    read -r program </proc/$p/cmdline
    cd /proc/$p/cwd || :
    log=/dev/null
    for file in "${program%%bin/Runner.Listener*}"_diag/Runner_*.log; do older=$log log=$file; done
    job=$(tail -c 65536 "$log" | job_state)
    [ "$job" ] || job=$(tail -c +1 "$older" "$log" | job_state)
    case $job in offered | held) return 0 ;; esac
  done
  return 1
)

clock() { IFS=. read -r now _ </proc/uptime; }

# Short, so as to get in between two jobs. Not every `sleep` takes fractions.
nap() { sleep 0.05 || sleep 1; }

# The log alone is believed for two minutes, so that a wrong one cannot hold a
# pod for long. The listener gives up on a call to GitHub after 100 seconds.
busy() {
  scan
  clock
  [ "$worker" ] || { [ $((now - since)) -lt 120 ] && claimed; }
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
