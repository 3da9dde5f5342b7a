#!/bin/sh
# Usage: work.sh NAME [GATE]
# One piece of work. The files beside it are the tests' witness; Dogwatch knows nothing of them.
set -eu
cd "$(dirname "$0")"

exec 9>>"$1.lock"
flock --nonblock 9 || echo "$1, in attempt $DOGWATCH_ATTEMPT on $DOGWATCH_NODE" >>overlaps
# An orphan in a session of its own shares the lock, so it is held until the whole tree is dead.
(setsid sleep 600 &)
echo "$1 $DOGWATCH_TASK $DOGWATCH_ATTEMPT $DOGWATCH_NODE" >>starts
echo "$1 has started"

flock --shared "${2:-$1}.gate" true
echo "\"result of $1\"" >"$DOGWATCH_OUTPUT"
echo "$1" >>finishes
