// An opencode plugin that reports turns to `hallpass hook` as Claude Code's hooks do, and wakes an idle session.

import { spawn } from "node:child_process";
import process from "node:process";

/** @type {{record: string[], watch?: string[]}} */
const commands = JSON.parse(process.env.HALLPASS_HOOKS);

/**
 * @param {string[]} command
 * @param {object} event
 * @returns {Promise<string | undefined>} The prompt with which to wake the agent, if the hook gives one.
 */
function run([program, ...args], event) {
  return new Promise((resolve) => {
    const hook = spawn(program, args, { stdio: ["pipe", "ignore", "pipe"] });
    let prompt = "";
    hook.stderr.on("data", (chunk) => (prompt += chunk));
    hook.on("error", () => resolve(undefined));
    hook.on("close", (status) => resolve(status === 2 ? prompt.trim() : undefined));
    hook.stdin.on("error", () => {});
    hook.stdin.end(JSON.stringify(event));
  });
}

/** @param {{client: any}} context */
export async function Hallpass({ client }) {
  /** @type {{session: string, id: string, error?: any} | undefined} */
  let turn;
  // Events must reach the hook in order.
  let reported = Promise.resolve();
  /** @param {() => Promise<unknown>} step */
  const inOrder = (step) => (reported = reported.then(step).catch(() => {}));

  /** @param {{sessionID: string}} input @param {{message: any, parts: any[]}} output */
  async function begin({ sessionID }, { message, parts }) {
    const path = { id: sessionID };
    const { data: session } = await client.session.get({ path });
    if (session.parentID) return;
    const { id, agent, model } = message;
    turn = { session: sessionID, id };
    const event = { hook_event_name: "UserPromptSubmit", session_id: sessionID, turn_id: id, prompt: textOf(parts) };
    await run(commands.record, event);
    if (!commands.watch) return;
    run(commands.watch, event).then(
      (text) => text && client.session.promptAsync({ path, body: { agent, model, parts: [{ type: "text", text }] } }),
    );
  }

  /** @param {string} sessionID */
  async function end(sessionID) {
    if (turn?.session !== sessionID) return;
    const { id, error } = turn;
    const { data: messages } = await client.session.messages({ path: { id: sessionID }, query: { limit: 1 } });
    const { info, parts } = messages.at(-1);
    const aborted = error ? error.name === "MessageAbortedError" : info.finish !== "stop";
    turn = undefined;
    await run(commands.record, {
      hook_event_name: aborted ? "Interrupt" : error ? "StopFailure" : "Stop",
      turn_id: id,
      last_assistant_message: error ? (error.data?.message ?? error.name) : textOf(parts),
    });
  }

  return {
    "chat.message": (input, output) => inOrder(() => begin(input, output)),
    event: async ({ event }) => {
      if (event.type === "session.error" && turn?.session === event.properties.sessionID) {
        turn.error = event.properties.error;
      }
      if (event.type === "session.idle") await inOrder(() => end(event.properties.sessionID));
    },
  };
}

/** @param {{type: string, text?: string}[]} parts @returns {string} */
function textOf(parts) {
  return parts
    .filter((part) => part.type === "text")
    .map((part) => part.text)
    .join("\n");
}
