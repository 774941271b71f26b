"""From a policy to Talents, as a user would write them."""

from datetime import timedelta
from typing import Any

from benchmarks.hostile import policy as p
from benchmarks.hostile.world import World
from talentry import Talent, TalentDesc, rules
from talentry.gates import roles


def talents_for(policy: p.Policy, world: World, release: p.Release) -> list[Talent]:
    made = [(placed, _rules_by_tool(placed)) for placed in policy.rules]
    return [_talent(name, made, world, release) for name in p.ROLES]


def _talent(name: str, made: list[tuple[p.Placed, dict[str, rules.Rule]]], world: World, release: p.Release) -> Talent:
    tools = [
        world.tool(tool, release).with_rules(
            *(on[tool] for placed, on in made if placed.place == "tool" and tool in on)
        )
        for tool in p.tools_of(name)
    ]
    listed, by_name = [], {}
    for placed, on in made:
        if placed.talent == name and placed.place == "talent":
            listed.append(on[placed.tools[0]])
        elif placed.talent == name and placed.place == "by_name":
            for tool, rule in on.items():
                by_name.setdefault(tool, []).append(rule)
    return TalentDesc(name, is_supported=roles(*p.ROLES[name]), tools=tools, rules=listed or by_name)


def _rules_by_tool(placed: p.Placed) -> dict[str, rules.Rule]:
    """Make one rule object for all its tools, or for a named limit one each, so that only the name joins them."""
    if isinstance(placed.spec, p.AtMost) and placed.spec.name:
        return {tool: _rule(placed, tool) for tool in placed.tools}
    return dict.fromkeys(placed.tools, _rule(placed, placed.tools[0]))


def _rule(placed: p.Placed, tool: str) -> rules.Rule:
    rule = _plain_rule(placed, p.TOOLS[tool].key)
    return rules.shadow(rule) if placed.shadow else rule


def _plain_rule(placed: p.Placed, key: str) -> rules.Rule:
    def above(args):
        return args["amount"] > spec.above

    def same(other: str) -> str | dict[str, str] | None:
        if not spec.same:
            return None
        return key if p.TOOLS[other].key == key else {key: p.TOOLS[other].key}

    match spec := placed.spec:
        case p.After():
            return rules.after(
                *spec.all_of,
                any_of=spec.any_of,
                same=same((spec.all_of + spec.any_of)[0]),
                where=(lambda record, args: args["amount"] <= record.total) if spec.where else None,
                within=spec.within,
                stale_after=spec.stale_after,
            )
        case p.NeverAfter():
            when = None if spec.above is None else above
            return rules.never_after(*spec.tools, same=same(spec.tools[0]), when=when, **_reach(spec))
        case p.AtMost():
            computed = {"doubled": lambda args: args["amount"] * 2, "with_fee": lambda args: args["amount"] + 7}
            return rules.at_most(
                spec.limit,
                of=computed.get(spec.of, spec.of),
                per=key if spec.per_key else (),
                counts=spec.counts,
                name=spec.name,
                **_reach(spec),
            )
        case p.OnlyIf():
            return rules.only_if(_predicate(spec, key), why=spec.test)
        case p.Grounded():
            return rules.grounded(key, source=spec.source)
        case p.Approval():
            return rules.approval(
                when=None if spec.above is None else above,
                by=spec.by or None,
                count=spec.count,
                expires=spec.expires and timedelta(seconds=spec.expires),
                amend=spec.amend and [key if name == "key" else name for name in spec.amend],
                why=spec.why,
            )
    owed = {"tool": spec.any_of[0]} if len(spec.any_of) == 1 else {"any_of": spec.any_of}
    if spec.opened_by is None:
        return rules.before_answer(**owed, scope=spec.scope)
    once = spec.opened_by if placed.place == "talent" else ()
    return rules.before_answer(**owed, once=once, same=same(spec.any_of[0]))


def _reach(spec: p.AtMost | p.NeverAfter) -> dict[str, Any]:
    """Return the options that say whose calls count, and for how long."""
    options = {"scope": spec.scope, "per_attr": "user" if spec.per_user else (), "across_tenants": spec.across_tenants}
    if window := spec.window:
        within = timedelta(seconds=window.length) if isinstance(window.length, int) else window.length
        options |= {"within": within, "tz": window.zone}
    return options


def _predicate(spec: p.OnlyIf, key: str):
    def matching(args):
        return {p.TOOLS[spec.tool].key: args[key]}

    def covered(args, ctx):
        record = ctx.calls.result(spec.tool, **matching(args))
        return (record is not None and args["amount"] <= record.total) or rules.Refuse("Not covered.")

    async def shop_open(args, ctx):
        return ctx.deps["shop_open"]

    return {
        "arguments": lambda args, ctx: args["amount"] <= 20,
        "attrs": lambda args, ctx: ctx.attrs["role"] == "manager",
        "deps": shop_open,
        "result": covered,
        "count": lambda args, ctx: len(ctx.calls.all(spec.tool, **matching(args))) < 2,
        "said": lambda args, ctx: any("please" in text for text in ctx.said),
        "clock": lambda args, ctx: ctx.now.second < 40,
        "raises": lambda args, ctx: 1 / (args["amount"] - 5) != 0,
    }[spec.test]
