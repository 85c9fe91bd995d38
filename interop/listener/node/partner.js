// The part that test_clients.py describes, on rhea.

import rhea from "rhea";

const [address, name, ...peers] = process.argv.slice(2);
const [host, port] = address.split(":");
const connection = rhea.connect({ host, port: Number(port), username: name, password: "secret" });
const sender = connection.open_sender({ target: {} });

/** @param {string} to @param {number} n */
function sendNote(to, n) {
  sender.send({ to, body: "é".repeat(n === 2 ? 300_000 : 3), application_properties: { sender: name, n } });
}

/** @param {string} where @returns {(context: import("rhea").EventContext) => void} */
function report(where) {
  return ({ message }) => {
    const said = message?.application_properties;
    console.log(`${where} ${said?.sender} ${said?.n} ${message?.body.split("é").length - 1}`);
  };
}

connection
  .open_receiver({ source: { address: `inbox.${name}`, filter: rhea.filter.selector("n > 0") } })
  .on("message", report("inbox"));
connection.open_receiver("topic://news").on("message", report("news"));
connection.open_receiver(`ask.${name}`).on("message", ({ message }) => {
  sender.send({ to: message.reply_to, body: name, correlation_id: message.correlation_id });
});
const replies = connection.open_receiver({ source: { address: "", dynamic: true } });
replies.on("message", ({ message }) => console.log(`reply ${message.body} ${message.correlation_id}`));
replies.on("receiver_open", () => console.log("ready"));

process.stdin.once("data", () => {
  for (const peer of peers) {
    [0, 1, 2].forEach((n) => sendNote(`inbox.${peer}`, n));
    sender.send({ to: `ask.${peer}`, body: "who", reply_to: replies.source.address, correlation_id: `to-${peer}` });
  }
  sendNote("topic://news", 1);
});
process.stdin.on("end", () => connection.close());
