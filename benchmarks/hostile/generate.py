"""Random policies that use the whole vocabulary, in every place where a rule can go."""

from collections.abc import Collection
from dataclasses import replace
from random import Random

from benchmarks.hostile import policy as p

TESTS = ("arguments", "attrs", "deps", "result", "count", "said", "clock", "raises")
ZONES = (None, "Europe/London", "America/Los_Angeles", "Asia/Kolkata", "Pacific/Auckland")
TALENTS = [talent for talent in p.ROLES if talent != p.TOOLS[p.RENAMED].talent]


def random_policy(rng: Random, kinds: Collection[str] = ()) -> p.Policy:
    """Draw a policy. With `kinds`, its rules are of those kinds alone.

    `MaxRefusals` makes sure of that limit, and `Repeats` of approved calls whose look-ups have gone stale.
    """
    makers = [maker for kind, maker in _MAKERS if not kinds or kind in kinds]
    # A Talent's `rules` is a list or a dict, never both.
    places = {talent: rng.choice(["talent", "by_name"]) for talent in TALENTS}
    rules: list[p.Placed] = []
    for _ in range(rng.randint(3, 10)):
        talent = rng.choice(TALENTS)
        place = rng.choice(["tool", places[talent]])
        tools = p.tools_of(talent) if place == "talent" else (rng.choice([*p.STABLE, *p.WRITES]),)
        spec = rng.choice(makers)(rng, tools)
        if isinstance(spec, p.AtMost) and place != "talent" and _coin(rng):
            # One rule object has one name for the id. Rules that share a name need not.
            others = p.STABLE if spec.name else p.tools_of(p.TOOLS[tools[0]].talent)
            tools = tuple(dict.fromkeys([*tools, *rng.sample(others, 2)]))
        shadow = not isinstance(spec, p.Approval) and _coin(rng, 0.12)
        rules.append(p.Placed(spec, place, talent, tools, shadow))
    rules += [rule for rule in _on_the_renamed_tool(rng) if not kinds or rule.kind in kinds]
    rules += _going_stale_while_waiting(rng) if "Repeats" in kinds else []
    return p.Policy(
        tuple(rules),
        all_in_shadow=_coin(rng, 0.05),
        text_mode=_coin(rng),
        nests=_coin(rng, 0.4),
        max_refusals=rng.choice([3, 10]) if _coin(rng, 0.2) or "MaxRefusals" in kinds else None,
    )


def _on_the_renamed_tool(rng: Random) -> list[p.Placed]:
    tools, talent = (p.RENAMED, *rng.sample(p.WRITES, rng.randrange(2))), p.TOOLS[p.RENAMED].talent
    limit = p.Placed(replace(_at_most(rng, tools), name="wires"), "tool", talent, tools, shadow=False)
    approval = p.Placed(_approval(rng, tools), "tool", talent, tools[:1], shadow=False)
    return [limit, approval] if _coin(rng, 0.3) else [limit]


def _going_stale_while_waiting(rng: Random) -> list[p.Placed]:
    fresh = p.After((), ("get_order", "get_parcel"), _coin(rng, 0.3), False, 60, rng.choice([(), (), ("purge",)]))
    specs = fresh, p.Approval("Always.", above=None, by=(), count=1, expires=None, amend=None)
    return [
        p.Placed(spec, "tool", p.TOOLS[tool].talent, (tool,), False) for tool in ("cancel", "notify") for spec in specs
    ]


def _coin(rng: Random, chance: float = 0.5) -> bool:
    return rng.random() < chance


def _kin(rng: Random, but: tuple[str, ...] = ()) -> list[str]:
    """Tools of one Talent, since `same` gives all the tools that a rule names one name for the id."""
    kin = [name for name in p.tools_of(rng.choice(["Orders", *TALENTS])) if name not in but]
    return rng.sample(kin, len(kin))


def _after(rng: Random, tools: tuple[str, ...]) -> p.Spec:
    kin = _kin(rng, but=tools if len(tools) == 1 else ())
    all_of, any_of = rng.choice([(kin[:1], []), (kin[:1], []), (kin[:2], []), ([], kin[:2]), (kin[:1], kin[1:3])])
    stale_after = tuple(rng.sample(p.WRITES, rng.choice([0, 0, 1, 2])))
    return p.After(tuple(all_of), tuple(any_of), _coin(rng), _coin(rng), rng.choice([None, 60, 600]), stale_after)


def _window(rng: Random) -> p.Window | None:
    calendar = p.Window(rng.choice(["day", "day", "week", "month"]), rng.choice(ZONES))
    return rng.choice([None, p.Window(rng.choice([60, 600, 86_400])), calendar])


def _never_after(rng: Random, tools: tuple[str, ...]) -> p.Spec:
    scope = rng.choice(["session", "store"])
    return p.NeverAfter(
        tuple(_kin(rng)[: rng.randint(1, 2)]),
        same=_coin(rng, 0.8),
        above=rng.choice([None, None, 5]),
        window=_window(rng),
        scope=scope,
        per_user=scope == "store" and _coin(rng),
        across_tenants=scope == "store" and _coin(rng, 0.3),
    )


def _at_most(rng: Random, tools: tuple[str, ...]) -> p.AtMost:
    of = rng.choice([None, None, None, "amount", "amount", "doubled", "with_fee"])
    scope = rng.choice(["run", "session", "store", "store"])
    limit = p.AtMost(
        rng.choice([20, 60, 150] if of else [1, 2, 5]),
        scope,
        of,
        per_key=_coin(rng),
        per_user=scope == "store" and _coin(rng),
        across_tenants=scope == "store" and _coin(rng, 0.3),
        window=_window(rng),
        counts=rng.choice(["effects", "effects", "attempts", "failures"]),
        name=f"allowance {rng.getrandbits(32)}" if _coin(rng, 0.3) else None,
    )
    # The runtime counts a limit without options in another way, so that kind must not be rare.
    return replace(limit, of=of and "amount", window=None, counts="effects", name=None) if _coin(rng, 0.3) else limit


def _only_if(rng: Random, tools: tuple[str, ...]) -> p.Spec:
    return p.OnlyIf(rng.choice(TESTS), rng.choice(p.STABLE))


def _grounded(rng: Random, tools: tuple[str, ...]) -> p.Spec:
    return p.Grounded(rng.choice(["any", "user", "tools"]))


def _approval(rng: Random, tools: tuple[str, ...]) -> p.Spec:
    return p.Approval(
        f"Reason {rng.getrandbits(32)}.",
        above=rng.choice([None, 5, 10]),
        by=rng.choice([(), (), (), ("lead",), ("lead", "risk"), ("risk",)]),
        count=rng.choice([1, 1, 1, 2]),
        expires=rng.choice([None, None, None, None, 60, 600]),
        amend=rng.choice([None, None, ("amount",), ("amount", "key")]),
    )


def _before_answer(rng: Random, tools: tuple[str, ...]) -> p.Spec:
    if len(tools) > 1 and _coin(rng):
        return p.BeforeAnswer(tuple(rng.sample(tools, rng.randint(1, 2))), None, scope=rng.choice(["run", "session"]))
    opener = rng.choice(tools)
    return p.BeforeAnswer(tuple(_kin(rng, but=(opener,))[: rng.randint(1, 2)]), opener, _coin(rng))


_MAKERS = (
    *[("After", _after), ("AtMost", _at_most), ("Approval", _approval)] * 2,
    ("NeverAfter", _never_after),
    ("OnlyIf", _only_if),
    ("Grounded", _grounded),
    ("BeforeAnswer", _before_answer),
)
