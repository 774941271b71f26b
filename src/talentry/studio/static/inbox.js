import { get, poll } from "./api.js";
import { fill, h } from "./dom.js";
import { ago } from "./format.js";
import { empty, page } from "./parts.js";
import { crashedCard, pendingCard, settle } from "./pending.js";

export async function inboxView({ signal }) {
  const [list, ending] = [h("ul.waiting-calls"), h(".ending", { role: "status" })];
  const items = new Map();

  // Items keep their places and whatever has been typed in them. New ones come last.
  async function refresh() {
    const { runs, next, crashed } = await get("inbox?limit=200", signal);
    const calls = runs.reverse().flatMap((run) => run.pending.map((call) => [JSON.stringify(call), { run, call }]));
    const waiting = new Map([...calls, ...crashed.reverse().map((run) => [run.id, { run }])]);
    for (const [key, item] of items) {
      if (!waiting.has(key) && !next && items.delete(key)) settle(item.lastChild, "No longer waiting.");
    }
    for (const [key, { run, call }] of waiting) {
      if (!items.has(key)) items.set(key, list.appendChild(inboxItem(run, call)));
    }
    fill(
      ending,
      !list.children.length &&
        empty(
          "inbox",
          "Nothing is waiting",
          "Calls that need approval, writes whose outcome is unknown and runs that crashed show up here.",
        ),
      next && h("p.muted", "These are the newest. Older ones show as these are decided."),
    );
  }

  await refresh();
  poll(refresh, signal);
  return page(
    "Inbox",
    "Calls that wait for a person. The rules are checked again before an approved call runs.",
    list,
    ending,
  );
}

function inboxItem(run, call) {
  const facts = [run.user, run.conversation, ago(run.started)].filter(Boolean).join(" · ");
  return h(
    "li",
    h("header", h("a.line", { href: `#/runs/${run.id}` }, run.prompt || run.tool || run.id), h("small.muted", facts)),
    call ? pendingCard(run, call) : crashedCard(run),
  );
}
