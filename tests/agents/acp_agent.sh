#!/bin/sh
# An agent that speaks just enough of the Agent Client Protocol. Each turn is the file `turn`, and
# all that it is sent is added to `heard`.
# shellcheck disable=SC2317,SC1091 # `turn` calls these functions

send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
hear() { IFS= read -r line && printf '%s\n' "$line" >>heard; }
update() { send '"method":"session/update","params":{"sessionId":"s1","update":'"$1"'}'; }
say() { update '{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"'"$1"'"}}'; }
use() { update '{"sessionUpdate":"tool_call","toolCallId":"t","title":"'"$1"'","status":"completed","rawOutput":"same"}'; }
await() { until [ -e "$1" ]; do sleep 0.02; done; }
request() { send '"id":7,"method":"'"$1"'","params":'"$2" && hear; }
ask() { request elicitation/create '{"message":"'"$1"'","requestedSchema":{"properties":{"it":{"type":"string"}}}}'; }

# Succeeds if it is permitted. The argument is more fields of the call.
may() {
    options='[{"optionId":"ever","name":"","kind":"allow_always"},{"optionId":"yes","name":"","kind":"allow_once"},{"optionId":"no","name":"","kind":"reject_once"}]'
    asked=$((${asked:-0} + 1))
    request session/request_permission '{"toolCall":{"toolCallId":"p'$asked'",'"$1"'},"options":'"$options"'}'
    case $line in *'"optionId":"no"'*) return 1 ;; esac
}

echo $$ >agent.pid
while hear; do
    id=$(printf '%s' "$line" | grep -o '"id":"[^"]*"\|"id":[0-9]*' | head -n 1)
    case $line in
    *'"initialize"'*) result='{"protocolVersion":1,"agentCapabilities":{"sessionCapabilities":{"resume":{}}}}' ;;
    *'"session/new"'* | *'"session/resume"'*) result='{"sessionId":"s1"}' ;;
    *'"session/prompt"'*) result='{"stopReason":"end_turn","usage":{"totalTokens":110,"outputTokens":10}}' && . ./turn ;;
    *) continue ;;
    esac
    send "$id"',"result":'"$result"
done
