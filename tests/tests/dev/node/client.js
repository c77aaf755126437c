// Talks to the daemon whose socket is the first argument, and prints what it learns.
"use strict";

/**
 * @typedef {{ [key: string]: any }} Message
 * @typedef {(error: unknown, messages: Message[]) => void} Callback
 */

/** @type {{ connect(options: { path: string }): import("node:net").Socket & { send(request: Message, callback: Callback): void } }} */
// @ts-ignore The package has no types.
const nrepl = require("nrepl-client");
const connection = nrepl.connect({ path: process.argv[2] });

/**
 * All the messages that answer a request. The client calls back at every status, not only `done`.
 * @param {Message} request
 * @returns {Promise<Message[]>}
 */
function ask(request) {
  return new Promise((resolve, reject) => {
    connection.send(request, (error, messages) => {
      if (error) reject(error);
      else if (all(messages, "status").includes("done")) resolve(messages);
    });
  });
}

/**
 * @param {Message[]} messages
 * @param {string} key
 */
function all(messages, key) {
  return messages.flatMap((message) => message[key] ?? []);
}

async function main() {
  const [described] = await ask({ op: "describe" });
  console.log("describe:", "eval" in described.ops ? "has eval" : "lacks eval");

  // Like Calva, this reads only the message that has `done`.
  const session = (await ask({ op: "clone" })).at(-1)?.["new-session"];
  console.log("clone:", all(await ask({ op: "ls-sessions" }), "sessions").length, "session");

  const code = '(defn step [] i64 41) (do (println "é") (step))';
  const good = await ask({ op: "eval", session, code });
  console.log("eval:", ...all(good, "value").map(String), "| out", JSON.stringify(all(good, "out").join("")));

  const bad = await ask({ op: "eval", session, code: "(absent)" });
  console.log("eval:", all(bad, "status")[0], "at line", all(bad, "diagnostics")[0].line);

  const loaded = await ask({ op: "load-file", session, file: "(defvar loaded i64)" });
  console.log("load-file:", ...all(loaded, "value"));

  const endless = ask({ op: "eval", session, id: "endless", code: "(while true (do))" });
  await ask({ op: "interrupt", session, "interrupt-id": "endless" });
  console.log("interrupt:", all(await endless, "status")[0]);

  console.log("close:", all(await ask({ op: "close", session }), "status")[0]);
  connection.end();
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
