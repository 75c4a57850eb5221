#!/bin/bash
# The entrypoint of an image for Token pools: registers with RUNNER_TOKEN, then runs.
set -e
ACTIONS_RUNNER_INPUT_TOKEN=$RUNNER_TOKEN "${0%/*}/bin/Runner.Listener" configure
exec "${0%/*}/run.sh"
