import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { ago, counted, duration, number, stateOf, textOf, tokensIn } from "./format.js";
import { badge, icon } from "./icons.js";
import { alertBox, attempt, empty, page } from "./parts.js";
import { showWouldRefuse } from "./would-refuse.js";

const STATUSES = ["done", "waiting", "running", "stopped", "failed"];
const TYPING_PAUSE = 200;

export async function runsView({ me, signal, query }) {
  const [list, ending, alert] = [h("ul.list"), h(".ending"), alertBox()];
  let search = new AbortController();

  async function load(before) {
    search.abort();
    search = new AbortController();
    const asked = new URLSearchParams([...query, ["before", before ?? ""]]);
    const { runs, next } = await get(`runs?${asked}`, AbortSignal.any([signal, search.signal]));
    if (!before) fill(list);
    list.append(...runs.map(runItem));
    const more = h("button", { onclick: () => attempt(more, alert, () => load(next)) }, "Look further back");
    fill(ending, !list.children.length && nothing(query, me), next && more);
  }

  function filter(name, value) {
    if (value) query.set(name, value);
    else query.delete(name);
    history.replaceState(null, "", `#/runs?${query}`);
    attempt({}, alert, load);
  }

  let typing;
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => signal.aborted || filter("q", target.value), TYPING_PAUSE);
  };
  const option = (status) => h("option", { value: status, selected: query.get("status") === status }, status);
  const filters = h(
    ".filters",
    h(
      "label.search",
      icon("search"),
      h("input", {
        type: "search",
        value: query.get("q"),
        oninput,
        placeholder: "Search runs",
        "aria-label": "Search runs",
      }),
    ),
    h(
      "select",
      { onchange: ({ target }) => filter("status", target.value), "aria-label": "Status" },
      h("option", { value: "" }, "Any status"),
      STATUSES.map(option),
    ),
  );
  const [refusals] = await Promise.all([get("refusals", signal), load()]);
  const onclick = () => attempt(shadowed, alert, () => showWouldRefuse(signal));
  const shadowed = h("button.small", { onclick }, "What would have been refused");
  const content = h(".columns", h("section", filters, alert, list, ending), byRule(refusals, query, shadowed));
  return page("Runs", "Search what was asked, called, refused and answered.", content);
}

function runItem(run) {
  const tokens = tokensIn(run.usage);
  const facts = [
    ago(run.started),
    run.status !== "running" && duration(run.seconds),
    tokens > 0 && counted(tokens, "token"),
  ];
  return h(
    "li",
    h(
      "a",
      { href: `#/runs/${run.id}` },
      h("b.line", [run.tool, run.prompt].filter(Boolean).join(" · ") || "(no text)"),
      h("span.marks", run.refusals > 0 && badge("refused", counted(run.refusals, "refusal")), badge(stateOf(run))),
      h("span.line.muted", run.output === null ? run.reason : textOf(run.output).slice(0, 300)),
      h("small.muted", [!run.is_own && run.user, ...facts].filter(Boolean).join(" · ")),
    ),
  );
}

function nothing(query, me) {
  const first = me.agent.has_chat
    ? [h("a", { href: "#/chat" }, "Start a chat"), ", or call the API. Every run is kept here."]
    : "The calls of programs that use this Enforcer and its store show up here.";
  return query.size
    ? empty("search", "No run matches", "Try fewer words, or ", h("a", { href: "#/runs" }, "clear the filters"), ".")
    : empty("runs", "No runs yet", first);
}

function byRule({ runs, rules }, query, last) {
  const item = ({ rule, tool, count }) => {
    const isChosen = query.get("rule") === rule && query.get("tool") === tool;
    const href = isChosen ? "#/runs" : `#/runs?${new URLSearchParams({ rule, tool })}`;
    const bar = h("span.bar");
    bar.style.width = `${(100 * count) / rules[0].count}%`;
    return h(
      "a.stat-tile",
      { href, "aria-current": isChosen },
      h("code", rule),
      h("b", number(count)),
      h("small.muted", tool),
      bar,
    );
  };
  return h(
    "section.card.by-rule",
    h("h2", "Refusals by rule"),
    h("p.muted", rules.length ? `In ${counted(runs, "run")}` : "No call has been refused."),
    rules.map(item),
    last,
  );
}
