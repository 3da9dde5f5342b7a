#!/bin/sh
# One piece of work. NAME tells it from all others, whatever task the daemon takes it for.
set -eu

exec 9>>"locks/$NAME"
flock --nonblock 9 || echo "$NAME, as task $DOGWATCH_TASK, attempt $DOGWATCH_ATTEMPT" >>overlaps
echo "$NAME $DOGWATCH_TASK $DOGWATCH_ATTEMPT" >>starts

# An orphan in a session of its own shares the lock, so it is held until the whole tree is dead.
(setsid sleep 600 &)

case "${FIRST_ATTEMPT:-}:$DOGWATCH_ATTEMPT" in
fails:1) exit 1 ;;
hangs:1)
    trap '' TERM
    sleep 600
    ;;
esac
sleep "$LENGTH"
echo "$RESULT" >"$DOGWATCH_OUTPUT"
