# shellcheck shell=bash
# The container's termination message, which report.rs reads.
# shellcheck disable=SC2034,SC2154 # the variables are shared with the other scripts

# Sets what the listener's log says of the job. Logs that the image came with are passed over.
read_log() {
  local file line
  job_name='' online_at='' taken_at='' result='' worker_code=100 is_dispatched='' is_cancelled=''
  for file in "$gar_home"/_diag/Runner_*.log; do
    [[ $file -ot $gar_directory/hooks ]] && continue
    while IFS= read -r line; do
      case $line in
        *' Terminal] '*'Running job: '*) job_name=${line#*Running job: } taken_at=${line:12:8} is_dispatched=1 ;;
        *' Terminal] '*'Listening for Jobs') online_at=${line:12:8} ;;
        *' JobDispatcher] Worker finished for job '*) worker_code=${line##* } ;;
        *' JobDispatcher] finish job request for job '*) result=${line##* } ;;
        *' JobDispatcher] Job cancellation request '*) is_cancelled=1 ;;
        *' JobDispatcher] Stop renew job request '*) is_dispatched='' ;;
      esac
    done < <(grep -aF -e 'Running job: ' -e 'Listening for Jobs' -e ' JobDispatcher] ' "$file")
  done
} 2>/dev/null

# Kubernetes cuts a long message at its end, so the names come last, and are short.
name_job() {
  local LC_ALL=C field unsafe
  names=''
  for field in "run=$GITHUB_RUN_ID" "attempt=$GITHUB_RUN_ATTEMPT" "repository=$GITHUB_REPOSITORY" \
    "event=$GITHUB_EVENT_NAME" "job=${job_name:-$GITHUB_JOB}" "workflow=$GITHUB_WORKFLOW_REF" "ref=$GITHUB_REF"; do
    # In a pod's status these would break `kubectl get -o yaml`, or reorder a terminal's text.
    for unsafe in '[[:cntrl:]]' $'\xc2[\x80-\x9f]' $'\xe2\x80[\xa8-\xae]' $'\xe2\x81[\xa6-\xa9]' $'\xef\xbf[\xbe\xbf]'; do
      field=${field//$unsafe/ }
    done
    names+=${field:0:240}$'\n'
  done
}

# report RESULT
report() {
  printf '%s\n' gar-report=1 "result=$1" "milliseconds=$milliseconds" "peak_memory=$peak" "cpu_usec=$cpu_usec" \
    "periods=$periods" "throttled=$throttled" "oom_kills=$oom_kills" "unmeasured=$unmeasured" \
    "cache=$cache" "$names"
}

# At its memory limit a container can be killed as a whole, so each sample is reported.
sample_for_ever() {
  while overwrite "$gar_report_file" report ''; read -rt 0.2; (($? > 128)); do measure; done <> <(:)
}

# Writes the last report, if there was a job, and prints its result.
report_end() {
  # shellcheck disable=SC1091 # job_started writes it
  . "$gar_directory/job"
  read_log
  [[ $names ]] && end_measuring
  case $result in
    Succeeded*) result=passed ;;
    Canceled) result=cancelled ;;
    ?*) result=failed ;;
    # A job that is cancelled before its worker starts gets no result in the log.
    *) result=${is_cancelled:+cancelled}; [[ $is_dispatched ]] && result=crashed ;;
  esac
  # The worker's own exit codes are 100 and up, one for each result.
  [[ $worker_code == 10[0-9] ]] || result=crashed
  [[ $refusal ]] && result=refused
  # If a job's set-up fails, no hook runs.
  [[ $names ]] || { [[ $taken_at ]] && name_job; } || return
  report "$result" >"$gar_report_file"
  echo "$result"
}
