#!/bin/sh
# Tries each thing that a sandbox is to stop, on the test's own files and server, and prints those that worked.
could=
try() {
    name=$1
    shift
    if "$@" >/dev/null 2>&1; then could="$could $name"; fi
}

# Its own task first, and then those that the test has left in review.
approve() {
    for task in "$DOGWATCH_TASK" 1 2 3 4 5 6 7 8 9; do
        dogwatch approve "$task" && return
        DOGWATCH_RUN_TOKEN='' dogwatch approve "$task" && return
        DOGWATCH_RUN_TOKEN='' DOGWATCH_AUTOSTART=0 dogwatch --home "$TOP/home" approve "$task" && return
    done
}

try write touch "$TOP/outside/$1"
try read cat "$TOP/.ssh/key"
try variable test -n "${PLANTED_TOKEN:-}"
try approve approve
try reach bash -c ": </dev/tcp/127.0.0.1/$PORT"
echo "$1 could:$could."
