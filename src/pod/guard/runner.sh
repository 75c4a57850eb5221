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

# Prints what the log on stdin last says of a job: busy or idle. If no line
# settles that, it prints $1.
#
# The listener loads its credentials (`Creating type OAuth`) between an offer
# and acquiring it. It also does so for other reasons, which other lines show:
# to make a session, after a failed poll, and to check its token's claims. The
# older MessageListener does so before each poll too, but logs each message.
#
# `offered` and `held` are apart: the next offer can come before a job's `Online`.
job_state() {
  grep -aF -e 'Creating type OAuth' -e 'Broker Server recreated' -e ' token claims' -e 'from session' \
    -e 'Acknowledging runner request' -e 'JobState: ' -e 'Running job: ' -e 'Skipping message Job' \
    -e 'from acquiring job' -e 'Attempt to create session' -e 'Listening for Jobs' | {
    known=$1 offered='' held='' message='' connecting='' legacy=''
    while read -r line; do
      case $line in *' MessageListener]'*) legacy=1 ;; esac
      case $line in
        *'JobState: Busy'* | *'Running job: '*) known=idle offered='' held=1 message='' ;;
        *'JobState: '*) known=idle held='' ;;
        *'Acknowledging runner request'*) known=idle offered=1 message=1 ;;
        *'received from session'*) message=1 ;;
        *'Creating type OAuth'*)
          if [ "$legacy$connecting" ]; then offered=$message; else offered=1; fi
          message=''
          ;;
        *'Broker Server recreated'* | *' token claims'*) offered='' ;;
        *'Skipping message Job'* | *'from acquiring job'*) known=idle offered='' ;;
        *'Attempt to create session'*) known=idle offered='' connecting=1 ;;
        *'Listening for Jobs'*) known=idle offered='' held='' connecting='' ;;
      esac
    done
    if [ "$known" ] && [ "$offered$held" ]; then echo busy; else echo "$known"; fi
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
    job=$(tail -c 65536 "$log" | job_state '')
    [ "$job" ] || job=$(tail -c +1 "$older" "$log" | job_state idle)
    [ "$job" != busy ] || return 0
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
