# The functions from which tests make an ACP agent that misbehaves.

# Reads a request into $line, and its id into $id.
take() {
  read -r line || exit 0
  id=$(printf %s "$line" | sed 's/^.*"id":\("[^"]*"\|[0-9]*\),"method".*/\1/')
}
respond() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
reply() { take; respond "$1"; }
hello() { reply '"result":{"protocolVersion":1,"agentCapabilities":{"mcpCapabilities":{"http":true}'"$1"'}}'; }
# Opens the conversation `s`, and takes the first prompt.
session() { hello "$1"; reply '"result":{"sessionId":"s"}'; take; }
update() { printf '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"%s","update":%s}}\n' "${2:-${conversation:-s}}" "$1"; }
chunk() { update '{"sessionUpdate":"agent_message_chunk","content":'"$1$2"'}'; }
say() { chunk '{"type":"text","text":"'"$1"'"}' "$2"; }
# tool ID KIND STATUS [MORE FIELDS]
tool() { update '{"sessionUpdate":"tool_call","toolCallId":"'"$1"'","title":"'"$1"'","kind":"'"$2"'","status":"'"$3"'"'"$4"'}'; }
end() { respond '"result":{"stopReason":"end_turn"}'; }
error() { respond '"error":{"code":'"${2:--32603}"',"message":"'"$1"'"}'; }
# ask ID KIND OPTIONS: makes a permission request, and reads the answer into $answer.
ask() {
  printf '{"jsonrpc":"2.0","id":"p","method":"session/request_permission","params":{"sessionId":"s",%s,"options":[%s]}}\n' \
    '"toolCall":{"toolCallId":"'"$1"'","title":"'"$1"'","kind":"'"$2"'"}' "$3"
  read -r answer
}
# Serves any number of conversations and prompts. It calls `turn` for each prompt, and `reopen` for each resume.
serve() {
  hello ',"sessionCapabilities":{"resume":{}}'
  while take; do case $line in
    *'"session/new"'*) respond '"result":{"sessionId":"'"${conversation:-s}"'"}' ;;
    *'"session/resume"'*) reopen ;;
    *'"session/prompt"'*) turn ;;
  esac; done
}
reopen() { respond '"result":{}'; }
await() { until [ -e "$1" ]; do sleep 0.02; done; }
stay() { cat >/dev/null; }

# A child that outlives the agent, unless hallpass ends it.
sleep 600 &
